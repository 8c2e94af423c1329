"""The command that compares models on saved decays."""

from functools import partial
from pathlib import Path
from typing import Annotated

from labloop.cli.common import Json, ZeroSeed, argument, note, option, show
from labloop.core.errors import InputError

_model = partial(option, rich_help_panel="Models")
_reading = partial(option, rich_help_panel="Reading the files")
_several = partial(option, rich_help_panel="Several decays")
_fret = partial(option, rich_help_panel="FRET")
_anisotropy = partial(option, rich_help_panel="Anisotropy")
_output = partial(option, rich_help_panel="Output")


def fit(
    decays: Annotated[list[Path], argument("DECAY...", "One or more files with decays.")],
    irf: Annotated[
        list[Path] | None,
        _model(
            "FILE",
            "The instrument response function (IRF). Give it once for all decays, or once per "
            "decay. Default: an IRF in the decay's own file. With no IRF, the bins around the "
            "pulse are not fitted.",
        ),
    ] = None,
    irf_dye_ns: Annotated[
        float | None,
        _model(
            "NS",
            "The IRF file is the decay of a dye with this lifetime, instead of scattered light.",
        ),
    ] = None,
    reference: Annotated[
        Path | None,
        _model(
            "FILE",
            "The decay of a single-exponential dye, recorded with the same IRF. It measures the "
            "systematic errors, which can narrow the intervals.",
        ),
    ] = None,
    models: Annotated[
        str | None,
        _model(
            "A,B,...",
            "The models to compare: 1exp, 2exp, 3exp, 4exp, 1exp+rise, 2exp+rise, stretched, "
            "distribution, stern_volmer, or your own as file.py:name. Default: 1exp,2exp,3exp. "
            "FRET and anisotropy have their own models, listed below.",
        ),
    ] = None,
    window: Annotated[
        tuple[float, float] | None,
        _model(
            "START END",
            "Fit only these times, in ns on the file's time axis. Default: chosen from the data.",
        ),
    ] = None,
    fix: Annotated[
        list[str] | None,
        _model(
            "NAME=VALUE",
            "Fix a parameter, for example tau2_ns=4.1, shift_ns=0 or scatter=0. Repeat the option "
            "for more parameters.",
        ),
    ] = None,
    prior: Annotated[
        list[str] | None,
        _model(
            "NAME=FORMULA",
            'Replace the prior of a parameter, for example "tau1_ns=normal(1.2, 0.1)". Repeat the '
            "option for more parameters.",
        ),
    ] = None,
    quick: Annotated[
        bool,
        _model(
            None,
            "Make only the conventional (maximum likelihood) fit. This is much faster, but gives "
            "no calibrated intervals and no verdict.",
            "--quick",
        ),
    ] = False,
    bin_width_ns: Annotated[
        float | None, _reading("NS", "The width of a time bin, if the files do not give it.")
    ] = None,
    repetition_mhz: Annotated[
        float | None,
        _reading("MHZ", "The repetition rate of the light source, if the files do not give it."),
    ] = None,
    column: Annotated[
        list[str] | None,
        _reading(
            "NAME|N",
            "The column or block of the decay, if the file has several. To fit several, repeat "
            "the option or use --column all.",
        ),
    ] = None,
    irf_column: Annotated[
        list[str] | None,
        _reading(
            "NAME|N",
            "The column or block of the IRF. Give it once for all decays, or once per decay.",
        ),
    ] = None,
    reference_column: Annotated[
        str | None, _reading("NAME|N", "The column or block of the reference dye.")
    ] = None,
    flat_light: Annotated[
        Path | None,
        _reading("FILE", "A histogram of steady light. It corrects for unequal bin widths."),
    ] = None,
    link: Annotated[
        list[str] | None,
        _several(
            "A,B,...",
            "Make one global fit of 2 to 200 decays, which share these parameters. Use tau for "
            "all lifetimes, distance for a FRET distance distribution, all for the whole model, "
            "or the start of any parameter's name. Default: each decay is fitted separately.",
        ),
    ] = None,
    at: Annotated[
        list[str] | None,
        _several(
            "NAME=V1,V2,...",
            "In a global fit, the value of a variable for each decay. For example, stern_volmer "
            "needs quencher_mm=0,10,50.",
        ),
    ] = None,
    jobs: Annotated[
        int | None,
        _several(
            "N", "The number of processes for separate fits. Default: up to one per core.", min=1
        ),
    ] = None,
    donor_only: Annotated[
        Path | None,
        _fret(
            "FILE",
            "The decay of the donor without acceptor. DECAY is then the donor's decay with "
            "acceptor. The models are single, gaussian, shell, two_state and worm_like_chain. "
            "Default: gaussian,shell.",
        ),
    ] = None,
    forster_nm: Annotated[
        float | None,
        _fret("NM", "The Forster radius R0, which is required. Its assumed uncertainty is 5 %."),
    ] = None,
    donor_column: Annotated[
        str | None, _fret("NAME|N", "The column or block of the donor-only decay.")
    ] = None,
    donor_irf: Annotated[
        Path | None, _fret("FILE", "The IRF of the donor-only decay, if it has its own.")
    ] = None,
    donor_lifetimes: Annotated[
        int, _fret("N", "The number of lifetimes of the donor, from 1 to 4. Default: 3.")
    ] = 3,
    static: Annotated[
        bool,
        _fret(
            None, "The dipole orientations are static. Default: the dyes rotate freely.", "--static"
        ),
    ] = False,
    perpendicular: Annotated[
        Path | None,
        _anisotropy(
            "FILE",
            "The perpendicular decay (VH). DECAY is then the parallel one (VV). The models are "
            "1rot, 2rot and hindered. Default: all three.",
        ),
    ] = None,
    perpendicular_column: Annotated[
        str | None, _anisotropy("NAME|N", "The column or block of the VH decay.")
    ] = None,
    g_factor: Annotated[
        float | None,
        _anisotropy(
            "G",
            "G in r = (VV - G VH) / (VV + 2 G VH). Default: it is fitted, which works if r decays "
            "to zero.",
        ),
    ] = None,
    hv: Annotated[
        Path | None, _anisotropy("FILE", "The HV decay. With --hh, it gives G = HV / HH.")
    ] = None,
    hh: Annotated[
        Path | None, _anisotropy("FILE", "The HH decay. Give it together with --hv.")
    ] = None,
    lifetimes: Annotated[
        int | None,
        _anisotropy(
            "N",
            "The number of lifetimes of the total intensity, from 1 to 4. Default: as many as the "
            "data need, up to 3.",
        ),
    ] = None,
    plot: Annotated[
        Path,
        _output(
            "PATH",
            "Save the plot to this file (.png, .svg or .pdf), or one PNG file per fit in this "
            "folder. Default: NAME_fit.png in the current folder.",
        ),
    ] = Path(),
    no_plot: Annotated[bool, _output(None, "Do not save a plot.", "--no-plot")] = False,
    csv: Annotated[
        Path | None,
        _output("FILE", "Save a table of results, with a row for each decay and model."),
    ] = None,
    curves: Annotated[
        Path | None,
        _output(
            "PATH",
            "Save the counts, fitted curves and residuals to this CSV file, or one file per fit "
            "in this folder.",
        ),
    ] = None,
    seed: ZeroSeed = 0,
    as_json: Json = False,
) -> None:
    """Fit saved fluorescence decays, and compare models.

    Each model is fitted twice. The conventional fit uses maximum likelihood, as other programs do.
    The calibrated fit is Bayesian and includes systematic errors of the instrument. Use the
    calibrated fit for the intervals and the verdict that you publish.

    \b
    Examples:
      labloop fit decay.txt --irf irf.txt
      labloop fit day1/*.txt --irf irf.txt --plot plots --csv table.csv
      labloop fit tres_*.txt --irf irf.txt --link tau
      labloop fit pair.txt --irf irf.txt --donor-only donor.txt --forster-nm 5.2
      labloop fit vv.txt --irf irf.txt --perpendicular vh.txt --g-factor 1.05

    If one of several files cannot be fitted, the others are still fitted, and the exit status is 2.
    """
    options = {name: value for name, value in locals().items() if value is not None}
    for name in ("decays", "no_plot", "as_json", *(["plot"] if no_plot else [])):
        del options[name]
    from labloop.tcspc.fit import command
    from labloop.tcspc.fit.result import BatchResult, FailedFit
    from labloop.tcspc.fit.text import describe_fit

    result = command.fit(decays[0] if len(decays) == 1 else decays, progress=note, **options)
    each = result.fits if isinstance(result, BatchResult) else [result]
    show(result, as_json, "\n\n".join(map(describe_fit, each)))
    for warning in result.warnings if isinstance(result, BatchResult) else ():
        note(f"Warning: {warning}")
    if failed := [str(entry["file"]) for entry in each if isinstance(entry, FailedFit)]:
        raise InputError(f"{len(failed)} of {len(each)} files were not fitted: {', '.join(failed)}")
