"""The sections of a report that look ahead: the utility of settings, and what to measure next."""

from collections.abc import Iterable
from functools import cached_property
from statistics import median

from labloop import design
from labloop.core.measurement import EXPOSURE, Setting
from labloop.core.wording import describe_duration, describe_setting
from labloop.design.estimators.discrimination import baseline
from labloop.design.estimators.scoring import Scorer
from labloop.design.settings import with_exposure
from labloop.reports.blocks import (
    Blocks,
    Paragraph,
    Picture,
    TextTable,
    number,
    sentence,
    with_error,
)
from labloop.reports.plots.pairs import pairs_figure
from labloop.reports.plots.surface import surface_figure
from labloop.reports.results import Results

# A report is written as every run ends, so the surface is scored as quickly as a search does it,
# and with more than four hypotheses at fewer points.
_MOST_POINTS, _FEWEST_POINTS = 100, 32
_LISTED = 5
_UTILITY_LABELS = {
    "kl": "Expected ln Bayes factor (nats)",
    "hellinger2": "Squared Hellinger distance",
    "mutual_information": "Mutual information (nats)",
    "zero_one": "Chance of the right choice",
    "parameter_information": "Information gained (nats)",
    "variance_reduction": "Fraction of variance removed",
}
_ADVICE = {
    "decisive": (
        "This sample needs no more measurements. Repeat the run on a fresh sample before you "
        "publish."
    ),
    "target_reached": "The target is as precise as was asked.",
    "below_threshold": (
        "More of these measurements would not help. Allow other settings or observables, lower "
        "the noise, or ask a question whose hypotheses differ more."
    ),
    "budget": (
        "To measure more, resume the run with a larger budget, as in `labloop resume RUN --set "
        "stop.max_hours=24`."
    ),
    "no_model_fits": (
        "Do not measure more yet. Look at the residuals, check the instrument and the noise model, "
        "and add a hypothesis that can describe the data."
    ),
    "sample_changed": "Start a new run on a fresh sample, with less light or shorter exposures.",
    "fault": "Fix the fault and resume the run.",
}


class Prospects:
    """The utility of further measurements on the main sample, under the current posteriors."""

    def __init__(self, results: Results) -> None:
        self.results, self.state = results, results.campaign.state()
        self._lower_bounds = False
        main = results.study.main_sample
        self.taken = [
            each.setting
            for each in results.campaign.measurements
            if not each.suspect and main.items() <= each.setting.items()
        ]

    @property
    def utility(self) -> str:
        return _UTILITY_LABELS[self.state.criterion.utility]

    @cached_property
    def fixed(self) -> Setting:
        """The main sample and, if there is something else to choose, one exposure for all."""
        space, main = self.state.space, self.results.study.main_sample
        if EXPOSURE not in space.variables:
            return main
        grid = design.grid_settings(space, 8, main)
        if len({tuple(v for k, v in each.items() if k != EXPOSURE) for each in grid}) == 1:
            return main
        # Use the total exposure so far: the utilities of short exposures are too small to compare.
        exposures = [float(each[EXPOSURE]) for each in self.taken]
        wanted_s = sum(exposures) or median(float(each[EXPOSURE]) for each in grid)
        return {**main, EXPOSURE: with_exposure(space, grid[0], wanted_s)[EXPOSURE]}

    @cached_property
    def surface(self) -> list[design.Scored]:
        n_points = min(
            _MOST_POINTS, max(_FEWEST_POINTS, 4 * _MOST_POINTS // len(self.results.ranked))
        )
        grid = design.grid_settings(self.state.space, n_points, self.fixed)
        return self._scored(grid, "map")

    def _scored(self, settings: list[Setting], purpose: str) -> list[design.Scored]:
        state, previous = self.state, self.taken[-1] if self.taken else None
        scorer = Scorer(state.ensemble, state.criterion, state.rng(purpose))
        estimates = [scorer([setting]) for setting in settings]
        self._lower_bounds |= any(estimate.saturated for estimate in estimates)
        return [
            design.Scored(setting, each.value, each.error, state.search.seconds(previous, setting))
            for setting, each in zip(settings, estimates, strict=True)
        ]

    def _best_first(self, points: Iterable[design.Scored]) -> list[design.Scored]:
        overhead_s = self.state.search.overhead_s
        none = baseline(self.state.criterion.utility, self.state.ensemble.weights)
        return sorted(points, key=lambda p: (none - p.value) / max(p.seconds + overhead_s, 1e-9))

    def settings(self) -> Blocks:
        caption = (
            "The expected information from one more measurement, and the settings that the run "
            "chose."
        )
        if self.fixed:
            caption += f" Drawn for {describe_setting(self.fixed)}."
        figure = surface_figure(self.state.space, self.surface, self.taken, self.utility)
        if len(self.state.space.variables) - len(self.fixed) > 2:
            caption += " Variables that are not shown are at their best values."
        if self._lower_bounds:
            caption += " The highest values are lower bounds."
        yield Picture("utility", caption, figure)
        if rules := [constraint.rule for constraint in self.state.space.constraints]:
            yield TextTable(
                [], [[rule] for rule in rules], title="The rules that settings must meet"
            )

    def next_steps(self) -> Blocks:
        summary = self.results.summary
        reason, limit = summary["stop_reason"] or "", summary.get("limit")
        advice = _ADVICE.get(reason)
        if reason in ("budget", "below_threshold") and limit:
            advice = sentence(limit[0].upper() + limit[1:])
        if advice and not self.results.verdict_is_outdated:
            yield Paragraph(advice)
        latest = self.results.journal.last("decision", "measurement", "retraction", "ended")
        if latest and latest.kind == "decision":
            setting = describe_setting(latest.data["setting"])
            yield Paragraph(f"The run has chosen {setting}: {sentence(latest.data['reason'])}")
        if reason in ("no_model_fits", "sample_changed"):
            return
        once = self.state.space.once
        used = [each.setting for each in self.results.campaign.measurements] if once else []
        best = self._best_first(point for point in self.surface if point.setting not in used)[
            :_LISTED
        ]
        # Fresh random numbers, since the best points of a noisy map are biased upwards.
        best = self._best_first(self._scored([point.setting for point in best], "best"))
        rows = [
            [
                describe_setting(point.setting),
                with_error(point.value, point.error),
                describe_duration(point.seconds) if point.seconds else "–",
            ]
            for point in best
        ]
        if rows:
            heading = self.utility + ", at least" * self._lower_bounds
            yield TextTable(["Most informative settings per unit of time", heading, "Time"], rows)
        if rows and self.results.study.goal and self.state.criterion.targeted:
            yield from self._pairs(used)

    def _pairs(self, used: list[Setting]) -> Blocks:
        state = self.state
        batch = design.choose_batch(
            state.ensemble,
            state.search,
            state.criterion,
            2,
            state.rng("pairs"),
            taken=used,
            fixed=self.fixed,
        )
        if batch.pairs is None or len(batch.pairs.candidates) < 2:
            return
        best = " with ".join(map(describe_setting, batch.settings))
        bound = "at least " * batch.estimate.saturated
        utility = with_error(batch.estimate.value, batch.estimate.error)
        caption = (
            f"A quick estimate of the utility of two measurements together. The best is {best}. "
            f"The full estimate of its utility is {bound}{utility}."
        )
        yield Picture("pairs", caption, pairs_figure(batch.pairs, batch.settings, self.utility))
        yield TextTable(
            ["First", "Second", self.utility],
            [
                [describe_setting(first), describe_setting(second), number(value)]
                for first, second, value in batch.pairs.best(_LISTED)
            ],
            n_words=2,
        )
