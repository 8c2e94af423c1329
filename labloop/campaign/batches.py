"""Many measurements proposed at once: those that are due, and the best set to go with them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from labloop import design
from labloop.campaign.proposal import CHOSEN, Proposal, chosen_as
from labloop.campaign.record import Record
from labloop.campaign.rules import choosing
from labloop.campaign.rules.opening import rest_of_a_calibration
from labloop.campaign.rules.policy import Rule
from labloop.campaign.state import Ruling, State
from labloop.core.errors import InputError
from labloop.core.measurement import Measurement
from labloop.core.wording import count
from labloop.design.batch import LARGEST_BATCH, value_batch
from labloop.design.plate import choose_plate
from labloop.design.search.groups import LARGEST_GROUP
from labloop.design.settings import SpaceExhausted, candidates

_BEST_SET = "the best set found together"


@dataclass(frozen=True)
class BatchProposal(Proposal):
    """A proposal for each measurement of a batch. The utility is that of them all together."""

    members: tuple[Proposal, ...] = field(default=(), repr=False)
    pairs: design.PairMap | None = field(default=None, repr=False)

    @property
    def settings(self) -> list[dict[str, float | str]]:
        return [setting for member in self.members for setting in member.settings]


def require_batch_size(size: int) -> None:
    if not 1 <= size <= LARGEST_BATCH:
        raise InputError(f"a batch holds 1 to {LARGEST_BATCH} measurements (found {size})")


def propose_batch(state: State, first: Proposal, size: int, shuffled: bool) -> BatchProposal:
    """Propose up to `size` measurements within the budget, where the policy proposes `first`."""
    draft = _Draft(state, min(size, state.measurements_left))
    if first.kind == "replicate":
        replicates = state.question.replicates
        draft.add(first, replicates - state.record.repeats % replicates)
    draft.follow(partial(choosing.measure_what_the_analysis_needs, in_full=True))
    draft.follow(lambda state: (rest_of_a_calibration(state), state))
    if state.plan:
        if first.kind == "check":
            draft.follow(_check)
        draft.follow(choosing.follow_the_plan)
    else:
        n_checks = _checks_to_hold(draft.state, first, draft.room)
        # The checks come after the best set, since they are to lie far from it.
        draft.add_best_set(n_checks)
        if n_checks:
            draft.follow(_check)
            draft.add_best_set(0)
    members = draft.members or [first]
    if shuffled:
        members = [members[index] for index in state.rng("order").permutation(len(members))]
    members = _within_budget(state, members)
    reasons = [member.reason for member in draft.members if member in members] or [first.reason]
    reason = "; ".join(
        f"{each} ({count(reasons.count(each), 'measurement')})" for each in dict.fromkeys(reasons)
    )
    settings = [setting for member in members for setting in member.settings]
    estimate = value_batch(state.ensemble, state.criterion, settings, state.rng("batch value"))
    return BatchProposal(
        first.kind,
        reason,
        settings[0],
        utility_name=state.criterion.utility,
        utility=float(estimate.value),
        utility_error=float(estimate.error),
        saturated=bool(estimate.saturated),
        expected_seconds=_seconds(state, members),
        members=tuple(members),
        pairs=draft.pairs,
    )


def as_chosen(measurement: Measurement, proposals: Iterable[Proposal]) -> Measurement:
    """Note why a batch held this measurement's setting, if it did. That is how its checks count."""
    matching = [each for each in proposals if each.setting == measurement.setting]
    if not matching or chosen_as(measurement):
        return measurement
    proposal = next((each for each in matching if each.kind == "check"), matching[-1])
    chosen = {"kind": proposal.kind, "reason": proposal.reason}
    return replace(measurement, details={**measurement.details, CHOSEN: chosen})


class _Draft:
    """A batch so far, and the state that supposes it measured but has learned nothing from it."""

    def __init__(self, state: State, size: int) -> None:
        self._start, self._size = state, size
        n_planned = sum(chosen_as(each) == "plan" for each in state.record.told)
        self.state = state.remembering(n_planned=n_planned)
        self.members: list[Proposal] = []
        self.pairs: design.PairMap | None = None

    @property
    def room(self) -> int:
        """How many more settings fit, each with its replicates."""
        return (self._size - len(self.members)) // self.state.question.replicates

    def add(self, proposal: Proposal, repeats: int) -> None:
        repeats = min(repeats, self._size - len(self.members))
        self.members += [proposal] * repeats
        supposed = Measurement(proposal.settings[0], np.empty(0), proposal.expected_seconds)
        told = [*self.state.record.told, *[as_chosen(supposed, [proposal])] * repeats]
        record = Record(self.state.question.earlier, told)
        record.data = self._start.record.data
        n_planned = self.state.memory.n_planned + repeats * (proposal.kind == "plan")
        self.state = replace(self.state, record=record).remembering(n_planned=n_planned)

    def follow(self, rule: Rule) -> None:
        """Add what a rule proposes, for as long as it does."""
        while self.room and self.state.seconds_left > 0:
            try:
                proposal, _ = rule(self.state)
            except SpaceExhausted:
                return
            if proposal is None:
                return
            self.add(proposal, self.state.question.replicates)

    def add_best_set(self, n_checks: int) -> None:
        """Fill the batch, but for the room and the time of this many checks."""
        state, taken = self.state, self.state.record.taken
        size, rng = self.room - n_checks, state.rng("batch")
        if size <= 0 or state.seconds_left <= 0:
            return
        try:
            pool = candidates(state.space, max(size, 64), rng, taken)
        except SpaceExhausted:
            return
        size = min(size, len(pool)) if state.space.once else size
        slowest_s = max(state.question.cost(None, each) for each in pool)
        checks_s = n_checks * state.question.replicates * slowest_s
        seconds_left = max(state.seconds_left - checks_s, state.seconds_left / 2)
        given = [setting for member in self.members for setting in member.settings]
        question = (self._start.ensemble, state.search, state.criterion, size, rng)
        settings = None
        if size + len(given) > LARGEST_GROUP:
            settings = choose_plate(
                *question,
                taken=taken,
                given=given,
                seconds_left=seconds_left,
                evidence_needed=choosing.evidence_needed(state) or 0.0,
            )
        if settings is None:
            # Until the controls are known, nothing tells whether more of them would help.
            is_opening = any(member.kind == "opening" for member in self.members)
            fixed = state.question.main_sample if is_opening else None
            batch = design.choose_batch(
                *question, taken=taken, fixed=fixed, seconds_left=seconds_left
            )
            settings, self.pairs = list(batch.settings), self.pairs or batch.pairs
        for setting in settings:
            seconds = state.question.cost(self.state.record.previous, setting)
            proposal = Proposal("utility", _BEST_SET, dict(setting), expected_seconds=seconds)
            self.add(proposal, state.question.replicates)


def _check(state: State) -> Ruling:
    return choosing.measure_a_check(state, "before a verdict")


def _checks_to_hold(state: State, first: Proposal, room: int) -> int:
    """Return the checks that are due now, or else those that a verdict from this batch needs."""
    if choosing.next_check(state)[0] is None:
        return 0
    n_checks = state.question.stop.checks - choosing.checks_shown(state)
    if first.kind == "check":
        return min(n_checks, room)
    is_last = state.measurements_left < (room + n_checks) * state.question.replicates
    # A small batch that was mostly checks would learn little.
    return n_checks if room >= 2 * n_checks or (is_last and room > n_checks) else 0


def _seconds(state: State, members: list[Proposal]) -> float:
    settings = [setting for member in members for setting in member.settings]
    return sum(map(state.question.cost, [state.record.previous, *settings], settings))


def _within_budget(state: State, members: list[Proposal]) -> list[Proposal]:
    """Drop measurements until the rest fit in the order given, and those that are due last."""
    members = list(members)
    while len(members) > 1 and _seconds(state, members) > state.seconds_left:
        del members[max(range(len(members)), key=lambda i: (members[i].kind == "utility", i))]
    return members
