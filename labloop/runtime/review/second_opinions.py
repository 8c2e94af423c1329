"""Second opinions on a run: its evidence by other methods, and its profile likelihoods."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from labloop.campaign.campaign import Campaign
from labloop.core.errors import InputError, did_you_mean
from labloop.core.hypothesis import Hypothesis
from labloop.core.measurement import Dataset
from labloop.core.progress import counted, with_progress
from labloop.core.results import (
    Method,
    ParameterProfile,
    Profiles,
    SecondOpinion,
    Verification,
    VerifiedEvidence,
)
from labloop.inference.profile import Profile, profile_likelihoods
from labloop.inference.smc import Posterior
from labloop.inference.thermodynamic import thermodynamic_evidence
from labloop.runtime.runs import choose_seed, open_run
from labloop.study.load import as_study
from labloop.study.options import MAX_PARTICLES
from labloop.study.study import Study

Source = Campaign | Study | Path | str
METHODS: tuple[Method, ...] = ("pymc", "thermodynamic")
_REPEATS = 3
# Estimates agree within three errors. The floor allows for an error that three repeats understate.
_N_ERRORS, _ALWAYS_AGREES_NATS = 3.0, 1.0
# Repeats that scatter by more than this would agree with anything.
_MAX_ERROR_NATS = 1.0


def _campaign(source: Source, seed: int, trust: bool, study: Study | None) -> Campaign:
    """Return a run's campaign, or that of a study with its earlier measurements."""
    seed = choose_seed(seed)
    if isinstance(source, Campaign):
        campaign = source
    elif isinstance(source, Study) or Path(source).is_file():
        campaign = Campaign(as_study(source), seed)
    else:
        with open_run(source, trust=trust, study=study) as run:
            campaign = run.campaign
    if not campaign.data:
        raise InputError(f"{_named(source)}: there are no measurements to check yet")
    return campaign


def _named(source: Source) -> str:
    return str(source) if isinstance(source, Path | str) else "the study"


@with_progress("Verifying")
def verify(
    run: Source,
    *,
    methods: Sequence[str] = (),
    particles: int | None = None,
    seed: int = 0,
    progress: Callable[[str], None] = lambda message: None,
    trust: bool = False,
    study: Study | None = None,
) -> Verification:
    """Check the evidence of each hypothesis with other methods, starting from its prior.

    This checks the sampler. It cannot show that the model or the priors are right.

    Parameters
    ----------
    run
        The folder of a run, a `Campaign`, or a study that lists earlier measurements.
    methods
        "pymc", "thermodynamic" or both. The default is both, if PyMC is installed.
    particles
        The number of particles, from 100 to 200,000. The default is the study's.
    seed
        The seed of the random numbers.
    progress
        A function that is called with a line of text for each hypothesis and method.
    trust
        Allow the Python code in a run from another user or computer to be executed.
    study
        The study that the run began with. Needed only if its Python models could not be stored.

    Returns
    -------
    Verification
        The ``log_evidence`` of each hypothesis by each method. ``agree`` is True if every method is
        within 1 of the run's value, or within three standard errors. It is None if a method's
        three repeats differ too much to tell.
    """
    has_pymc = find_spec("pymc") is not None
    for method in methods:
        if method not in METHODS:
            raise InputError(f"unknown method {method!r}; {did_you_mean(method, METHODS)}")
    if "pymc" in methods and not has_pymc:
        raise InputError('PyMC is not installed; run pip install "labloop[pymc]"')
    if particles is not None and not 100 <= particles <= MAX_PARTICLES:
        raise InputError(f"--particles: give 100 to {MAX_PARTICLES} particles (found {particles})")
    chosen = [
        each
        for each in METHODS
        if each in methods or (not methods and (has_pymc or each != "pymc"))
    ]

    campaign = _campaign(run, seed, trust, study)
    question = campaign.question
    tasks = [
        (hypothesis, method, [seed, index, METHODS.index(method), repeat])
        for index, hypothesis in enumerate(question.analysis.hypotheses)
        for method in chosen
        for repeat in range(_REPEATS)
    ]
    estimate = partial(_estimate, campaign.data, particles or question.inference.particles)
    found = question.inference.workers.map_in_chunks(estimate, tasks)
    estimates = counted(found, "estimates", len(tasks))
    hypotheses: dict[str, VerifiedEvidence] = {}
    for name, posterior in campaign.posteriors.items():
        hypotheses[name] = {
            "log_evidence": posterior.log_evidence,
            "log_evidence_error": posterior.log_evidence_error,
        }
        for method in chosen:
            progress(f"Checking {name} by {method} ...")
            hypotheses[name][method] = _compared(
                posterior, [next(estimates) for _ in range(_REPEATS)]
            )
    answers = [each[method]["agree"] for each in hypotheses.values() for method in chosen]
    agree = False if False in answers else None if None in answers else True
    return {"agree": agree, "methods": chosen, "hypotheses": hypotheses}


def _estimate(data: Dataset, n_particles: int, task: tuple[Hypothesis, str, list[int]]) -> float:
    hypothesis, method, seed = task
    rng = np.random.default_rng(seed)
    if method == "thermodynamic":
        return thermodynamic_evidence(hypothesis, data, n_particles, rng)
    from labloop.inference.pymc_smc import pymc_evidence

    return pymc_evidence(hypothesis, data, n_particles, rng)


@np.errstate(invalid="ignore")
def _compared(posterior: Posterior, repeats: list[float]) -> SecondOpinion:
    mean, error = float(np.mean(repeats)), float(np.std(repeats, ddof=1) / np.sqrt(len(repeats)))
    difference = mean - posterior.log_evidence
    allowed = _N_ERRORS * math.hypot(error, posterior.log_evidence_error)
    agree: bool | None
    if max(repeats) == -math.inf or posterior.log_evidence == -math.inf:
        agree = max(repeats) == posterior.log_evidence
    elif abs(difference) > max(allowed, _ALWAYS_AGREES_NATS):
        agree = False
    else:
        agree = True if error <= _MAX_ERROR_NATS else None
    return {
        "log_evidence": mean,
        "log_evidence_error": error,
        "difference": difference,
        "agree": agree,
    }


@with_progress("Profiling")
def profile(
    run: Source,
    *,
    hypothesis: str | None = None,
    seed: int = 0,
    trust: bool = False,
    study: Study | None = None,
) -> Profiles:
    """Find which parameters the data determine, from their profile likelihoods.

    Parameters
    ----------
    run
        The folder of a run, a `Campaign`, or a study that lists earlier measurements.
    hypothesis
        The name of the hypothesis. The default is the most probable one.
    seed
        The seed of the random numbers.
    trust
        Allow the Python code in a run from another user or computer to be executed.
    study
        The study that the run began with. Needed only if its Python models could not be stored.

    Returns
    -------
    Profiles
        Each parameter's ``best`` value, its 95 % interval from ``low`` to ``high``, and the profile
        itself. An end that the data do not bound is None. ``not_identified`` lists such parameters,
        and those with no single best value.
    """
    campaign = _campaign(run, seed, trust, study)
    question = campaign.question
    name = hypothesis or question.names[campaign.beliefs.leader]
    if name not in question.names:
        raise InputError(
            f"{_named(run)}: no hypothesis is named {name!r}; {did_you_mean(name, question.names)}"
        )
    model = question.analysis.hypotheses[question.names.index(name)]
    posterior, data = campaign.posteriors[name], campaign.data
    if posterior.log_evidence == -math.inf or not model.priors.names:
        raise InputError(
            f"{_named(run)}: {name} has no free parameters, or cannot produce the data; "
            "choose another with --hypothesis"
        )

    rng = np.random.default_rng(seed)
    draws = posterior.draws(len(posterior.particles), rng)
    found = profile_likelihoods(model, model.priors, data, draws, rng, question.inference.workers)
    best = model.parameters(found.best[None])
    parameters = {key: _described(each, best[key][0]) for key, each in found.by_name.items()}
    result: Profiles = {
        "hypothesis": name,
        "log_likelihood": found.log_likelihood,
        "not_identified": [key for key, each in parameters.items() if not each["identified"]],
        "parameters": parameters,
    }
    if expectations := model.expectations(data):
        mean, variance = expectations(found.best[None])[:, :, 0]
        residuals = np.concatenate([each.values for each in data]) - mean
        result |= {"chi_squared": float((residuals**2 / variance).sum()), "n_values": len(mean)}
    return result


def _described(found: Profile, best: float) -> ParameterProfile:
    return {
        "best": float(best),
        "low": found.low,
        "high": found.high,
        "identified": found.identified,
        "values": found.values.tolist(),
        "delta_chi_squared": found.rise.tolist(),
    }
