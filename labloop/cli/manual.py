"""Commands for experiments done by hand: suggest, tell, retract, reanalyse and utility."""

from pathlib import Path
from typing import Annotated

import typer

import labloop
from labloop.cli.common import (
    Json,
    Out,
    Overrides,
    RunFolder,
    Trust,
    argument,
    flag,
    note,
    option,
    seed_option,
    show,
)
from labloop.core.errors import InputError
from labloop.core.results import Suggestion, Utility
from labloop.core.shell import command_line
from labloop.core.wording import count, describe_bayes_factor, describe_setting, describe_status

StudyOrRun = Annotated[Path, argument("STUDY|RUN", "A study file, or the folder of a run.")]
# An option takes one word, so the further words of `--at a=1 b=2` arrive as arguments.
More = Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")]

_SURFACE_ROWS = 20
_CHANCES = (
    "substantial {substantial:.0%}, strong {strong:.0%}, decisive {decisive:.0%}, "
    "misleading {misleading:.0%}"
)


def suggest(
    source: StudyOrRun,
    out: Out = None,
    batch: Annotated[
        int,
        option(
            "N",
            "Choose N measurements together, such as the wells of a plate. At most 384. Default: "
            "1.",
        ),
    ] = 1,
    csv: Annotated[
        Path | None,
        option(
            "FILE",
            "Write the settings to this worklist, in random order. Fill in the readings, then "
            "enter them with labloop tell --file.",
        ),
    ] = None,
    seed: Annotated[int | None, seed_option("a random seed. A run keeps its first seed")] = None,
    overrides: Annotated[
        list[str] | None,
        option(
            "KEY=VALUE",
            "Change one value of the study, for example --set stop.max_measurements=400. For an "
            "existing run, only stop.max_measurements and stop.max_hours can be changed. "
            "Repeat the option for more values.",
            "--set",
        ),
    ] = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Suggest what to measure next, when you measure by hand.

    With a study file, this starts a new run. With the folder of a run, it continues that run.
    Make the measurement, then enter it with labloop tell.
    """
    result = labloop.suggest(
        source, out, batch=batch, csv=csv, seed=seed, overrides=overrides or (), trust=trust
    )
    _show_step(result, as_json)


def tell(
    run: RunFolder,
    more: More = None,
    at: Annotated[
        list[str] | None,
        option(
            "NAME=VALUE...",
            "The setting that you measured, with a value for each design variable. With a table, "
            "give only the variables that have no column.",
        ),
    ] = None,
    value: Annotated[
        list[str] | None,
        option(
            "Y...",
            "The reading. Give several numbers for replicates, or for a reading with several "
            "values.",
        ),
    ] = None,
    file: Annotated[
        Path | None,
        option(
            "FILE",
            "Read the data from a file instead: a saved decay, a column of values, or a table with "
            "a column for each design variable and one for the readings (CSV or a workbook).",
            "--file",
        ),
    ] = None,
    column: Annotated[
        list[str] | None,
        option(
            "NAME",
            "The column that has the readings. Repeat the option for a reading with several "
            "values. Default: the column named value, or else the only other column of numbers.",
        ),
    ] = None,
    sheet: Annotated[
        str | None,
        option("NAME", "The sheet of the workbook, if more than one has the right columns."),
    ] = None,
    sd: Annotated[
        float | None,
        option(
            "NUMBER",
            "The standard deviation of this reading. Default: the noise that the study gives.",
        ),
    ] = None,
    again: Annotated[
        bool, flag("--again", "Accept a file even if it looks like one that was entered before.")
    ] = False,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Enter a measurement that you made by hand.

    This prints the new evidence, and then the next setting or the reason to stop. You may enter any
    setting that the study allows, not only the suggested one. Enter single readings in the order
    in which you measured them. If any part of the input is invalid, nothing is recorded.

    \b
    Examples:
      labloop tell RUN --at t=5 dye=red --value 0.41
      labloop tell RUN --file plate.csv
      labloop tell RUN --file decay.txt
    """
    more = more or []
    further = [word for word in more if "=" not in word]
    if further and len(value or ()) != 1:
        raise InputError(f"unexpected {further[0]!r}; list all the values after one --value")
    values = [_number(word) for word in [*(value or ()), *further]]
    setting = _setting([*(at or ()), *(word for word in more if "=" in word)])
    result = labloop.tell(
        run,
        setting,
        values or None,
        file=file,
        column=column or (),
        sheet=sheet,
        sd=sd,
        again=again,
        trust=trust,
    )
    _show_step(result, as_json)


def retract(
    run: RunFolder,
    number: Annotated[
        int | None, argument("[NUMBER]", "The number of the measurement. Default: the latest one.")
    ] = None,
    reason: Annotated[
        str, option("TEXT", "Why you exclude it. This is saved in the journal.")
    ] = "",
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Exclude a wrong measurement from the analysis.

    The measurement stays in the journal, marked as retracted. The hypotheses are fitted again
    without it. To correct a mistyped value, retract it and then enter the right one.
    """
    result = labloop.retract(run, number, reason, trust=trust)
    entry = result["measurements"][result["retracted"] - 1]
    line = f"Measurement {result['retracted']} ({describe_setting(entry['setting'])}) is excluded."
    _show_step(result, as_json, f"{line}\n")


def reanalyse(
    run: RunFolder,
    out: Out = None,
    study: Annotated[
        Path | None,
        option(
            "FILE",
            "Another study file, with the same design variables. Default: the study of the old "
            "run.",
        ),
    ] = None,
    overrides: Overrides = None,
    seed: Annotated[int | None, seed_option("the seed of the old run")] = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Analyse the data of a run again, with a changed study.

    This makes a new run from the same measurements, for example with other priors, noise or
    hypotheses. The old run is not changed. Priors that you choose after seeing the data can favour
    any hypothesis, so report every analysis that you tried.
    """
    result = labloop.reanalyse(
        run, out, study=study, overrides=overrides or (), seed=seed, trust=trust
    )
    _show_step(result, as_json)


def utility(
    source: StudyOrRun,
    more: More = None,
    at: Annotated[
        list[str] | None,
        option(
            "NAME=VALUE...",
            "The setting. Design variables that you leave out are scanned, and the best settings "
            "are listed.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        option(
            "NAME",
            "To compare hypotheses: kl (the expected ln Bayes factor), hellinger2, "
            "mutual_information or zero_one. To estimate parameters: variance_reduction or "
            "parameter_information. Default: the one that the study uses.",
            "--utility",
        ),
    ] = None,
    estimator: Annotated[
        str | None,
        option(
            "NAME",
            "To compare hypotheses: variational or monte_carlo. To estimate parameters: "
            "monte_carlo, linearised or fisher. Default: the usual one for the utility.",
        ),
    ] = None,
    seed: Annotated[int | None, seed_option("0. A run uses its own seed")] = None,
    overrides: Overrides = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Show how informative a measurement is expected to be.

    For a complete setting, this gives the utility with its standard error. It also gives the
    chance that the measurement brings substantial, strong or decisive evidence: a Bayes factor of
    3.2, 10 or 100. Nothing is measured, and a run is not changed.
    """
    result = labloop.utility(
        source,
        _setting([*(at or ()), *(more or ())]),
        utility=name,
        estimator=estimator,
        seed=seed,
        overrides=overrides or (),
        trust=trust,
    )
    show(
        result,
        as_json,
        _describe_surface(result) if "surface" in result else _describe_utility(result),
    )


def _setting(words: list[str]) -> dict[str, str]:
    setting: dict[str, str] = {}
    for word in words:
        name, equals, value = (part.strip() for part in word.partition("="))
        if not equals or name in setting:
            raise InputError(f"--at {word}: give each variable once, as NAME=VALUE with no spaces")
        setting[name] = value
    return setting


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        raise InputError(
            f"--value {word}: write numbers with a decimal point, and spaces between them"
        ) from None


def _amount(result: Suggestion | Utility, error: float | None) -> str:
    bound = "at least " if result.get("saturated") else ""
    return f"{result['utility_name']} = {bound}{result['utility']:.3g} +/- {error:.2g}"


def _show_step(result: Suggestion, as_json: bool, heading: str = "") -> None:
    for notice in result["notices"]:
        note(f"notice: {notice}")
    show(result, as_json, heading + _describe_step(result))


def _describe_step(result: Suggestion) -> str:
    lines = [describe_status(result)]
    if not result["settings"]:
        return lines[0]
    if result["needs_file"] and result["kind"] == "opening":  # Beliefs are still mostly priors.
        lines = lines[0].splitlines()[:1]
    if worklist := result.get("worklist"):
        lines.append(f"Measure next: the {count(len(result['settings']), 'row')} of {worklist}")
    else:
        lines += [
            f"Measure next: {describe_setting(s) or 'the sample'}" for s in result["settings"]
        ]
    lines.append(f"Why: {result['reason']}.")
    if len(result["settings"]) > 1:
        lines.append(f"For the whole batch: {_amount(result, result['utility_error'])}.")
    tell_run: list[str | Path] = ["labloop", "tell", Path(result["run"])]
    if worklist:
        lines.append(f"Fill it in, then: {command_line([*tell_run, '--file', Path(worklist)])}")
        return "\n".join(lines)
    for pair in result.get("best_pairs", ()) if len(result["settings"]) == 2 else ():
        both = " with ".join(map(describe_setting, pair["settings"]))
        lines.append(f"  pair with utility {pair['utility']:.3g}: {both}")
    # Every digit is needed, or the setting told would not be the one suggested.
    words = [
        f"{name}={value if isinstance(value, str) else repr(value).removesuffix('.0')}"
        for name, value in result["settings"][0].items()
    ]
    outcome = ["--file", "F"] if result["needs_file"] else ["--value", "Y"]
    lines.append(f"Then: {command_line([*tell_run, *['--at'] * bool(words), *words, *outcome])}")
    return "\n".join(lines)


def _describe_utility(result: Utility) -> str:
    lines = [f"At {describe_setting(result['setting'])}: {_amount(result, result['error'])}"]
    if pairs := result["pairs"]:
        lines.append("For each pair, as true hypothesis|other hypothesis:")
    lines += [f"  {pair}: {value:.3g}" for pair, value in pairs.items()]
    if result["bayes_factors"]:
        lines.append("Chance of evidence from this measurement, against the next best hypothesis:")
    for truth, odds in result["bayes_factors"].items():
        chances = _CHANCES.format_map(odds)
        factor = describe_bayes_factor(odds["median_log_factor"])
        lines.append(f"  if {truth} is true: {chances}; median Bayes factor {factor}")
    return "\n".join(lines)


def _describe_surface(result: Utility) -> str:
    surface = result["surface"]
    lines = [f"{result['utility_name']}, best first:"]
    lines += [
        f"{'>=' if row['saturated'] else '  '}{row['utility']:8.3f} +/- {row['error']:.3f}  "
        f"{describe_setting(row['setting'])}"
        for row in surface[:_SURFACE_ROWS]
    ]
    if len(surface) > _SURFACE_ROWS:
        lines.append(f"  and {len(surface) - _SURFACE_ROWS} more; --json lists them all")
    return "\n".join(lines)
