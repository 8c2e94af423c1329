"""One rehearsed run, played wherever there is a free core, and scored against its truth."""

import math
import uuid
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from threadpoolctl import threadpool_limits

from labloop.campaign.campaign import Campaign
from labloop.campaign.looks import Looks
from labloop.core.errors import InstrumentError
from labloop.core.measurement import Measurement, Setting
from labloop.core.results import Outcome, RehearsedRun, TargetSummary
from labloop.instruments.basic import Unobserved
from labloop.instruments.protocol import Instrument, Observer, OperatorNeeded, SampleChanged, Truth
from labloop.models.memory import FROM_TABLE
from labloop.study.load import rebuilt_study
from labloop.study.study import Study, StudyInputs

# A target's estimate is wrong if the true value lies more than this many sds from it.
_TARGET_SDS = 3.0


@dataclass(frozen=True)
class PortableStudy:
    """A study on its way to the workers: as its files where it has any, so any machine will do."""

    token: uuid.UUID
    study: StudyInputs | Study = field(compare=False)


@dataclass(frozen=True)
class Trial:
    portable: PortableStudy
    policy: str
    seed: int
    truth: Truth
    batch: int


@lru_cache(maxsize=1)
def _received(portable: PortableStudy) -> tuple[Study, ExitStack]:
    """Build the study once in each worker. The stack keeps its unpacked files alive."""
    stack = ExitStack()
    if isinstance(portable.study, Study):
        return portable.study, stack
    return stack.enter_context(rebuilt_study(portable.study)), stack


def play(trial: Trial) -> RehearsedRun:
    study, _ = _received(trial.portable)
    campaign = Campaign(study, trial.seed, study.plans.get(trial.policy))
    instrument = study.rig.twin(trial.seed, trial.truth)
    n_batches = 0
    # Threaded BLAS sums in another order, and results must not depend on where they are computed.
    with threadpool_limits(1):
        try:
            while (proposal := campaign.ask(trial.batch, shuffled=True)).setting:
                observer = Assessing(campaign.state()) if trial.batch == 1 else Unobserved()
                measurements = [_acquire(instrument, each, observer) for each in proposal.settings]
                if trial.batch > 1 and not study.experiment.read_outcome:
                    measurements = [_as_a_row(each) for each in measurements]
                campaign.tell_all(measurements)
                n_batches += 1
            stop_reason, verdict = proposal.stop_reason, proposal.verdict
        except SampleChanged:
            stop_reason, verdict = "sample_changed", None
        except InstrumentError:
            stop_reason, verdict = "fault", None
        standing = campaign.standing()
    targets = standing["targets"]
    for target in targets:
        target["truth"] = _true_value(study, trial.truth, target["label"])
    return {
        "policy": trial.policy,
        "seed": trial.seed,
        "truth": trial.truth.hypothesis,
        "parameters": dict(trial.truth.parameters),
        "verdict": verdict,
        "stop_reason": stop_reason,
        "outcome": _outcome(study, trial.truth, verdict, targets),
        "instrument_seconds": standing["instrument_seconds"],
        "n_measurements": campaign.cycle,
        "n_batches": n_batches,
        "log_bayes_factor": standing["log_bayes_factor"],
        "withheld": standing["withheld"],
        "targets": targets,
    }


class Assessing(Looks, Unobserved):
    """Ends exposures early as a real run does, and keeps no journal."""


def _acquire(instrument: Instrument, setting: Setting, observer: Observer) -> Measurement:
    try:
        return instrument.acquire(setting, observer)
    except OperatorNeeded:
        instrument.operator_done()
        return instrument.acquire(setting, observer)


def _as_a_row(measurement: Measurement) -> Measurement:
    """A filled worklist is told as a table, whose order says nothing about time."""
    return replace(measurement, details={**measurement.details, FROM_TABLE: True})


def _true_value(study: Study, truth: Truth, label: str) -> float | None:
    if label in truth.parameters or truth.hypothesis is None:
        return truth.parameters.get(label)
    hypothesis = study.analysis.hypotheses[study.names.index(truth.hypothesis)]
    if study.goal is None or not truth.parameters.keys() >= set(hypothesis.priors.names):
        return None
    with np.errstate(all="ignore"):
        particle = hypothesis.priors.unconstrain(truth.parameters)
        value = float(study.goal.quantities[label](hypothesis, particle)[0])
    return value if math.isfinite(value) else None


def _outcome(
    study: Study, truth: Truth, verdict: str | None, targets: list[TargetSummary]
) -> Outcome:
    if verdict not in (None, truth.hypothesis):
        return "wrong"
    if study.goal is None:
        return "right" if verdict else "undecided"
    if not all(target["reached"] for target in targets):
        return "undecided"
    return "wrong" if any(map(_is_missed, targets)) else "right"


def _is_missed(target: TargetSummary) -> bool:
    mean, sd, truth = target["mean"], target["sd"], target["truth"]
    assert mean is not None and sd is not None
    return truth is not None and abs(mean - truth) > _TARGET_SDS * sd
