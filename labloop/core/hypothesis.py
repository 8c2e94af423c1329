"""What inference and design need from a hypothesis.

Particles are arrays of shape (n_particles, n_dimensions) in unconstrained coordinates, so that
samplers never meet a boundary. `Hypothesis.parameters` turns them into named physical values.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from numpy.random import Generator
from numpy.typing import ArrayLike

from labloop.core.measurement import Dataset, FloatArray, Measurement, Setting
from labloop.core.space import Constraint

# Particles -> log likelihoods of shape (n_datasets, n_particles); -inf where a simulation failed.
LogLikelihood = Callable[[FloatArray], FloatArray]
# What a `Recursive` hypothesis keeps of the data, for one population.
Carried = tuple[FloatArray, ...]


class JointPrior(Protocol):
    """Named parameters and their particles: what `Priors` offers, and a PyMC model's prior too."""

    @property
    def names(self) -> tuple[str, ...]: ...

    def sample(self, n: int, rng: Generator) -> FloatArray: ...

    def log_density(self, particles: FloatArray) -> FloatArray: ...

    def constrain(self, particles: FloatArray) -> dict[str, FloatArray]: ...

    def complete(self, values: Mapping[str, ArrayLike]) -> dict[str, FloatArray]: ...

    def unconstrain(self, values: Mapping[str, ArrayLike]) -> FloatArray: ...


class Hypothesis(Protocol):
    """A prior and a likelihood, evaluated over whole populations."""

    @property
    def name(self) -> str: ...

    @property
    def priors(self) -> JointPrior: ...

    @property
    def independent(self) -> bool:
        """Whether the log likelihood is a plain sum over measurements."""

    def sample_prior(self, n_particles: int, rng: Generator) -> FloatArray: ...

    def log_prior(self, particles: FloatArray) -> FloatArray:
        """Return the normalised log density in the particles' own coordinates."""

    def parameters(self, particles: FloatArray) -> dict[str, FloatArray]:
        """Return parameters and derived quantities by name, each of shape (n_particles,)."""

    def likelihood(self, *datasets: Dataset) -> LogLikelihood:
        """Prepare the datasets once, for many calls that share one simulation among them.

        An empty dataset has a log likelihood of zero.
        """

    def expectations(self, data: Dataset) -> Callable[[FloatArray], FloatArray] | None:
        """Return particles -> the readings' means and variances, or None if there are no such.

        The shape is (2, n_readings, n_particles).
        """

    def objection(self, measurement: Measurement) -> str | None:
        """Say why this hypothesis could never produce a measurement."""

    def fit_p_value(self, particles: FloatArray, data: Dataset, rng: Generator) -> float:
        """Return the deviance's predictive p-value, from equally weighted posterior draws."""


class Recursive(Protocol):
    """A hypothesis that can take in new data without the earlier, by summing those up."""

    def likelihood_in_turn(self, *datasets: Dataset) -> LogLikelihood:
        """As `likelihood`, but of each dataset given those before it."""

    def advance(
        self, particles: FloatArray, carried: Carried, earlier: Dataset, added: Dataset
    ) -> tuple[FloatArray, Carried]:
        """Return the log likelihood of `added` given `earlier`, and what to carry on.

        With nothing carried, the earlier data are worked through again.
        """


class Predictive(Protocol):
    """The outcome of planned measurements, for each particle of one hypothesis.

    Outcomes have shape (n, n_values). They are the planned readings side by side or, for
    histograms, a short summary in coordinates that all hypotheses share. Given the particle,
    the values are independent. A particle whose simulation failed has a NaN mean.
    """

    @property
    def mean(self) -> FloatArray:
        """Shape (n_particles, n_values)."""

    @property
    def variance(self) -> FloatArray:
        """The noise variance; broadcasts to the shape of `mean`."""

    def draw(self, rng: Generator) -> FloatArray:
        """Return one outcome for each particle."""

    def log_density(self, outcomes: FloatArray) -> FloatArray:
        """Return shape (n_outcomes, n_particles)."""


# Settings measured together -> one predictive for each hypothesis, in the hypotheses' order.
# Any exposure is accepted, so that design can look beyond a single acquisition.
Forecaster = Callable[[Sequence[Setting]], list[Predictive]]
# (Equally weighted particles for each hypothesis, data so far) -> a forecaster that has done
# once the work that all settings share.
Forecast = Callable[[Sequence[FloatArray], Dataset], Forecaster]
# (Hypothesis, particles) -> the quantity that a targeted study is after, shape (n_particles,).
Target = Callable[[Hypothesis, FloatArray], FloatArray]


# The number in question, for each particle of some hypotheses, by the hypothesis's index: a
# target's value, or 1 for the leader and 0 for its closest rival.
Scores = Mapping[int, FloatArray]


class Diagnosis:
    """What a domain can say about an answer beyond its evidence; by default, nothing.

    `populations` are equally weighted particles for each hypothesis.
    """

    @property
    def nuisance(self) -> frozenset[str]:
        """The parameters that a short summary leaves out."""
        return frozenset()

    @property
    def rig_faults(self) -> str | None:
        """What in the apparatus could make every hypothesis fail, and how to test for it."""
        return None

    def limit(self, data: Dataset, populations: Sequence[FloatArray], scores: Scores) -> str | None:
        """Say what limits the answer and what would help, if that is not the amount of data."""
        return None

    def control(
        self, data: Dataset, populations: Sequence[FloatArray], scores: Scores
    ) -> Setting | None:
        """Return a setting that may lower that limit in a way that no forecast can value."""
        return None

    def least_sd(
        self, data: Dataset, populations: Sequence[FloatArray], scores: Scores, seconds: float
    ) -> float:
        """Return an sd of the score that no plan of this length can beat."""
        return 0.0

    def misfit(self, data: Dataset, index: int, particles: FloatArray) -> str | None:
        """Say why a hypothesis fails the model check."""
        return None

    def finding(
        self, data: Dataset, log_evidences: Sequence[float], log_decisive: float
    ) -> str | None:
        """Say what the data settle, where that is more or other than which hypothesis wins."""
        return None


@dataclass(frozen=True)
class Analysis:
    """The rival hypotheses of a study, and what their noise model asks of the loop.

    Attributes
    ----------
    n_values
        The readings in one outcome, if a forecast sets each setting's readings side by side.
    opening
        Settings to measure first, such as controls, unless earlier data already covers them.
        They may name only some variables of the space; design chooses the rest.
    first_looks
        Shorter forms of some of those, for a run that can come back for more.
    calibrations
        Those of them, in full, that lower an allowance in a way that no forecast can value.
    landmarks
        Settings that are likely to be good, which the search tries first.
    most_channels
        Where inference slows with each distinct setting, the number from which the search keeps
        to earlier ones and the landmarks.
    challenges
        The same hypotheses under other assumptions, in the same coordinates and order. A verdict
        must survive each.
    outsiders
        Flexible models that the study does not list. A leader that one of them clearly beats is
        only the best of a wrong set, and gets no verdict.
    spared
        By hypothesis, the outsiders that extend only its rivals, and that it need not face.
    raw
        The same hypotheses without the discrepancy term, shown beside the calibrated evidence.
    implied_details
        What follows from a setting and bare values, as a histogram's live time does.
    notes
        JSON-ready facts about the analysis of these data, such as the discrepancy's size.
    """

    hypotheses: tuple[Hypothesis, ...]
    forecast: Forecast
    constraints: tuple[Constraint, ...] = ()
    n_values: int | None = None
    opening: tuple[Setting, ...] = ()
    first_looks: tuple[Setting, ...] = ()
    calibrations: tuple[Setting, ...] = ()
    landmarks: Iterable[Setting] = ()
    most_channels: int | None = None
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    challenges: Mapping[str, tuple[Hypothesis, ...]] = field(default_factory=dict)
    outsiders: tuple[Hypothesis, ...] = ()
    spared: Mapping[str, frozenset[str]] = field(default_factory=dict)
    raw: tuple[Hypothesis, ...] | None = None
    implied_details: Callable[[Setting, FloatArray], Mapping[str, object]] = lambda at, values: {}
    notes: Callable[[Dataset], Mapping[str, object]] = lambda data: {}
