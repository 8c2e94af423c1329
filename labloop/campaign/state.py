"""All that a rule may look at, and the constants of the rules."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator, SeedSequence, default_rng

from labloop import design
from labloop.campaign.beliefs import Beliefs
from labloop.campaign.outlook import outlook
from labloop.campaign.proposal import Proposal
from labloop.campaign.record import Record
from labloop.campaign.targets import TargetEstimate, estimate_targets
from labloop.core.deferred import Memo, Stream
from labloop.core.measurement import FloatArray, Setting, channel_of
from labloop.core.space import Space
from labloop.design.settings import SpaceExhausted, constrained, random_setting
from labloop.study.plans import Plan
from labloop.study.study import Question


@dataclass(frozen=True)
class Constants:
    """The numbers in the policy's rules. Those that define a verdict are in `verdict`."""

    # The model check walks all the data, so between stops it waits for them to grow by this factor.
    fit_check_growth: float = 1.15
    # It does not wait after a reading that is this far from the fit, which chance seldom gives.
    wild_sds: float = 4.0
    # A failed verdict is examined again once the effort has grown by the first factor and the
    # lead has made up its shortfall, or by the second factor in any case.
    retry_growth: tuple[float, float] = (1.2, 2.0)
    # An undecided stop is reconsidered if a lost mode adds this much evidence. A mirror adds ln 2.
    lost_mode_nats: float = 0.5
    # A space counts as filled once no setting is this far from data, in units of the ranges.
    filled_gap: float = 0.1
    # A check looks for gross misfit, which needs a small share of a typical exposure.
    check_exposure_share: float = 0.1
    # The last checks begin when this many times their expected duration is left.
    check_time_margin: float = 1.5
    # Successive cycles on which further measurement must look worthless.
    low_cycles_to_stop: int = 2
    # Valuing a sweep costs as much as ten of its steps, so it is repeated only once the
    # measurements have grown by this factor, and by this many.
    sweep_growth: float = 1.5
    shortest_sweep: int = 4
    # Where single readings tell little, beliefs move slowly. So the search then keeps to the
    # horizon's settings until the measurements have grown by this factor.
    flat_growth: float = 1.25
    # A study with exposures is not given up until this share of the horizon is spent.
    early_share: float = 0.1
    # An exposure is looked at each time it has added this share to the run's time.
    look_share: float = 0.1
    # Under this share of the threshold the best setting is no better than a check that is due.
    flat_share: float = 0.2
    # The least sd that a forecast allows may be too large by this share of the wanted one.
    # With no time budget, the forecast looks this far ahead.
    out_of_reach: float = 0.25
    longest_run_s: float = 24 * 3600.0
    # A setting that spoils this many measurements in a row is rested for some cycles. The cause
    # may pass, as room light does.
    spoilt_limit: int = 2
    rest_cycles: int = 10


@dataclass(frozen=True)
class Memory:
    """What the rules carry from one cycle to the next. Every field is plain JSON.

    Attributes
    ----------
    withheld
        Why a decisive leader has no verdict.
    limit
        What other than the amount of data stood in the way, at the last stop without an answer.
    outlier
        The number of the one measurement that breaks the fit.
    wanted_margin, examined_at
        The lead that a failed verdict needs, and the effort at which it failed.
    refitted_at
        The effort at which a precise target was last refitted, for want of convergence.
    low_cycles
        Successive cycles on which further measurement looked worthless.
    horizon_plan
        The settings that last looked most worth measuring.
    sweep_until, sweep_nats
        The cycle up to which those are kept to, and what they were worth. If there are none, the
        budget is spread over the space.
    n_checks, n_planned
        Space-filling measurements so far, and those taken from a fixed plan.
    """

    verdict: str | None = None
    withheld: str | None = None
    limit: str | None = None
    outlier: int | None = None
    wanted_margin: float = 0.0
    examined_at: float = 0.0
    refitted_at: float = 0.0
    log_factors: dict[str, float] = field(default_factory=dict)
    p_values: dict[str, float] = field(default_factory=dict)
    fit_checked_at: int = 0
    low_cycles: int = 0
    horizon_plan: list[Setting] = field(default_factory=list)
    sweep_until: int = 0
    sweep_nats: float = 0.0
    n_checks: int = 0
    n_planned: int = 0


def random_stream(seed: int, cycle: int, purpose: str) -> Generator:
    """Return a cycle's random numbers for one purpose, independent of every other's."""
    return default_rng(SeedSequence(seed, spawn_key=(cycle, zlib.crc32(purpose.encode()))))


@dataclass(frozen=True, eq=False)
class State:
    """A campaign between two measurements. A rule changes nothing, and returns a new state.

    Attributes
    ----------
    plan
        A fixed plan, which takes the search's place under the same rules.
    spent
        Why no more can be measured, once that is so.
    decision, horizon
        This cycle's search and its value of the rest of the run, once a rule has needed them.
    memo
        Work that later cycles can use again. It never changes a result.
    """

    question: Question
    record: Record
    beliefs: Beliefs
    memory: Memory
    seed: int
    plan: Plan | None
    constants: Constants
    spent: str | None = None
    decision: design.Decision | None = None
    horizon: float | None = None
    memo: Memo = field(default_factory=Memo)

    def rng(self, purpose: str) -> Generator:
        return random_stream(self.seed, self.record.cycle, purpose)

    def remembering(self, **changes: object) -> "State":
        if changes.items() <= vars(self.memory).items():
            return self
        return replace(self, memory=replace(self.memory, **changes))  # type: ignore[arg-type]

    @property
    def leader(self) -> str:
        return self.question.names[self.beliefs.leader]

    @property
    def seconds_left(self) -> float:
        return self.question.stop.budget_s - self.record.seconds

    @property
    def measurements_left(self) -> int:
        return self.question.stop.max_measurements - self.record.cycle

    @property
    def checks_left(self) -> int:
        return self.question.stop.checks - self.memory.n_checks

    @property
    def is_decisive(self) -> bool:
        needed = np.log(self.question.stop.decisive)
        return len(self.question.prior) > 1 and self.beliefs.lead.margin >= needed

    @property
    def is_refining(self) -> bool:
        """Whether settings are now chosen to pin parameters down, so that none is worthless."""
        goal, memory = self.question.goal, self.memory
        if len(self.question.prior) == 1:
            return True
        given_up = memory.low_cycles >= self.constants.low_cycles_to_stop
        return goal is not None and (not goal.decide_first or bool(memory.verdict) or given_up)

    @property
    def follows_the_horizon(self) -> bool:
        return self.record.cycle < self.memory.sweep_until and not self.is_refining

    @property
    def is_sweeping(self) -> bool:
        return self.follows_the_horizon and not self.memory.horizon_plan

    @property
    def probabilities(self) -> FloatArray:
        """The hypotheses' probabilities, or certainty in a winner that is being refined."""
        goal, verdict = self.question.goal, self.memory.verdict
        if verdict and goal and goal.decide_first:
            return np.array([float(name == verdict) for name in self.question.names])
        return self.beliefs.probabilities

    @cached_property
    def targets(self) -> list[TargetEstimate]:
        """The goal's quantities, the one furthest from its precision first."""
        return estimate_targets(self.question, self.beliefs, self.probabilities)

    def is_resting(self, setting: Setting) -> bool:
        """Whether a setting has lately given nothing but suspect data."""
        count, cycle = self.record.spoilt.get(channel_of(setting), (0, 0))
        recent = self.record.cycle < cycle + self.constants.rest_cycles
        return recent and count >= self.constants.spoilt_limit

    @cached_property
    def space(self) -> Space:
        """The study's space, less the settings that are giving suspect data."""
        space, spoilt = self.question.space, self.record.spoilt
        if not spoilt:
            return space
        if space.once:
            rule = "each setting may be used once, even if its data were suspect"
            return constrained(space, rule, lambda setting: channel_of(setting) not in spoilt)
        rested = constrained(space, "resting", lambda setting: not self.is_resting(setting))
        try:
            random_setting(rested, self.rng("resting"))
        except SpaceExhausted:
            return space
        return rested

    @property
    def criterion(self) -> design.Criterion:
        return self.question.refining if self.is_refining else self.question.deciding

    @cached_property
    def ensemble(self) -> design.Ensemble:
        """The beliefs as equally weighted particles, from which outcomes are forecast."""
        question, data, target = self.question, self.record.data, None
        if goal := question.goal:
            label = self.targets[0].label if len(goal.quantities) > 1 else [*goal.quantities][0]
            target = goal.quantities[label]
        stream = Stream(random_stream, self.seed, self.record.cycle, "outlook")
        analysis, draws = outlook(question, self.beliefs, data, self.is_refining, stream)
        return design.Ensemble(analysis, draws, self.probabilities, data, target, self.memo)

    @property
    def search(self) -> design.Search:
        options = self.question.search
        return design.Search(
            self.space,
            self.question.cost,
            overhead_s=options.overhead_s,
            acquisition=options.acquisition,
            replicates=self.question.replicates,
            evaluations=options.evaluations,
        )


# What a rule returns: a proposal, or None to leave the choice to the next rule, and the new state.
Ruling = tuple[Proposal | None, State]
