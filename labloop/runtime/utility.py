"""The utility of one planned measurement, or of every setting that a study allows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from labloop import design
from labloop.campaign.campaign import Campaign
from labloop.core.measurement import Setting
from labloop.core.progress import with_progress
from labloop.core.results import SettingUtility, Utility
from labloop.runtime.by_hand.manual import is_run, refuse_study_options
from labloop.runtime.runs import open_run
from labloop.study.criteria import refuse_unsuited
from labloop.study.load import as_study
from labloop.study.study import Study
from labloop.study.variables import parse_setting

# Priors have heavy tails, and a figure that is reported needs the draws to see them.
_PRIOR_DRAWS = 8000
# A smaller population's own error would show in a divergence.
_POSTERIOR_PARTICLES = 4000


@with_progress("Estimating the utility")
def utility(
    source: Campaign | Study | Path | str,
    at: Setting | None = None,
    *,
    utility: str | None = None,
    estimator: str | None = None,
    seed: int | None = None,
    overrides: Sequence[str] = (),
    trust: bool = False,
) -> Utility:
    """Estimate how informative a measurement will be. Nothing is measured or changed.

    Parameters
    ----------
    source
        A study, its file, the folder of a run, or a `Campaign`.
    at
        The setting, such as ``{"x": 2}``. Design variables that you leave out are scanned.
    utility
        To compare hypotheses: "kl", "hellinger2", "mutual_information" or "zero_one". To estimate
        parameters: "variance_reduction" or "parameter_information". The default is the study's.
    estimator
        To compare hypotheses: "variational" or "monte_carlo". To estimate parameters:
        "monte_carlo", "linearised" or "fisher". The default is the usual one for the utility.
    seed
        The seed of the random numbers, for a study. The default is 0.
    overrides
        Changes to the study file, each as ``"KEY=VALUE"``, such as ``"stop.max_hours=2"``.
    trust
        Allow the Python code in a run from another user or computer to be executed.

    Returns
    -------
    Utility
        The ``utility`` and its standard ``error``. If ``saturated``, it is only a lower bound.
        For a complete setting, ``bayes_factors`` has the chance of each strength of evidence.
        For a scan, ``surface`` lists the settings, best first.
    """
    if isinstance(source, Campaign):
        return _value(source, at or {}, utility, estimator)
    if isinstance(source, Study) or not is_run(source):
        return _value(
            Campaign(_finer(as_study(source, overrides)), seed or 0), at or {}, utility, estimator
        )
    refuse_study_options(source, seed=seed, set=overrides)
    with open_run(source, trust=trust) as run:
        return _value(run.campaign, at or {}, utility, estimator)


def _finer(study: Study) -> Study:
    """Return the study with enough particles for a reported comparison, where they are cheap."""
    if (
        not study.experiment.cheap_particles
        or study.deciding.targeted
        or study.inference.particles >= _POSTERIOR_PARTICLES
    ):
        return study
    finer = study.inference.model_copy(update={"particles": _POSTERIOR_PARTICLES})
    return replace(study, inference=finer)


def _value(campaign: Campaign, at: Setting, name: str | None, estimator: str | None) -> Utility:
    question, state, rng = campaign.question, campaign.state(), campaign.rng("utility")
    criterion = state.criterion
    if name or estimator:
        criterion = replace(criterion, utility=name or criterion.utility, estimator=estimator)
    refuse_unsuited(criterion, len(question.prior), question.goal, "--utility")
    name, estimator, ensemble = criterion.utility, criterion.method, state.ensemble
    if not campaign.data:
        n = max(_PRIOR_DRAWS, question.inference.particles)
        populations = [each.sample_prior(n, rng) for each in question.analysis.hypotheses]
        ensemble = replace(ensemble, populations=populations)

    fixed = parse_setting(
        {**question.main_sample, **at}, question.space.variables, "--at", partial=True
    )
    if fixed.keys() != question.space.variables.keys():
        scores = design.survey(ensemble, state.search, criterion, rng, fixed=fixed)
        surface: list[SettingUtility] = [
            {
                "setting": s.setting,
                "utility": s.value,
                "error": s.error,
                "saturated": s.saturated,
                "seconds": s.seconds,
            }
            for s in sorted(scores, key=lambda scored: -scored.value)
        ]
        return {"utility_name": name, "estimator": estimator, **surface[0], "surface": surface}

    setting = campaign.allowed_setting(fixed)
    estimate = design.evaluate(ensemble, [setting], criterion, rng)
    odds = design.bayes_factor_odds(ensemble, [setting], rng) if len(question.prior) > 1 else {}
    return {
        "utility_name": name,
        "estimator": estimator,
        "setting": setting,
        "utility": estimate.value,
        "error": estimate.error,
        "saturated": estimate.saturated,
        "effective_sample_size": estimate.effective_sample_size,
        "pairs": estimate.pairs,
        "seconds": question.cost(state.record.previous, setting),
        "bayes_factors": odds,
    }
