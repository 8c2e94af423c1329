"""How a study of readings is reported and exported."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from labloop.campaign.residuals import describe_noise
from labloop.core.measurement import Measurement
from labloop.core.wording import describe_probability
from labloop.reports.blocks import Blocks, Picture, Point, number
from labloop.reports.plots.readings import Readings, readings_figure, stated_sd, time_figure
from labloop.reports.presenter import CsvFiles, Presenter, Rows


class ReadingsPresenter(Presenter):
    outcome_heading = "Value"
    outcome_columns = ("value", "sd")

    @cached_property
    def _readings(self) -> Readings:
        return Readings(self.results)

    def outcome(self, measurement: Measurement) -> str:
        return number(measurement.values.item() if measurement.values.size == 1 else None, 0)

    def outcome_rows(self, measurement: Measurement) -> Rows:
        return np.c_[measurement.values, stated_sd(measurement)].tolist() or [[None, None]]

    def fits(self) -> Blocks:
        caption = (
            "The data, with the centre and central 95 % of what each hypothesis now predicts for a "
            "new reading. Residuals are from the posterior mean, in units of the noise."
        )
        yield Picture("fits", caption, readings_figure(self.results, self._readings))
        if figure := time_figure(self.results, self._readings):
            caption = (
                "Residuals against time. Independent noise scatters evenly about zero. Slow waves "
                "or a slope show correlation or drift. A single distant point is an outlier."
            )
            yield Picture("residuals", caption, figure)

    def trust(self) -> Iterator[Point]:
        results = self.results
        memory = self._readings.hypotheses[results.ranked[0]].memory
        noise = describe_noise(results.study, results.campaign.beliefs, results.data)
        if not (memory and noise and any(map(memory.covers, results.data))):
            yield Point(
                "note", "Noise", "The readings are assumed to be independent, with no drift."
            )
        elif len(memory.prior) == 1:
            text = (
                "Successive readings have the correlation given in the study, "
                f"{noise['correlation']:.2g}."
            )
            yield Point("note", "Noise", text)
        else:
            correlated = f"correlated by about {noise['correlation']:.2f} from one to the next"
            drifting = f"drifting by about {noise['drift']:.2g} of their sd per reading"
            kinds = {
                "independent": noise["independent"],
                correlated: noise["correlated"],
                drifting: noise["drifting"],
            }
            kind = max(kinds, key=kinds.__getitem__)
            text = (
                f"The readings are most likely {kind} ({describe_probability(kinds[kind])}). The "
                "evidence and the error bars include possible correlation and drift."
            )
            yield Point("good" if kind == "independent" else "note", "Noise", text)

    def csv_files(self) -> CsvFiles:
        if self.results.data:
            yield "fits.csv", self._readings.rows()
