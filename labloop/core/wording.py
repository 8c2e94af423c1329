"""How numbers are written, and the sentences in which a run tells where it stands.

All of it is ASCII, for any terminal. `typeset` gives numbers their proper signs.
"""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from labloop.core.measurement_status import Status
from labloop.core.results import Decision, EventData, RunStatus, Standing, TargetSummary
from labloop.core.shell import command_line

if TYPE_CHECKING:
    from labloop.core.measurement import Measurement

# Jeffreys' scale, as Bayes factors.
JEFFREYS = {"substantial": 3.2, "strong": 10.0, "very strong": 32.0, "decisive": 100.0}
# Replaces the scale's word, and marks each error bar, if a sampler failed its checks.
UNCONVERGED = "unconverged"
_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Replace the characters by which a name in a study could control a terminal."""
    return _CONTROL_CHARACTERS.sub("?", text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """Return text that can neither control a terminal nor look like a second line of a log."""
    return " ".join(printable(text).split())


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def describe_number(value: float, sd: float | None = None) -> str:
    """Write a number, rounded to the second significant digit of its `sd`.

    With no `sd` it has three significant digits, and with an `sd` of 0 it has six.
    """
    if not sd or not math.isfinite(sd):
        digits = 3 if sd is None else 6
        return f"{value:,.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"
    if -6 <= (last := math.floor(math.log10(sd)) - 1) <= 5:
        return f"{round(value, -last):.{max(-last, 0)}f}"
    return f"{value:.{max(math.floor(math.log10(max(abs(value), sd))) - last, 0)}e}"


def describe_error(mean: float | None, sd: float | None, converged: bool = True) -> str:
    """Write a mean and its error, to the precision of that error."""
    if not converged:
        return f"{describe_error(mean, sd)} ({UNCONVERGED})"
    if mean is None or not math.isfinite(mean):
        return "undefined"
    # A fixed parameter's sd is only rounding.
    if not sd or not 1e-13 * abs(mean) < sd < math.inf:
        return describe_number(mean, 0)
    return f"{describe_number(mean, sd)} +/- {describe_number(sd, sd)}"


def describe_target(target: TargetSummary) -> str:
    return describe_error(target["mean"], target["sd"], target.get("converged", True))


def describe_bayes_factor(log_factor: float | None) -> str:
    """Write a factor that may be far beyond the range of a float. JSON has None for infinity."""
    if log_factor is None or log_factor == math.inf:
        return "infinity"
    decades = log_factor / math.log(10)
    if 6 <= abs(decades) < math.inf:
        return f"10^{decades:.1f}"
    return f"{float(f'{10**decades:.3g}'):,g}"


def describe_probability(value: float, decimals: int = 2) -> str:
    """Write a percentage that is never rounded to certainty, with at most these decimals."""
    least = 10.0**-decimals
    if not least <= 100 * value <= 100 - least:
        return f"> {100 - least:g} %" if value > 0.5 else f"< {least:g} %"
    return f"{100 * value:.{1 if 0.01 <= value <= 0.99 else decimals}f} %"


def typeset(numbers: str) -> str:
    """Give written numbers their plus-minus and minus signs, and raise their powers of ten."""
    raised = re.sub(
        r"\^(-?[\d.]+)", lambda m: f"{float(m[1]):.0f}".translate(_SUPERSCRIPT), numbers
    )
    return raised.replace("+/-", "±").replace("-", "−")


def describe_setting(setting: Mapping[str, float | str]) -> str:
    return ", ".join(
        f"{name} = {value}" if isinstance(value, str) else f"{name} = {value:.5g}"
        for name, value in setting.items()
    )


def describe_decision(decision: Decision | EventData) -> str:
    text = f"{describe_setting(decision['setting'] or {})}: {decision['reason']}"
    if decision["utility"] is None:
        return text
    bound = "at least " if decision["saturated"] else ""
    return f"{text} ({decision['utility_name']} {bound}{decision['utility']:.3g})"


def describe_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{seconds / 3600:.3g} h"


def describe_values(measurement: "Measurement") -> str:
    values = measurement.values
    return f"{values.size} values" if values.size > 6 else ", ".join(f"{v:.6g}" for v in values)


def is_left_out(suspect: str | None) -> bool:
    """Whether a measurement is excluded. A calibration is not, since later measurements use it."""
    return bool(suspect) and suspect != Status.CALIBRATION


def describe_resume(folder: Path | str) -> str:
    return f"Continue with: {command_line(['labloop', 'resume', Path(folder)])}"


def describe_outcome(measurement: "Measurement", describe: Callable[["Measurement"], str]) -> str:
    """Say what was measured, in the words of the study's domain."""
    outcome = describe(measurement) if measurement.values.size else "nothing"
    return (
        f"{outcome}, excluded ({reason})" if is_left_out(reason := measurement.suspect) else outcome
    )


def describe_evidence(summary: Standing) -> str:
    """Say which hypothesis leads and by how much, and what is known of the target."""
    clauses = []
    log_factor = summary.get("log_bayes_factor")
    if len(summary["hypotheses"]) > 1 and log_factor is not None:
        clauses.append(
            f"{summary['leader']} leads by a Bayes factor of {describe_bayes_factor(log_factor)} "
            f"(ln {log_factor:.2f} +/- {summary['log_bayes_factor_error']:.2f}): "
            f"{summary['jeffreys']}"
        )
    elif len(summary["hypotheses"]) > 1:
        clauses.append(f"the data rule out every hypothesis except {summary['leader']}")
    for target in summary.get("targets", ()):
        clauses.append(f"{target['label']} = {describe_target(target)}")
    return "; ".join(clauses) or "the posterior is updated"


def describe_ending(ending: RunStatus | EventData) -> str:
    reason = ending["stop_reason"] or ending["state"]
    verdict = "" if reason == "target_reached" else "No verdict. "
    if ending["verdict"]:
        verdict = f"Verdict: {ending['verdict']}. "
    return f"{verdict}Stopped ({reason}): {(ending['explanation'] or '').rstrip('.')}."


def describe_prior_edge(standing: Standing) -> str | None:
    if not (names := standing.get("at_prior_edge")):
        return None
    return (
        f"The data push {', '.join(names)} of {standing['leader']} into the outer 1 % of the "
        "prior. The true value may be outside the prior, or none of the hypotheses may be right. "
        "The evidence may depend on that limit. Try a wider prior with `labloop reanalyse`."
    )


def describe_status(status: RunStatus) -> str:
    """Lay out the result of `status` for a person."""
    measurements = status["measurements"]
    earlier = status.get("earlier_measurements") or 0
    total = count(len(measurements) or earlier, "measurement")
    line = f"{status['run']}: {status['state']}, {total}"
    if left_out := sum(1 for entry in measurements if is_left_out(entry["suspect"])):
        line += f" ({left_out} excluded)"
    if earlier:
        line += f" and {earlier}" * bool(measurements) + " from before the run"
    if status["instrument_seconds"]:
        line += f", {describe_duration(status['instrument_seconds'])} of instrument time"
    lines = [line]
    if status["explanation"]:
        lines.append(describe_ending(status))
    if edge := describe_prior_edge(status):
        lines.append(f"Caution: {edge}")
    if finding := status.get("finding"):
        lines.append(f"Finding: {finding}.")
    width = max(map(len, status["hypotheses"]), default=0)
    for name, belief in status["hypotheses"].items():
        evidence = describe_error(
            belief["log_evidence"], belief["log_evidence_error"], belief.get("converged", True)
        )
        lines.append(
            f"  {name:<{width}}  probability {belief['probability']:.4f}  ln evidence {evidence}"
        )
    if leader := status.get("leader"):
        lines.append(f"Evidence: {describe_evidence(status)}.")
        converged = status["hypotheses"][leader].get("converged", True)
        lines += [
            f"  {leader}: {name} = {describe_error(estimate['mean'], estimate['sd'], converged)}"
            for name, estimate in status["hypotheses"][leader].get("parameters", {}).items()
            if name not in status.get("nuisance", ())
        ]
    if status["state"] in ("crashed", "interrupted", "fault", "paused"):
        lines.append(describe_resume(status["run"]))
    return "\n".join(lines)
