"""Commands that check a run's results: verify and profile."""

from pathlib import Path
from typing import Annotated

import labloop
from labloop.cli.common import Json, Trust, ZeroSeed, argument, note, option, show
from labloop.core.results import Evidence, ParameterProfile, Profiles, Verification

RunOrStudy = Annotated[
    Path, argument("RUN|STUDY", "The folder of a run, or a study file that lists [[measurements]].")
]

_METHODS = {"pymc": "PyMC's SMC", "thermodynamic": "thermodynamic integration"}
_ANSWERS = {True: "agrees", False: "DISAGREES", None: "too imprecise to tell"}
_CONCLUSIONS = {
    True: "The methods agree on the evidence.",
    False: "The methods do NOT agree on the evidence. A sampler that misses a mode gives too low a "
    "value, so trust the higher value. Repeat the lower one with more particles.",
    None: "The check is inconclusive, because its repeats differ too much. Increase --particles.",
}


def verify(
    run: RunOrStudy,
    method: Annotated[
        list[str] | None,
        option(
            "NAME",
            "pymc (the SMC sampler of PyMC) or thermodynamic (thermodynamic integration). "
            "Default: both, or only thermodynamic if PyMC is not installed.",
        ),
    ] = None,
    particles: Annotated[
        int | None,
        option("N", "The number of particles, from 100 to 200000. Default: as in the study."),
    ] = None,
    seed: ZeroSeed = 0,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Check the evidence of a run with other methods.

    Each method computes the evidence of each hypothesis three times, starting from the prior.
    It agrees with the run if the ln evidence differs by at most 1, or by at most three standard
    errors. This checks the sampler. It cannot show that the model or the priors are right.

    The run is not changed. The exit status is 0 even if the methods disagree.
    """
    result = labloop.verify(run, methods=method or (), particles=particles, seed=seed, trust=trust)
    if not method and "pymc" not in result["methods"]:
        note('PyMC is not installed, so it was not used. To add it: pip install "labloop[pymc]"')
    show(result, as_json, _describe_verification(result))


def _describe_verification(result: Verification) -> str:
    def row(label: str, estimate: Evidence) -> str:
        evidence, error = estimate["log_evidence"], estimate["log_evidence_error"]
        return f"  {label:<26}{evidence:>11.2f} +/- {error:.2f}"

    lines = []
    for name, found in result["hypotheses"].items():
        lines += [f"ln evidence of {name}", row("this run", found)]
        for method in result["methods"]:
            lines.append(
                f"{row(_METHODS[method], found[method])}  {_ANSWERS[found[method]['agree']]}"
            )
    return "\n".join([*lines, _CONCLUSIONS[result["agree"]]])


def profile(
    run: RunOrStudy,
    hypothesis: Annotated[
        str | None, option("NAME", "The hypothesis to examine. Default: the most probable one.")
    ] = None,
    seed: ZeroSeed = 0,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Show which parameters the data determine.

    Each parameter is fixed at a series of values, and the others are fitted by maximum likelihood.
    This gives a profile likelihood and its 95 % interval. A parameter is identified if the
    interval has two ends and one best value. The priors only set the range that is searched.
    """
    result = labloop.profile(run, hypothesis=hypothesis, seed=seed, trust=trust)
    show(result, as_json, _describe_profiles(result))


def _describe_profiles(result: Profiles) -> str:
    fit = f"log likelihood {result['log_likelihood']:.2f}"
    if "chi_squared" in result:
        fit += f", chi-squared {result['chi_squared']:.1f} on {result['n_values']} values"
    width = max(map(len, [*result["parameters"], "parameter"]))
    lines = [
        f"Best fit of {result['hypothesis']}: {fit}.",
        f"  {'parameter':<{width}}  {'best':>10}  95 % interval",
    ]
    for name, found in result["parameters"].items():
        lines.append(f"  {name:<{width}}  {found['best']:>10.4g}  {_interval(found)}")
    if not result["not_identified"]:
        return "\n".join([*lines, "The data identify every parameter."])
    lines.append(
        f"The data do not identify {', '.join(result['not_identified'])}. For these, the result "
        "depends on the priors. Justify the priors, or add a measurement that depends on each "
        "parameter in a different way."
    )
    return "\n".join(lines)


def _interval(found: ParameterProfile) -> str:
    low, high = found["low"], found["high"]
    if found["identified"]:
        return f"{low:.4g} to {high:.4g}"
    if low is not None and high is not None:
        return f"not identified: no single best value from {low:.4g} to {high:.4g}"
    if low is None and high is None:
        return "not identified: no bound on either side"
    return f"not identified: only {f'above {low:.4g}' if high is None else f'below {high:.4g}'}"
