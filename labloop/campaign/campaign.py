"""Ask and tell: the one core behind the closed loop, experiments by hand and rehearsals."""

import time
import warnings
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import TYPE_CHECKING, Self, Union, cast

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from labloop.campaign import snapshot
from labloop.campaign.batches import as_chosen, propose_batch, require_batch_size
from labloop.campaign.beliefs import Beliefs, reanalyse, refit, update
from labloop.campaign.proposal import Proposal
from labloop.campaign.record import Record
from labloop.campaign.residuals import describe_noise
from labloop.campaign.rules.choosing import is_near
from labloop.campaign.rules.policy import Policy
from labloop.campaign.state import Memory, State, random_stream
from labloop.campaign.summary import at_prior_edge, describe_beliefs, describe_finding
from labloop.campaign.telling import new_in, rows_in
from labloop.core.arguments import checked
from labloop.core.deferred import Memo, Stream
from labloop.core.errors import ArgumentError, InputError
from labloop.core.measurement import Dataset, FloatArray, Measurement, Setting, Status
from labloop.core.results import EventData, RunStatus, Standing, Summary
from labloop.core.wording import describe_status
from labloop.inference.smc import Posterior
from labloop.study.data.earlier import objection
from labloop.study.plans import Plan, laid_out
from labloop.study.study import Question
from labloop.study.variables import parse_setting
from labloop.tables.frames import FRAME, is_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Campaign:
    """Chooses measurements for a study and learns from them.

    Each step is a pure function of the study, the state, the seed and the cycle, so the same
    measurements always lead to the same decisions. Of a `Study`, only the `Question` is kept.

    Examples
    --------
    >>> campaign = Campaign(load_study("study.toml"), seed=1)
    >>> while (proposal := campaign.ask()).setting:
    ...     campaign.tell(proposal.setting, measure(**proposal.setting))
    >>> campaign.summary()["verdict"]
    """

    @checked
    def __init__(
        self, study: Question, seed: int = 0, plan: Plan | None = None, policy: Policy | None = None
    ) -> None:
        if seed < 0:
            raise InputError(f"the seed must be 0 or more (found {seed})")
        self.policy = policy or Policy()
        self.question = study.question()
        self.seed = seed
        self._plan = plan and laid_out(plan, study.space, study.stop.max_measurements)
        self._record = Record(study.earlier)
        self._beliefs: Beliefs | None = None
        self._memory = Memory()
        self._memo = Memo()
        self._proposal: Proposal | None = None
        # The members of the batches proposed, by which their checks are known when told.
        self._batched: list[Proposal] = []
        self._unanswered: Sequence[Setting] = []
        # `_evidence` before each update, end to end.
        self._history = array("d")
        # Seconds to decide and to update, in turn, for each measurement told.
        self._timings = array("d")

    @property
    def cycle(self) -> int:
        """How many measurements count against the budget."""
        return self._record.cycle

    @property
    def measurements(self) -> Dataset:
        """Every measurement told, suspect ones included."""
        return tuple(self._record.told)

    @property
    def data(self) -> Dataset:
        """What inference uses: the study's earlier data, then the sound measurements told."""
        return tuple(self._record.data)

    @property
    def beliefs(self) -> Beliefs:
        if self._beliefs is None:
            self._beliefs = refit(self.question, self._record.data, self.rng("refit"))
        return self._beliefs

    @property
    def posteriors(self) -> dict[str, Posterior]:
        """The particles, in unconstrained coordinates. `table("draws")` has the parameters."""
        return dict(zip(self.question.names, self.beliefs.posteriors, strict=True))

    @property
    def probabilities(self) -> FloatArray:
        """The hypotheses' posterior probabilities, in the study's order."""
        return self.beliefs.probabilities

    def rng(self, purpose: str) -> Generator:
        """Return this cycle's random numbers for one purpose, independent of every other's."""
        return random_stream(self.seed, self.cycle, purpose)

    def state(self) -> State:
        """Return what this cycle's decision rests on, which also serves to value settings."""
        return State(
            self.question,
            self._record,
            self.beliefs,
            self._memory,
            self.seed,
            self._plan,
            self.policy.constants,
            memo=self._memo,
        )

    def _decide(self, state: State) -> Proposal:
        proposal, state = self.policy.decide(state)
        self._beliefs, self._memory = state.beliefs, state.memory
        return proposal

    @checked
    def ask(self, batch: int = 1, *, shuffled: bool = False) -> Proposal:
        """Return the next setting, or why to stop. Asking again gives the same answer.

        With `batch`, its `settings` has up to that many, in random order if `shuffled`.
        """
        require_batch_size(batch)
        if self._proposal is None:
            start = time.perf_counter()
            proposal = self._decide(self.state())
            self._proposal = replace(proposal, decide_seconds=time.perf_counter() - start)
        if batch == 1 or self._proposal.setting is None:
            return self._proposal
        proposal = propose_batch(self.state(), self._proposal, batch, shuffled)
        self._batched += proposal.members
        self._unanswered = proposal.settings
        return proposal

    def reconsider(self) -> None:
        """Forget a decision to stop, since the rules or the budget have changed."""
        if self._proposal and self._proposal.setting is None:
            self._proposal = None
            self._memory = replace(self._memory, low_cycles=0)

    def conclude(self) -> Summary:
        """Apply the verdict's checks to the data so far, and return the final summary."""
        stop = self._decide(replace(self.state(), spent="no more measurements are to be taken"))
        self._proposal = replace(stop, stop_reason=None) if stop.stop_reason == "budget" else stop
        return self.summary()

    @checked
    def tell(
        self,
        measurement: Union[Measurement, Setting, "DataFrame"],
        values: ArrayLike | None = None,
        *,
        sd: ArrayLike | None = None,
        column: str | Sequence[str] = (),
        again: bool = False,
    ) -> None:
        """Take in a setting and the values found there, a DataFrame of them, or a `Measurement`.

        `sd` replaces the noise's scale. `column` names a DataFrame's values. One that was told
        before is refused, unless it is told `again`.
        """
        stated = {} if sd is None else {"sd": _numbers(sd, "sd").tolist()}
        if is_frame(measurement) and values is None:
            rows = rows_in(measurement, self.question, column, stated.get("sd"))
            # Counts may well repeat an earlier batch's, so the answer to a new one is new.
            is_answer = _tally(row.setting for _, row in rows.found) == _tally(self._unanswered)
            measurements, notices = new_in(rows, FRAME, self, again or is_answer)
            for notice in notices:
                warnings.warn(notice, stacklevel=3)
        elif isinstance(measurement, Measurement) and values is None and not stated:
            measurements = [measurement]
        elif isinstance(measurement, Measurement) or is_frame(measurement) or values is None:
            raise ArgumentError(
                "Campaign.tell: give a setting and its values, a DataFrame, or a Measurement alone"
            )
        else:
            measurements = [self._measurement_at(measurement, values, stated)]
        self.tell_all(measurements)

    def tell_all(self, measurements: Dataset) -> None:
        """Take in measurements together, by one update. None is taken unless all can be."""
        start, first = time.perf_counter(), len(self._record.told) + 1
        measurements = [
            replace(as_chosen(each, self._batched), number=number)
            for number, each in enumerate(measurements, first)
        ]
        sound = [each for each in measurements if not each.suspect]
        for measurement in sound:
            self._refuse_unsound(measurement)
        decide_seconds = self._proposal.decide_seconds if self._proposal else 0.0
        if not all(each.status.void for each in measurements):
            beliefs, before = self.beliefs, self._evidence()
            if sound:
                data, rng = self._record.data, Stream(self.rng, "update")
                self._beliefs = update(self.question, beliefs, data, sound, rng)
            self._history.extend(before)
        for measurement in measurements:
            if not measurement.status.void:
                self._memory = self._after(measurement)
                self._proposal, self._unanswered = None, []
            self._record.add(measurement)
        seconds = decide_seconds, time.perf_counter() - start
        self._timings.extend([each / len(measurements) for _ in measurements for each in seconds])

    @checked
    def measurement_at(self, setting: Setting, values: object, **details: object) -> Measurement:
        """Return a checked measurement, charged at the study's cost."""
        measurement = self._measurement_at(setting, values, details)
        self._refuse_unsound(measurement)
        return measurement

    def _measurement_at(
        self, setting: Setting, values: object, details: Mapping[str, object]
    ) -> Measurement:
        setting = self.allowed_setting(setting)
        outcome = _numbers(values, "the values").ravel()
        seconds = self.question.cost(self._record.previous, setting)
        implied = self.question.analysis.implied_details(setting, outcome)
        return Measurement(setting, outcome, seconds, {**implied, **details})

    def objection(self, measurement: Measurement) -> str | None:
        """Say why `tell` would refuse a measurement, or return None."""
        return objection(measurement, self.question.analysis)

    def _refuse_unsound(self, measurement: Measurement) -> None:
        if reason := self.objection(measurement):
            raise InputError(f"the measurement at {dict(measurement.setting)} is refused: {reason}")

    def allowed_setting(self, setting: Setting) -> Setting:
        """Return a setting with its values typed, or raise `InputError` if the study forbids it."""
        setting = parse_setting(dict(setting), self.question.space.variables, "the setting")
        if reason := self.question.space.objection(setting):
            raise InputError(f"the setting is not allowed: {reason}")
        return setting

    def _after(self, measurement: Measurement) -> Memory:
        memory, proposal = self._memory, self._proposal
        if self.question.goal is None and memory.verdict:
            memory = replace(memory, verdict=None)
        if measurement.suspect or not proposal or not proposal.setting:
            return memory
        if self._plan and proposal.kind == "plan":
            # Random and grid settings fill the space as well as a check does.
            n_checks = memory.n_checks + bool(self._plan.draw)
            return replace(memory, n_checks=n_checks, n_planned=memory.n_planned + 1)
        if proposal.kind == "check" and is_near(
            self.state(), proposal.setting, [measurement.setting]
        ):
            return replace(memory, n_checks=memory.n_checks + 1)
        return memory

    @checked
    def retract(self, index: int) -> None:
        """Leave out the measurement at this index of `measurements`, and refit without it."""
        told = list(self._record.told)
        if not -len(told) <= index < len(told):
            raise InputError(f"there is no measurement at index {index}; {len(told)} were told")
        told[index] = replace(told[index], suspect=None, status=Status.RETRACTED)
        self._start_over(told)

    def _start_over(self, told: Dataset) -> None:
        self._record = Record(self.question.earlier, told)
        self._beliefs, self._proposal = None, None
        # The measurement may have been one of the checks.
        self._memory = Memory(n_checks=max(self._memory.n_checks - 1, 0))

    def standing(self) -> Standing:
        """Return the evidence, the parameters and the target, at a cost that does not grow."""
        return {
            **describe_beliefs(self.state()),
            "instrument_seconds": self._record.all_seconds,
            "spent": {"measurements": self._record.cycle, "seconds": self._record.seconds},
        }

    @checked
    def summary(self, final: bool = False) -> Summary:
        """Return the whole state, ready for JSON.

        Once the run has stopped, or with `final`, each hypothesis also has its raw evidence.
        """
        stop = self._proposal if self._proposal and self._proposal.setting is None else None
        summary: Summary = {
            "stop_reason": stop.stop_reason if stop else None,
            "verdict": stop.verdict if stop else None,
            "explanation": stop.reason if stop else None,
            "limit": self._memory.limit if stop else None,
            "outlier": self._memory.outlier if stop else None,
            "noise": describe_noise(self.question, self.beliefs, self._record.data),
            "at_prior_edge": at_prior_edge(self.state()) if final or stop else [],
            "finding": describe_finding(self.state()) if final or stop else None,
            **self.standing(),
            "analysis": dict(self.question.analysis.notes(self._record.data)),
            "measurements": [
                {
                    "setting": dict(measurement.setting),
                    "seconds": measurement.seconds,
                    "suspect": measurement.suspect,
                    "decide_seconds": self._timings[2 * index],
                    "update_seconds": self._timings[2 * index + 1],
                }
                for index, measurement in enumerate(self._record.told)
            ],
        }
        if (final or stop) and (variants := self.question.analysis.raw):
            raw = reanalyse(self.question, self.beliefs, variants, self.data, self.rng("raw"))
            for entry, posterior in zip(
                summary["hypotheses"].values(), raw.posteriors, strict=True
            ):
                entry["raw_log_evidence"] = posterior.log_evidence
            if len(variants) > 1:
                summary["raw_log_bayes_factor"] = raw.lead_of(self.beliefs.leader).log_factor
        return summary

    def _evidence(self) -> list[float]:
        """Return the measurements told, their seconds, then each log evidence and its error."""
        pairs = [(each.log_evidence, each.log_evidence_error) for each in self.beliefs.posteriors]
        return [len(self._record.told), self._record.all_seconds, *chain(*pairs)]

    def history(self) -> list[EventData]:
        """Return the evidence before each update and now, as a run's `update` events have it."""
        now, updates = self._evidence(), []
        for number, seconds, *pairs in np.reshape([*self._history, *now], (-1, len(now))).tolist():
            beliefs = {
                name: {"log_evidence": value, "log_evidence_error": error}
                for name, value, error in zip(
                    self.question.names, pairs[::2], pairs[1::2], strict=True
                )
            }
            summary = {"hypotheses": beliefs}
            updates.append(
                {"number": int(number), "instrument_seconds": seconds, "summary": summary}
            )
        return cast(list[EventData], updates)

    @checked
    def table(self, name: str = "measurements") -> "DataFrame":
        """Return the "measurements", "hypotheses", "parameters", "draws" or "fits"."""
        from labloop.reports import notebook

        return notebook.table(self, name)

    @checked
    def plot(self, name: str = "fits", hypothesis: str | None = None) -> "Figure":
        """Draw the "fits", "posteriors", "evidence" or "residuals", by default of the likeliest."""
        from labloop.reports import notebook

        return notebook.plot(self, name, hypothesis)

    def _repr_html_(self) -> str:
        from labloop.reports import notebook

        return notebook.html(self)

    def __repr__(self) -> str:
        summary = self.summary()
        state = "stopped" if summary["explanation"] else "in progress"
        status = {**summary, "run": self.question.name, "state": state}
        return describe_status(cast(RunStatus, status))

    def snapshot(self) -> bytes:
        """Return the state that `restore` needs besides the measurements."""
        facts = {
            "memory": asdict(self._memory),
            "proposal": self._proposal and self._proposal.to_json(),
            "n_data": len(self._record.data),
        }
        series = {"timings": np.array(self._timings), "history": np.array(self._history)}
        return snapshot.pack(self.beliefs.posteriors, series, facts)

    @classmethod
    @checked
    def restore(
        cls, study: Question, seed: int, measurements: Sequence[Measurement], saved: bytes | None
    ) -> Self:
        """Rebuild a campaign from its snapshot, and tell it the measurements that came later."""
        campaign = cls(study, seed)
        n_seen = campaign._load(saved, measurements) if saved else 0
        for measurement in measurements[n_seen:]:
            campaign.tell(measurement)
        return campaign

    def _load(self, saved: bytes, measurements: Dataset) -> int:
        posteriors, series, facts = snapshot.unpack(saved)
        timings, self._history = series["timings"], array("d", series.get("history", ()))
        seen = measurements[: len(timings) // 2]
        self._record = Record(self.question.earlier, seen)
        self._timings = array("d", timings[: 2 * len(seen)])
        self._beliefs = Beliefs(posteriors, self.question.prior)
        self._memory = Memory(**facts["memory"])
        self._proposal = facts["proposal"] and Proposal(**facts["proposal"])
        if len(self._record.data) != facts["n_data"]:
            self._start_over(seen)
        return len(seen)


def _numbers(values: object, name: str) -> FloatArray:
    try:
        if np.iscomplexobj(np.asarray(values)):
            raise TypeError  # NumPy would drop the imaginary part.
        return np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be real numbers (found {values!r:.80})") from None


def _tally(settings: Iterable[Setting]) -> Counter[frozenset]:
    return Counter(frozenset(setting.items()) for setting in settings)
