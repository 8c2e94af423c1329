"""Commands for experiments done by hand: suggest, tell, retract, reanalyse and utility."""

from pathlib import Path
from typing import Annotated

import typer

import labloop
from labloop.cli.common import Json, Out, Overrides, RunFolder, Seed, Trust, note, show
from labloop.core.errors import InputError
from labloop.core.results import Suggestion, Utility
from labloop.core.shell import command_line
from labloop.core.wording import count, describe_bayes_factor, describe_setting, describe_status

StudyOrRun = Annotated[
    Path, typer.Argument(metavar="STUDY|RUN", help="A study file, or a run's folder.")
]
At = Annotated[list[str] | None, typer.Option("--at", metavar="NAME=VALUE...", help="The setting.")]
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
    batch: Annotated[int, typer.Option(help="Choose this many measurements together.")] = 1,
    csv: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write them to this worklist, in random order."),
    ] = None,
    seed: Seed = None,
    overrides: Overrides = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Say what to measure next, by hand."""
    result = labloop.suggest(
        source, out, batch=batch, csv=csv, seed=seed, overrides=overrides or (), trust=trust
    )
    _show_step(result, as_json)


def tell(
    run: RunFolder,
    more: More = None,
    at: At = None,
    value: Annotated[
        list[str] | None, typer.Option("--value", metavar="Y...", help="What was measured.")
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(help="A saved decay, a column of values or a whole table (CSV or .xlsx)."),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The file's column of values. Default: value."),
    ] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The workbook's sheet.")] = None,
    sd: Annotated[float | None, typer.Option(help="This measurement's own error.")] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Take a file even if it looks like one told before.")
    ] = False,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Record a measurement made by hand."""
    more = more or []
    further = [word for word in more if "=" not in word]
    if further and len(value or ()) != 1:
        raise InputError(f"cannot place {further[0]!r}; list the values after one --value")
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
        int | None, typer.Argument(help="The measurement's number. Default: the latest.")
    ] = None,
    reason: Annotated[str, typer.Option(help="Why, for the record.")] = "",
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Leave a mistyped measurement out of inference. It stays in the journal."""
    result = labloop.retract(run, number, reason, trust=trust)
    entry = result["measurements"][result["retracted"] - 1]
    line = f"Measurement {result['retracted']} ({describe_setting(entry['setting'])}) is left out."
    _show_step(result, as_json, f"{line}\n")


def reanalyse(
    run: RunFolder,
    out: Out = None,
    study: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The new study. Default: the run's own.")
    ] = None,
    overrides: Overrides = None,
    seed: Seed = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Make a new run from the same data, under other priors, noise or hypotheses."""
    result = labloop.reanalyse(
        run, out, study=study, overrides=overrides or (), seed=seed, trust=trust
    )
    _show_step(result, as_json)


def utility(
    source: StudyOrRun,
    more: More = None,
    at: At = None,
    name: Annotated[
        str | None, typer.Option("--utility", help="Default: the one that the study ranks by.")
    ] = None,
    estimator: Annotated[str | None, typer.Option(help="Default: the utility's own.")] = None,
    seed: Seed = None,
    overrides: Overrides = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Show the utility of one setting or, without --at, of every setting."""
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
        lines.append(f"Together: {_amount(result, result['utility_error'])}.")
    tell_run: list[str | Path] = ["labloop", "tell", Path(result["run"])]
    if worklist:
        lines.append(f"Fill it in, then: {command_line([*tell_run, '--file', Path(worklist)])}")
        return "\n".join(lines)
    for pair in result.get("best_pairs", ()) if len(result["settings"]) == 2 else ():
        both = " with ".join(map(describe_setting, pair["settings"]))
        lines.append(f"  pair worth {pair['utility']:.3g}: {both}")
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
    lines += [f"  {pair}: {value:.3g}" for pair, value in result["pairs"].items()]
    if result["bayes_factors"]:
        lines.append("Chance of evidence from this measurement, against the strongest rival:")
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
