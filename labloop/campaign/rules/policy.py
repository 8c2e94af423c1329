"""How a campaign decides: an ordered list of rules, of which the first that proposes wins.

The state machine's `fault`, `sample_changed` and `operator` come before them all.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from labloop.campaign.proposal import Proposal
from labloop.campaign.rules import choosing, giving_up, opening, stopping
from labloop.campaign.state import Constants, Ruling, State
from labloop.design import SpaceExhausted

Rule = Callable[[State], Ruling]

STOPS: tuple[Rule, ...] = (
    stopping.stop_if_no_model_fits,
    stopping.stop_with_a_verdict,
    stopping.stop_at_the_target,
)
RULES: tuple[Rule, ...] = (
    choosing.finish_the_replicates,
    choosing.measure_what_the_analysis_needs,
    *STOPS,
    stopping.stop_if_the_target_is_out_of_reach,
    choosing.check_before_a_verdict,
    opening.complete_a_calibration,
    giving_up.give_up_below_the_threshold,
    choosing.follow_the_plan,
    choosing.continue_the_sweep,
    choosing.measure_the_most_useful,
)


@dataclass(frozen=True)
class Policy:
    """Pure rules: `rules` while the budget lasts, and `last_rules` once it is spent."""

    rules: tuple[Rule, ...] = RULES
    last_rules: tuple[Rule, ...] = (*STOPS, stopping.stop_at_the_budget)
    constants: Constants = Constants()

    def decide(self, state: State) -> tuple[Proposal, State]:
        """Return the next setting or why to stop, and the state that the next cycle starts from."""
        proposal, state = self._first_proposal(state)
        undecided = proposal.stop_reason in ("budget", "below_threshold")
        if undecided and (revised := stopping.after_a_second_look(state)):
            return self._first_proposal(revised)
        return proposal, state

    def _first_proposal(self, state: State) -> tuple[Proposal, State]:
        if not state.spent and (spent := stopping.spent_budget(state)):
            state = replace(state, spent=spent)
        for rule in self.last_rules if state.spent else self.rules:
            try:
                proposal, state = rule(state)
            except SpaceExhausted as error:
                return self._first_proposal(replace(state, spent=str(error)))
            if proposal:
                if state.horizon is not None:
                    proposal = replace(proposal, horizon=state.horizon)
                return proposal, state
        raise AssertionError("the last rule of a policy must always propose")
