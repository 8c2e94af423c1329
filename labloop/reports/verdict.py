"""The opening of a report: what was found, in a sentence, and how far to trust it."""

from collections.abc import Iterator
from dataclasses import dataclass

from labloop.campaign.verdict import MIN_P_VALUE, OUTSIDER_DOUBT_FACTOR
from labloop.core.results import RunStatus
from labloop.core.wording import (
    count,
    describe_prior_edge,
    describe_probability,
    describe_target,
    is_left_out,
    typeset,
)
from labloop.reports.blocks import Point, Tone, bayes_factor, sentence, with_error
from labloop.reports.results import Results
from labloop.runtime.journal.reader import plain
from labloop.runtime.provenance import Origin
from labloop.runtime.runs import versions

_NO_VERDICT = {
    "below_threshold": "this experiment cannot tell the hypotheses apart",
    "budget": "the budget ran out first",
    "no_model_fits": "none of the hypotheses fits the data",
    "sample_changed": "the sample changed during the run",
    "fault": "a fault stopped the run",
    "operator": "the operator stopped the run",
}
_ESTIMATED = {
    "target_reached": "{}, as precisely as was asked.",
    "budget": "{} at the end of the budget.",
    "below_threshold": "{}, and this experiment cannot reach the precision that was asked.",
    "sample_changed": "{}, from before the sample changed.",
}
# The tests before a verdict whose keys in the JSON are too short to understand.
_TESTS = {"fresh SMC": "an independent refit", "another window": "another fit window"}
_STATES = {
    "crashed": "has crashed",
    "waiting": "is waiting for a measurement",
    "fault": "has a fault",
}


@dataclass(frozen=True)
class Headline:
    text: str
    detail: str
    tone: Tone


def headline(results: Results) -> Headline:
    summary = results.summary
    reason, verdict = summary["stop_reason"] or "", summary["verdict"]
    if results.verdict_is_outdated:
        text = f"The recorded verdict, “{verdict}”, does not hold in this release."
        return Headline(text, "Analysed again, the data do not favour it decisively.", "warning")
    compared = len(summary["hypotheses"]) > 1
    estimates = "; ".join(
        f"{each['label']} = {typeset(describe_target(each))}" for each in summary["targets"]
    )
    tone: Tone = "good" if reason in ("decisive", "target_reached") else "note"
    if reason in ("no_model_fits", "sample_changed", "fault") or summary["state"] == "crashed":
        tone = "warning"
    if reason == "no_model_fits":
        text = (
            f"No verdict: {_NO_VERDICT[reason] if compared else 'the model does not fit the data'}."
        )
    elif verdict:
        text = f"The data favour “{verdict}” decisively" + (
            f", and {estimates}." if estimates else "."
        )
    elif estimates:
        text = _ESTIMATED.get(reason, "So far, {}.").format(estimates)
    elif not compared:
        text = f"{summary['leader']} is fitted to {count(len(results.data), 'measurement')}."
    else:
        text = f"No verdict: {_NO_VERDICT[reason]}." if reason in _NO_VERDICT else "No verdict yet."

    if finding := summary.get("finding"):
        text += f" {sentence(finding.capitalize())}"

    if reason == "decisive":
        ending = "The run stopped because the Bayes factor is decisive and passed every test."
    elif summary["explanation"]:
        ending = (
            f"The run stopped ({reason or summary['state']}): {sentence(summary['explanation'])}"
        )
    else:
        state = _STATES.get(summary["state"], f"is {summary['state']}")
        ending = f"The run {state}, so everything here is provisional."
    return Headline(text, ending, tone)


def trust(results: Results) -> list[Point]:
    points = list(_simulation(results))
    if results.data:
        points += [*_strength(results.summary), *_checks(results)]
        points += [*results.presenter.trust(), *_release(results)]
    return [*points, *_data(results)]


def _simulation(results: Results) -> Iterator[Point]:
    simulated, told = map(results.provenance.listed, (Origin.SIMULATED, Origin.BY_HAND))
    earlier = len(results.study.earlier)
    if simulated and (told or earlier):
        text = f"Simulated measurements: {simulated}."
        text += f" Entered by hand: {told}." if told else ""
        text += f" From the study file: {count(earlier, 'measurement')}." if earlier else ""
        yield Point("warning", "Partly simulated", f"{text} The results use all of them.")
    elif simulated:
        text = "The instrument was simulated, so this says nothing about a real sample."
        yield Point("warning", "A dry run", text)


def _strength(summary: RunStatus) -> Iterator[Point]:
    leader, log_factor = summary["leader"], summary["log_bayes_factor"]
    beliefs = summary["hypotheses"]
    if unconverged := [name for name in beliefs if not beliefs[name].get("converged", True)]:
        text = (
            f"The sampler did not converge for {', '.join(unconverged)}. The evidence may be far "
            "too low and the error bars too narrow, so no conclusion is drawn. Narrower priors or "
            "more particles may help; try them with `labloop reanalyse`."
        )
        yield Point("warning", "Not converged", text)
    elif len(beliefs) > 1:
        probability = describe_probability(summary["hypotheses"][leader]["probability"])
        text = f"Only {leader} can produce the data."
        if log_factor is not None:
            text = (
                f"{leader} leads the next best hypothesis by a Bayes factor of "
                f"{bayes_factor(log_factor)} (ln "
                f"{with_error(log_factor, summary['log_bayes_factor_error'])}), which is "
                f"{summary['jeffreys']} on Jeffreys’ scale. Its probability is {probability} if "
                "one of the listed hypotheses is true."
            )
        if not summary["verdict"]:
            text += " This is not a verdict."
        yield Point("good" if summary["verdict"] else "note", "Strength", text)
    if edge := describe_prior_edge(summary):
        yield Point("warning", "At a prior’s edge", edge)
    if summary["withheld"] and summary["stop_reason"] != "no_model_fits":
        yield Point(
            "warning", "No verdict", f"There is no verdict because {sentence(summary['withheld'])}"
        )
    for target in summary["targets"]:
        text = f"{target['label']} = {typeset(describe_target(target))} (mean and sd)"
        if target["wanted_sd"]:
            text += f", against a wanted sd of {target['wanted_sd']:.2g}"
        if target["undefined"] and target["undefined"] > 0.001:
            probability = describe_probability(target["undefined"])
            text += f". It is undefined with a probability of {probability}"
        yield Point("good" if target["reached"] else "note", "Precision", sentence(text))


def _checks(results: Results) -> Iterator[Point]:
    summary = results.summary
    leader, checks = summary["leader"], summary["checks"]
    p_value = checks["p_values"].get(leader)
    if p_value is None:
        yield Point("note", "Fit", f"{leader} has not been checked against the data yet.")
    else:
        fits = p_value >= MIN_P_VALUE
        text = (
            f"{leader} {'passes' if fits else 'fails'} the model check, with p = {p_value:.2g}. "
            f"The check fails below {MIN_P_VALUE}."
        )
        yield Point("good" if fits else "warning", "Fit", text)
    if not checks["log_bayes_factors"] or not (summary["verdict"] or summary["withheld"]):
        return
    flexible = {each.name for each in results.study.analysis.outsiders}
    factors = {name: bayes_factor(value) for name, value in checks["log_bayes_factors"].items()}
    tests = [f"{v} with {_TESTS.get(k, k)}" for k, v in factors.items() if k not in flexible]
    text = f"The Bayes factor of {leader} is {'; '.join(tests)}."
    if others := [f"{v} against {k}" for k, v in factors.items() if k in flexible]:
        text += (
            f" It is {'; '.join(others)}. Such a flexible model is not in the study, and removes "
            f"the verdict only if the factor is below {1 / OUTSIDER_DOUBT_FACTOR:g}."
        )
    yield Point("good" if summary["verdict"] else "warning", "Robustness", text)


def _release(results: Results) -> Iterator[Point]:
    then, now = results.other_release, versions()["labloop"]
    if not then:
        return
    text = (
        f"The run began under labloop {then}. Its verdict and evidence are shown as recorded, but "
        f"its parameters and fits were computed again by labloop {now}."
    )
    if len(results.hypotheses) > 1:
        refitted = results.campaign.standing()
        factor = bayes_factor(plain(refitted["log_bayes_factor"]))
        text += f" In labloop {now}, {refitted['leader']} leads by a Bayes factor of {factor}."
    yield Point("warning" if results.verdict_is_outdated else "note", "Another release", text)


def _data(results: Results) -> Iterator[Point]:
    summary = results.summary
    left_out = sum(is_left_out(each["suspect"]) for each in summary["measurements"])
    n_incidents = sum(event.is_trouble for event in results.journal.events(kinds=["incident"]))
    if left_out or n_incidents:
        text = f"{count(left_out, 'measurement')} excluded and {count(n_incidents, 'incident')}"
        yield Point("note", "Faults", f"{text}; each is listed below.")
    failures = [
        f"{belief['failed_simulations']:,} for {name}"
        for name, belief in summary["hypotheses"].items()
        if belief["failed_simulations"]
    ]
    if failures:
        text = (
            "The model could not be computed for some parameter values, which were treated as "
            f"impossible: {', '.join(failures)}."
        )
        yield Point("note", "Numerics", text)
