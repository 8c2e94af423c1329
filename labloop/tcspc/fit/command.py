"""The public `fit` function: one decay, a batch or a global fit, and the files that it writes."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from labloop.core.errors import InputError, did_you_mean
from labloop.core.progress import counted, with_progress
from labloop.tables.reader import FilePath
from labloop.tables.writer import write_csv
from labloop.tcspc.fit.compare import compare_models
from labloop.tcspc.fit.models import chosen_models
from labloop.tcspc.fit.options import Curve, FitOptions, listed
from labloop.tcspc.fit.prepare.sources import Reader, Source
from labloop.tcspc.fit.result import BatchResult, FailedFit, FitResult

MAX_LINKED = 200
_CURVES = ["irf", "flat_light", "reference", "donor_only", "donor_irf", "perpendicular", "hv", "hh"]
# Starting the processes takes about as long as this many quick fits.
_QUICK_FITS_A_PROCESS = 20


@with_progress("Fitting")
def fit(
    decay: FilePath | ArrayLike | Sequence[FilePath],
    *,
    plot: FilePath | None = None,
    csv: FilePath | None = None,
    curves: FilePath | None = None,
    jobs: int | None = None,
    progress: Callable[[str], None] = lambda line: None,
    **options: object,
) -> FitResult | BatchResult:
    """Compare decay, FRET or anisotropy models on saved files or arrays of counts.

    Parameters
    ----------
    decay
        A file or an array of counts, or a list of them. With `link`, a list is one global fit.
        Otherwise it is a batch: each decay is fitted alone, and one that cannot be fitted gets an
        ``error`` entry.
    plot, curves
        Where to save the figure (.png, .svg or .pdf), and the curves and residuals (.csv).
        For a batch, give folders.
    csv
        Where to save a table with one row for each decay and model.
    jobs
        The number of processes for a batch. The default is up to one per core.
    progress
        A function that is called with a line of text after each decay of a batch.
    options
        The other options of ``labloop fit``, with underscores, such as ``irf`` or ``bin_width_ns``.

    Returns
    -------
    FitResult or BatchResult
        A dictionary that equals the command's ``--json`` output. Its ``table()`` is a DataFrame.
        A `FitResult` also has ``models``, ``leader``, ``verdict``, ``curves()`` and ``plot()``.
    """
    chosen, decays = _options(options), _curves(decay, "the decay")
    chosen_models(chosen)
    reader = Reader(chosen)
    sources = reader.sources(listed(decays))
    is_batch = not chosen.link and (isinstance(decays, list) or len(sources) > 1)
    _check_count(len(sources), chosen)
    stems = ["global"] if chosen.link else _stems(sources)
    pictures = _paths(plot, "--plot", [f"{stem}_fit.png" for stem in stems])
    tables = _paths(curves, "--curves", [f"{stem}_curves.csv" for stem in stems])
    _check_outputs([*pictures, *tables, csv], pictures, [*listed(decays), *options.values()])
    result: FitResult | BatchResult
    if is_batch:
        done = []
        fits = _batch(list(zip(sources, pictures, tables, strict=True)), reader, chosen, jobs)
        for each in counted(fits, "files", len(sources)):
            done.append(each)
            outcome = "not fitted" if isinstance(each, FailedFit) else f"{each.leader} leads"
            progress(f"[{len(done)}/{len(sources)}] {sources[len(done) - 1].name}: {outcome}")
        result = BatchResult(done)
    else:
        result = _fit(sources, pictures[0], tables[0], reader, chosen)
    if csv is not None:
        rows = result.rows()
        names = list(dict.fromkeys(name for row in rows for name in row))
        cells: list[Sequence[object]] = [
            names,
            *([row.get(name) for name in names] for row in rows),
        ]
        _save(result, "csv", Path(csv), lambda path: write_csv(path, cells))
    return result


def _options(options: dict[str, object]) -> FitOptions:
    known = [each.name for each in fields(FitOptions)]
    for name in options.keys() - set(known):
        raise InputError(f"fit has no option {name!r}; {did_you_mean(name, known)}")
    curves = {k: _curves(v, k) for k, v in options.items() if k in _CURVES and v is not None}
    return FitOptions(**{**options, **curves})  # type: ignore[arg-type]


def _curves(given: object, name: str) -> Curve | list[Curve]:
    """Return a path as it is, numbers as an array, and several of either as a list."""
    if isinstance(given, str) or hasattr(given, "__fspath__"):
        return given  # type: ignore[return-value]
    if hasattr(given, "__array__"):
        given = np.asarray(given)
    try:
        entries = list(given)  # type: ignore[call-overload]
    except TypeError:
        raise InputError(f"{name}: give a file, an array of counts, or a list of them") from None
    if entries and isinstance(entries[0], int | float | np.number):
        return np.asarray(entries)
    found = [_curves(entry, name) for entry in entries]
    return [curve for each in found for curve in (each if isinstance(each, list) else [each])]


def _check_count(n: int, options: FitOptions) -> None:
    if options.link and not 2 <= n <= MAX_LINKED:
        raise InputError(
            f"--link: a global fit needs 2 to {MAX_LINKED} decays (found {n}). To fit all the "
            "curves of one file, add --column all"
        )
    if options.perpendicular is not None and n != 1:
        raise InputError(f"--perpendicular needs exactly one parallel decay (found {n})")


def _stems(sources: Sequence[Source]) -> list[str]:
    """Return a file name for each source. The names differ even where case is ignored."""
    stems: dict[str, str] = {}
    for source in sources:
        stem = re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", source.stem)[:120]
        while stem.casefold() in stems:
            stem += f"_{len(stems) + 1}"
        stems[stem.casefold()] = stem
    return list(stems.values())


def _paths(given: FilePath | None, option: str, names: list[str]) -> list[Path | None]:
    if given is None:
        return [None] * len(names)
    if not Path(given).suffix or Path(given).is_dir():
        return [Path(given) / name for name in names]
    if len(names) > 1:
        raise InputError(f"{option} {given}: a batch writes one file for each decay; give a folder")
    return [Path(given)]


def _check_outputs(
    outputs: Sequence[FilePath | None], pictures: Sequence[Path | None], inputs: Sequence[object]
) -> None:
    if pictures and pictures[0]:
        from labloop.reports.style import picture_format

        picture_format(pictures[0])
    given = [each for entry in inputs for each in listed(entry)]
    read = {Path(each).resolve() for each in given if isinstance(each, str | Path)}
    for path in filter(None, outputs):
        if Path(path).resolve() in read:
            raise InputError(f"{path} is one of the files to fit; give the output another name")


def _batch(
    tasks: Sequence[tuple[Source, Path | None, Path | None]],
    reader: Reader,
    options: FitOptions,
    jobs: int | None,
) -> Iterator[FitResult | FailedFit]:
    from joblib import Parallel, cpu_count, delayed

    is_light = options.quick and not (tasks and tasks[0][1])
    jobs = jobs or min(cpu_count(), len(tasks) // (_QUICK_FITS_A_PROCESS if is_light else 2))
    if jobs <= 1:
        return (_attempt(*task, reader, options) for task in tasks)
    calls = (delayed(_attempt)(*task, None, options, Path.cwd()) for task in tasks)
    return Parallel(jobs, return_as="generator")(calls)


def _attempt(
    source: Source,
    picture: Path | None,
    table: Path | None,
    reader: Reader | None,
    options: FitOptions,
    folder: Path | None = None,
) -> FitResult | FailedFit:
    if folder:  # Workers outlive a batch, and the caller may have changed folder since.
        os.chdir(folder)
    try:
        return _fit([source], picture, table, reader or Reader(options), options)
    except InputError as error:
        return FailedFit(source.file, source.column, error)


def _fit(
    sources: Sequence[Source],
    picture: Path | None,
    table: Path | None,
    reader: Reader,
    options: FitOptions,
) -> FitResult:
    result = compare_models(sources, reader, options)
    if picture:
        _save(result, "plot", picture, result.plot)
    if table:
        parts = [result.curve_columns(k) for k in range(len(result.decays))]
        rows = [
            [decay.name, *row]
            for decay, part in zip(result.decays, parts, strict=True)
            for row in np.column_stack(list(part.values())).tolist()
        ]
        _save(result, "curves", table, lambda path: write_csv(path, [["file", *parts[0]], *rows]))
    return result


def _save(
    result: FitResult | BatchResult, key: str, path: Path, write: Callable[[Path], object]
) -> None:
    """Write a file and note it in the result. If that fails, warn and keep the fit."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path)
        result[key] = str(path)
    except OSError as error:
        result.warnings.append(f"{path}: {error.strerror}; it was not saved")
