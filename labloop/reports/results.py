"""What a run has found, in the forms that the report and the export share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from labloop.campaign.beliefs import N_ERRORS
from labloop.campaign.campaign import Campaign
from labloop.campaign.proposal import CHOSEN
from labloop.core.measurement import Dataset, FloatArray, Measurement
from labloop.core.results import Conclusion, RunStatus
from labloop.reports import style
from labloop.reports.presenter import Presenter
from labloop.runtime.journal.reader import Event, plain
from labloop.runtime.provenance import Provenance
from labloop.runtime.runs import Run, open_run, versions
from labloop.runtime.status import status
from labloop.study.data.rows import ROW
from labloop.study.study import Study

# Posterior draws behind a fitted curve. Bands and intervals use the whole population.
FIT_DRAWS = 200
# Figures show this many of the likeliest hypotheses, and tables show all.
_DRAWN = 3
_PRIOR_DRAWS = 4000


@dataclass(frozen=True)
class Interval:
    """A posterior's mean, sd, median and central 95 %."""

    mean: float
    sd: float
    median: float
    low: float
    high: float


def interval_of(values: FloatArray) -> Interval:
    finite = values[np.isfinite(values)]
    if not finite.size:
        return Interval(*[np.nan] * 5)
    quantiles = np.quantile(finite, [0.5, 0.025, 0.975]).tolist()
    sd = 0.0 if finite.min() == finite.max() else float(finite.std())
    return Interval(float(finite.mean()), sd, *quantiles)


class CampaignResults:
    """A campaign's beliefs and data. Each part is worked out once, when first asked for."""

    def __init__(self, campaign: Campaign) -> None:
        self.study, self.campaign = campaign.question, campaign
        self.hypotheses = {h.name: h for h in self.study.analysis.hypotheses}
        self.data: Dataset = campaign.data

    @cached_property
    def summary(self) -> Conclusion:
        return self.campaign.summary()

    @cached_property
    def updates(self) -> list[Event]:
        """The evidence before each update and now, in the form in which a run journals it."""
        return [Event(None, 0.0, "update", data=each) for each in self.campaign.history()]

    @cached_property
    def ranked(self) -> list[str]:
        """The hypotheses that can produce the data, the most probable first."""
        posteriors, names = self.campaign.posteriors, self.study.names
        with np.errstate(divide="ignore"):
            scores = np.log(self.study.prior) + [posteriors[name].log_evidence for name in names]
        return [names[i] for i in np.argsort(-scores, kind="stable") if scores[i] > -np.inf]

    @property
    def drawn(self) -> list[str]:
        return self.ranked[:_DRAWN]

    def colour(self, name: str) -> str:
        return style.colour(self.study.names.index(name))

    @cached_property
    def numbered(self) -> dict[int | str, Measurement]:
        """The study's earlier measurements by "earlier 1", and the run's by their number."""
        earlier = [(f"earlier {i}", each) for i, each in enumerate(self.study.earlier, 1)]
        return dict([*earlier, *enumerate(self.campaign.measurements, 1)])

    @cached_property
    def own_columns(self) -> dict[str, dict[int | str, str]]:
        """The other columns of the user's tables, such as a well, with cells as in `numbered`."""
        columns: dict[str, dict[int | str, str]] = {}
        for number, each in self.numbered.items():
            for name, cell in each.details.get(ROW, {}).get("columns", {}).items():
                columns.setdefault(name, {})[number] = cell
        return columns

    @cached_property
    def draws(self) -> dict[str, FloatArray]:
        """Equally weighted particles, shuffled so that any first few are a fair sample."""
        rng, posteriors = self.campaign.rng("results"), self.campaign.posteriors
        size = self.study.inference.particles
        return {name: rng.permutation(posteriors[name].draws(size, rng)) for name in self.ranked}

    @cached_property
    def parameters(self) -> dict[str, dict[str, FloatArray]]:
        """Posterior draws of each hypothesis's parameters and the study's targets."""
        goal = self.study.goal
        return {
            name: self._parameters_of(name, particles)
            | {
                label: quantity(self.hypotheses[name], particles)
                for label, quantity in (goal.quantities if goal else {}).items()
            }
            for name, particles in self.draws.items()
        }

    def prior_parameters(self, name: str) -> dict[str, FloatArray]:
        particles = self.hypotheses[name].sample_prior(_PRIOR_DRAWS, self.campaign.rng("priors"))
        return self._parameters_of(name, particles)

    def _parameters_of(self, name: str, particles: FloatArray) -> dict[str, FloatArray]:
        with np.errstate(all="ignore"):
            values = self.hypotheses[name].parameters(particles)
        return {key: np.broadcast_to(each, len(particles)) for key, each in values.items()}


class Results(CampaignResults):
    """The same of a run, with its whole study and its journal."""

    study: Study

    def __init__(self, run: Run) -> None:
        super().__init__(run.campaign)
        self.study, self.journal = run.study, run.journal
        self.presenter: Presenter = resolve_name(run.study.domain.presenter)(self)

    @cached_property
    def summary(self) -> RunStatus:
        """The run's `status`, with the beliefs filled in if the journal has none yet."""
        summary = status(self.journal.folder)
        if not summary["hypotheses"]:
            summary |= plain(self.campaign.standing())
        if "analysis" not in summary:
            summary["analysis"] = plain(self.study.analysis.notes(self.data))
        return summary

    @property
    def other_release(self) -> str | None:
        """The release under which the run began, unless it is this one."""
        release = self.journal.header.versions["labloop"]
        return None if release == versions()["labloop"] else release

    @cached_property
    def verdict_is_outdated(self) -> bool:
        """Whether another release gave a verdict that this one's evidence does not support."""
        verdict = self.summary["verdict"]
        if not verdict or not self.other_release:
            return False
        lead = self.campaign.beliefs.lead_of(self.study.names.index(verdict))
        return lead.log_factor + N_ERRORS * lead.error < math.log(self.study.stop.decisive)

    @cached_property
    def updates(self) -> list[Event]:
        """The beliefs as they were journalled after each measurement."""
        return self.journal.events(kinds=["update"])

    @cached_property
    def reasons(self) -> dict[int, str]:
        """Why each measurement was chosen, or "" if labloop did not choose it."""
        decided = self.journal.by_number("decision", "reason")
        # A decision was for one measurement, not for the first row of a table.
        return {
            number: each.details.get(CHOSEN, {}).get("reason")
            or ("" if "line" in each.details.get(ROW, {}) else decided.get(number, ""))
            for number, each in enumerate(self.campaign.measurements, 1)
        }

    @cached_property
    def provenance(self) -> Provenance:
        events = self.journal.events(kinds=["state", "measurement"])
        return Provenance(self.study.rig.truth is not None, events)


@contextmanager
def open_results(
    folder: Path | str, trust: bool = False, study: Study | None = None
) -> Iterator[Results]:
    with open_run(folder, trust=trust, study=study) as run:
        yield Results(run)
