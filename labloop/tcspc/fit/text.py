"""A fit's result as text for the terminal."""

import math
from collections.abc import Mapping
from pathlib import Path

from labloop.campaign.rules.stopping import jeffreys_word
from labloop.core.wording import JEFFREYS, describe_bayes_factor, describe_error, describe_number
from labloop.tcspc.figures.times import describe_time, time_unit
from labloop.tcspc.fit.result import DecayFacts, DecayFit, Estimate, FailedFit, FitResult, ModelFit

_IRFS = {
    "measured": "",
    "dye": "; the IRF comes from a dye",
    "fitted": "; no IRF, so the bins around the pulse are excluded",
}
_PERIODS = {"stated": "as given", "pulses": "from the pulses", "inferred": "inferred"}


def describe_fit(result: FitResult | FailedFit) -> str:
    if isinstance(result, FailedFit):
        return f"error: {result['error']}"
    lines = [_decay(decay) for decay in result.decays]
    best = result.models[result.leader]
    for name, model in result.models.items():
        lines += ["", f"{name}: {_standing(model, best)}", *_table(model.parameters, model)]
        if not result.is_global:
            lines.append(f"  Conventional fit: {_terms(model.decays[0])}")
    if result.is_global:
        lines.append(f"\nEach decay under {result.leader}:")
        for decay, own in zip(result.decays, best.decays, strict=True):
            lines += [f"{Path(decay.name).name}: {_terms(own)}", *_table(own.parameters, best)[1:]]
    lines.append("")
    if isinstance(analysis := result.get("analysis"), dict):
        origin = "measured on the reference dye"
        if not analysis["calibrated"]:
            origin = "but no reference dye confirms that size"
        size = analysis["discrepancy"]
        lines.append(f"The calibrated fit includes systematic errors of {size:.2%}, {origin}.")
        lines.append(
            "It describes all the light, so an impurity or rotation appears as a lifetime."
        )
    lines += [f"Saved: {result[key]}" for key in ("plot", "curves", "csv") if key in result]
    lines += [f"Warning: {warning}" for warning in result.warnings]
    several = result.get("more_than_one_exponential")
    # The evidence is not shown if a doubt about the fit has reset its word on Jeffreys' scale.
    if isinstance(several, dict):
        gain, word = several["log_bayes_factor"], several["jeffreys"]
        side, factor = "for" if gain > 0 else "against", describe_bayes_factor(abs(gain))
        if word == jeffreys_word(gain):
            lines.append(f"Evidence {side} more than one exponential: {factor} ({word}).")
    lines += [f"Finding: {result['finding']}."] if result["finding"] else []
    lines.append(_conclusion(result))
    if isinstance(minors := result["minor_components"], list) and minors:
        numbers = " and ".join(str(each["component"]) for each in minors)
        subject = f"Component{'s' * (len(minors) > 1)} {numbers} of {result.leader}"
        lines.append(f"{subject} may not come from the sample; see the warnings above.")
    return "\n".join(lines)


def _decay(decay: DecayFacts) -> str:
    start, end = (describe_time(time_ns, 4) for time_ns in decay.window_ns)
    period = "period unknown"
    if decay.period_ns and decay.period_from:
        period = f"period {describe_time(decay.period_ns, 4)} ({_PERIODS[decay.period_from]})"
    facts = f"window {start} to {end}; {period}{_IRFS[decay.irf]}"
    return f"{decay.name}: {decay.photons:,} photons; {facts}"


def _standing(model: ModelFit, best: ModelFit) -> str:
    raw = f"{model.raw_log_evidence - best.raw_log_evidence:+.1f}"
    text = f"ln Bayes factor {raw} (photon noise only)"
    if model.log_evidence is not None and best.log_evidence is not None:
        factor = model.log_evidence - best.log_evidence
        text = (
            f"probability {model.probability:.3g}, ln Bayes factor {factor:+.1f} ({raw} with "
            "photon noise only)"
        )
    text += f", reduced chi-squared {model.reduced_chi_squared:.2f}"
    return text if model.converged else f"{text}; NOT CONVERGED, so it has no error bars"


def _terms(fit: DecayFit) -> str:
    return (
        f"reduced chi-squared {fit.reduced_chi_squared:.2f}, shift "
        f"{describe_time(round(fit.shift_ns, 3) + 0.0)}, scatter {fit.scatter:.1%}, background "
        f"{describe_number(round(fit.background, 2) + 0.0)} per bin"
    )


def _table(parameters: Mapping[str, Estimate], model: ModelFit) -> list[str]:
    rows = [("", "calibrated", "95 % interval", "conventional")]
    is_single = "intensity1" in parameters and "intensity2" not in parameters
    for name, estimate in parameters.items():
        is_fixed = estimate.raw_sd <= 1e-9 * abs(estimate.mean)
        # With one lifetime, its fractions are 1 and the mean lifetimes repeat it.
        if not (is_single and name.startswith(("intensity", "amplitude"))):
            rows.append(_row(name, estimate, is_fixed, model.converged))
    if model.log_evidence is None:
        return [f"  {row[0]:<24} {row[3]}" for row in rows]
    return ["  {:<24} {:>10}   {:<22} {}".format(*row) for row in rows]


def _row(
    name: str, estimate: Estimate, is_fixed: bool, converged: bool
) -> tuple[str, str, str, str]:
    scale = 1.0
    if name.endswith("_ns") and "_per_" not in name:
        unit, scale = time_unit(max(estimate.mean, estimate.calibrated_mean or 0))
        name = f"{name.removesuffix('_ns')} ({unit})"
    mean, centre = estimate.mean / scale, (estimate.calibrated_mean or 0) / scale
    if is_fixed:
        return name, describe_number(mean, 0), "fixed", describe_number(mean, 0)
    if not converged:
        return name, describe_number(centre), "", describe_number(mean)
    conventional = describe_error(mean, estimate.raw_sd / scale)
    if estimate.low is None or estimate.high is None or not math.isfinite(centre):
        return name, "", "", conventional
    low, high = estimate.low / scale, estimate.high / scale
    step = min((high - low) / 2, 3 * abs(low) or math.inf)
    interval = f"{describe_number(low, step)} to {describe_number(high, (high - low) / 2)}"
    return name, describe_number(centre, (high - low) / 2), interval, conventional


def _conclusion(result: FitResult) -> str:
    if result.verdict:
        return f"Verdict: {result['explanation']}."
    reasons = [result["explanation"] if result["stop_reason"] else None, result["withheld"]]
    if any(reasons):
        return f"No verdict: {'; '.join(str(each) for each in dict.fromkeys(reasons) if each)}."
    if result.models[result.leader].log_evidence is None:
        return "No verdict: a quick fit ignores systematic errors, so it favours extra components."
    if not isinstance(log_factor := result["log_bayes_factor"], float):
        return "One model was fitted, so there is no verdict."
    factor = describe_bayes_factor(log_factor)
    word = result["jeffreys"]
    if word == "decisive":
        word = f"too close to the required {JEFFREYS['decisive']:g}, given its sampling error"
    return f"No verdict: {result.leader} leads by a Bayes factor of {factor} ({word})."
