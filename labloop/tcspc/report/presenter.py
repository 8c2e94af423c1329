"""A photon study's own parts of the report, and the decays that they and the export show."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import cast

import numpy as np

from labloop.core.measurement import EXPOSURE, PLANNED, SAMPLE, FloatArray, Measurement, Setting
from labloop.core.wording import count, describe_setting
from labloop.reports import style
from labloop.reports.blocks import Blocks, Picture, Point, TextTable, number
from labloop.reports.presenter import CsvFiles, Presenter, Rows
from labloop.reports.results import FIT_DRAWS, Results
from labloop.tcspc.experiment import PhotonExperiment
from labloop.tcspc.figures.decay_plot import fits_figure
from labloop.tcspc.figures.distance_plot import draw_distances, furthest_nm
from labloop.tcspc.figures.residuals import mean_square
from labloop.tcspc.likelihood.fitted import FittedDecay
from labloop.tcspc.likelihood.hypothesis import PhotonHypothesis
from labloop.tcspc.report import export, sensitivity, trust
from labloop.tcspc.report.assumptions import assumptions
from labloop.tcspc.report.charts import Chart
from labloop.tcspc.report.series import SeriesCharts

_DRAWN_MAIN_DECAYS = 3
_DECAY_POINTS = 1100
_ALL_DISTANCES_NM, _DISTANCE_DRAWS = np.linspace(0.02, 30, 600), 1000


class PhotonPresenter(Presenter):
    outcome_heading = "Photons"
    outcome_columns = ("photons", "live_s", "transmission", PLANNED)

    def __init__(self, results: Results) -> None:
        super().__init__(results)
        self.experiment = cast(PhotonExperiment, results.study.experiment)
        self.hypotheses = cast(dict[str, PhotonHypothesis], results.hypotheses)

    def outcome(self, measurement: Measurement) -> str:
        return number(measurement.values.sum()) + " (ended early)" * (
            PLANNED in measurement.details
        )

    def outcome_rows(self, measurement: Measurement) -> Rows:
        details = map(measurement.details.get, self.outcome_columns[1:])
        return [[float(measurement.values.sum()), *details]]

    def facts(self) -> list[str]:
        total = sum(each.values.sum() for each in self.results.campaign.measurements)
        return [count(round(total), "photon")]

    def trust(self) -> Iterator[Point]:
        yield from trust.calibration(self.results)
        yield from trust.files(self.results)
        if fret := self.experiment.sample.fret:
            yield from trust.spectra(self.results, fret)
        with suppress(Exception):  # The section on assumptions reports the failure.
            yield from sensitivity.in_brief(self._variations)

    @cached_property
    def _variations(self) -> list[sensitivity.Variation]:
        return list(sensitivity.variations(self.results, self.experiment.sample))

    def sections(self) -> dict[str, Callable[[], Blocks]]:
        return {"Distances": self._distances, "What was assumed": self._assumptions}

    def _assumptions(self) -> Blocks:
        if self.results.drawn and self.results.data:
            leader = self.hypotheses[self.results.drawn[0]]
            yield assumptions(self.results, self.experiment.sample, leader)
            yield from sensitivity.in_full(self.results, self._variations)

    def csv_files(self) -> CsvFiles:
        results = self.results
        yield from export.histograms(self.experiment.counter, results.numbered)
        yield from export.fits(self.decays(results.ranked), results.ranked, results.study.space)
        yield from ((f"{chart.stem}.csv", chart.rows()) for chart in self._charts())

    def _charts(self) -> Iterable[Chart]:
        if not self.results.drawn:
            return ()
        results = self.results
        leader, *rivals = ((self.hypotheses[name], results.draws[name]) for name in results.drawn)
        return SeriesCharts(self.experiment.sample, *leader, results.data, dict(rivals))

    def decays(self, names: list[str]) -> list[tuple[FittedDecay, ...]]:
        """Return, for each setting, the fit of each of these hypotheses."""
        draws, data = self.results.draws, self.results.data
        fits = (self.hypotheses[name].fitted(draws[name][:FIT_DRAWS], data) for name in names)
        return list(zip(*fits, strict=True))

    def fits(self) -> Blocks:
        yield from (chart.picture() for chart in self._charts())
        names = self.results.drawn
        decays = sorted(self.decays(names), key=lambda same: -same[0].counts.sum())
        roles = self.experiment.sample.samples
        others = {name for name, role in roles.items() if role != "main"}
        of_main = [same for same in decays if same[0].setting.get(SAMPLE) not in others]
        controls = {same[0].setting.get(SAMPLE): same[:1] for same in reversed(decays)}
        controls = {name: same for name, same in controls.items() if name in others}
        colours = {name: self.results.colour(name) for name in names}
        # The hypotheses differ only about the main sample, so a control shows the leader alone.
        for index, same in enumerate([*of_main[:_DRAWN_MAIN_DECAYS], *controls.values()], 1):
            drawn = dict(zip(names, same, strict=False))
            caption = f"All counts at {_untimed(same[0].setting) or 'the only setting'}."
            if index == 1:
                caption += (
                    " The grey band holds 95 % of the residuals expected from counting noise and "
                    "the instrument’s systematic error. The curves do not include that error. They "
                    "do include stray light and polarisation, so a wrong hypothesis may also fit "
                    "closely."
                )
            yield Picture(f"decay-{index}", caption, fits_figure(drawn, colours, "", _DECAY_POINTS))
        yield TextTable(
            ["Setting", "Photons", *(f"χ²/bin, {name}" for name in names)],
            [
                [
                    _untimed(same[0].setting),
                    number(same[0].counts[same[0].window].sum()),
                    *(f"{mean_square(fit):.3f}" for fit in same),
                ]
                for same in decays
            ],
            title="The fit at every setting" if len(decays) > 12 else "",
        )

    def _distances(self) -> Blocks:
        results, fret = self.results, self.experiment.sample.fret
        if not fret or not results.drawn:
            return
        forster_nm = float(np.mean(results.parameters[results.drawn[0]]["forster_nm"]))
        caption = (
            "Donor–acceptor distance under each hypothesis: the mean and pointwise 95 % band. "
            "A discrete state has no band, and its width is the uncertainty of its distance."
        )
        if fret.assumed_orientation == "dynamic":
            caption += (
                " It assumes κ² = 2/3, so for dyes that barely rotate it is an apparent distance."
            )
        if coarse := self._densities(_ALL_DISTANCES_NM, _DISTANCE_DRAWS // 20):
            end_nm = furthest_nm(_ALL_DISTANCES_NM, coarse.values())
            distance_nm = np.linspace(_ALL_DISTANCES_NM[0], end_nm, 100)
            densities = self._densities(distance_nm, _DISTANCE_DRAWS)
            figure, colours = style.new_figure(2.6), {n: results.colour(n) for n in densities}
            entries = draw_distances(figure.subplots(), distance_nm, densities, colours, forster_nm)
            style.legend(figure, entries)
            yield Picture("distances", caption, figure)

    def _densities(self, distance_nm: FloatArray, n_draws: int) -> dict[str, FloatArray]:
        draws = self.results.draws
        found = {
            name: self.hypotheses[name].distance_density(draws[name][:n_draws], distance_nm)
            for name in self.results.drawn
        }
        return {name: density for name, density in found.items() if density is not None}


def _untimed(setting: Setting) -> str:
    return describe_setting({name: value for name, value in setting.items() if name != EXPOSURE})
