"""How readings scatter about a model's prediction.

A family's arguments are arrays that broadcast against the readings. The prediction comes first,
and a scale, where the family has one, comes last.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.special import chdtrc, gammaln, xlogy

from labloop.core.measurement import FloatArray
from labloop.models.distributions import LOG_ROOT_TWO_PI, normal_log_density, student_t_log_density

# So many larger deviances give a p-value to 20 %.
_PLAINLY_MANY = 25
# A memory moves the mean of counts by at most this share of their variance, which keeps it valid.
LARGEST_TILT = 0.6


class Noise(ABC):
    """A family of distributions for one reading."""

    # What a study file passes, after the prediction.
    arguments: tuple[str, ...] = ()

    @property
    def has_scale(self) -> bool:
        """Whether a measurement's stated error takes the place of the last argument."""
        return bool(self.arguments)

    @abstractmethod
    def log_density(self, y: FloatArray, *arguments: FloatArray) -> FloatArray:
        """Return NaN or -inf where the arguments are invalid."""

    @abstractmethod
    def moments(self, *arguments: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the variance; either is NaN where the arguments are invalid."""

    @abstractmethod
    def draw(self, rng: Generator, *arguments: FloatArray) -> FloatArray:
        """Draw a reading for each element of the arguments, which all have one shape."""

    def stated_scale(self, y: FloatArray, sd: FloatArray) -> FloatArray:
        """Return the scale for readings whose errors are stated in their own unit."""
        return sd

    def objection(self, y: FloatArray) -> str | None:
        """Say why no parameters could give these readings, or return None."""
        return None

    def deviance(self, y: FloatArray, *arguments: FloatArray) -> FloatArray:
        """Return each reading's misfit, up to terms that do not depend on the reading."""
        return -2 * self.log_density(y, *arguments)

    def pairwise_log_density(self, outcomes: FloatArray, *arguments: FloatArray) -> FloatArray:
        """Return shape (n_outcomes, n_particles), given arguments (n_particles, n_values)."""
        total = np.zeros((len(outcomes), len(arguments[0])))
        for column, y in enumerate(outcomes.T):
            total += self.log_density(y[:, None], *[each[:, column] for each in arguments])
        return total

    def p_values(
        self,
        y: FloatArray,
        repeats: int,
        rng: Generator,
        *arguments: FloatArray,
        excused: FloatArray | float = 0.0,
    ) -> FloatArray:
        """Return each particle's chance of a larger deviance, from replicated datasets.

        There are `repeats` of them, or fewer once the chance is plainly not small.
        The arguments have shape (n_readings, n_particles). A memory explains the `excused` part.
        """
        observed = self.deviance(y, *arguments).sum(axis=0) - excused
        larger = np.zeros(len(observed))
        done = 0
        while done < repeats and larger.sum() < _PLAINLY_MANY:
            done += 1
            replicated = self.deviance(self.draw(rng, *arguments), *arguments).sum(axis=0)
            larger += replicated >= observed
        return larger / done


def _positive(scale: FloatArray) -> FloatArray:
    return np.where(scale > 0, scale, np.nan)


def expanded_normal(
    mean: FloatArray, sd: FloatArray
) -> tuple[Callable[[FloatArray], FloatArray], FloatArray]:
    """Write the log density of every outcome for every particle as `powers(outcomes) @ matrix`."""
    # Centring keeps the terms of the expanded square small.
    centre = np.median(mean, axis=0)
    mean, precision = mean - centre, sd**-2.0
    constant = -(0.5 * mean**2 * precision + np.log(sd) + LOG_ROOT_TWO_PI).sum(axis=1)

    def powers(outcomes: FloatArray) -> FloatArray:
        offsets = outcomes - centre
        return np.column_stack([offsets**2, offsets, np.ones(len(offsets))])

    return powers, np.vstack([-0.5 * precision.T, (mean * precision).T, constant])


class Shiftable(Noise):
    """A family whose centre can wander, so that it can have a memory."""

    @abstractmethod
    def series_terms(
        self, y: FloatArray, *arguments: FloatArray
    ) -> tuple[list[FloatArray], FloatArray]:
        """Return what a memory's filter reads, and the log density that the filter leaves out."""

    @abstractmethod
    def shifted(self, level: FloatArray, spread: float, *arguments: FloatArray) -> list[FloatArray]:
        """Return the arguments with the centre moved by `level` sds, and a scale by `spread`."""

    def disturbed(self, rng: Generator, level: FloatArray, *arguments: FloatArray) -> FloatArray:
        """Draw readings about a centre that is off by `level` sds."""
        return self.draw(rng, *self.shifted(level, 1.0, *arguments))


class Gaussian(Shiftable):
    """A family whose reading is a function of one standard normal deviate."""

    @abstractmethod
    def reading(self, deviate: FloatArray, centre: FloatArray, scale: FloatArray) -> FloatArray: ...

    @abstractmethod
    def deviate(
        self, y: FloatArray, centre: FloatArray, scale: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Invert `reading`, and also return the logarithm of its slope."""

    def draw(self, rng: Generator, *arguments: FloatArray) -> FloatArray:
        return self.reading(rng.standard_normal(arguments[0].shape), *arguments)

    def series_terms(
        self, y: FloatArray, *arguments: FloatArray
    ) -> tuple[list[FloatArray], FloatArray]:
        deviate, log_slope = self.deviate(y, *arguments)
        return [deviate], -log_slope - LOG_ROOT_TWO_PI

    def shifted(self, level: FloatArray, spread: float, *arguments: FloatArray) -> list[FloatArray]:
        return [self.reading(level, *arguments), spread * arguments[1]]

    def disturbed(self, rng: Generator, level: FloatArray, *arguments: FloatArray) -> FloatArray:
        """The level is the whole deviate here, so that correlation leaves the sd as it is."""
        return self.reading(level, *arguments)

    def p_values(
        self,
        y: FloatArray,
        repeats: int,
        rng: Generator,
        *arguments: FloatArray,
        excused: FloatArray | float = 0.0,
    ) -> FloatArray:
        return chdtrc(len(y), (self.deviate(y, *arguments)[0] ** 2).sum(axis=0) - excused)


class Normal(Gaussian):
    arguments = ("sd",)

    def log_density(self, y: FloatArray, *arguments: FloatArray) -> FloatArray:
        return normal_log_density(y, *arguments)

    def moments(self, *arguments: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean, sd = arguments
        return mean, _positive(sd) ** 2

    def reading(self, deviate: FloatArray, centre: FloatArray, scale: FloatArray) -> FloatArray:
        return centre + scale * deviate

    def deviate(
        self, y: FloatArray, centre: FloatArray, scale: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        return (y - centre) * (1 / scale), np.log(scale)

    def deviance(self, y: FloatArray, *arguments: FloatArray) -> FloatArray:
        mean, sd = arguments
        return ((y - mean) / sd) ** 2

    def pairwise_log_density(self, outcomes: FloatArray, *arguments: FloatArray) -> FloatArray:
        powers, coefficients = expanded_normal(*arguments)
        return powers(outcomes) @ coefficients


class LogNormal(Gaussian):
    """The logarithm of a reading is normal, so the prediction is the readings' median."""

    arguments = ("sigma",)

    def log_density(self, y: FloatArray, *arguments: FloatArray) -> FloatArray:
        median, sigma = arguments
        return normal_log_density(np.log(y), np.log(median), sigma) - np.log(y)

    def moments(self, *arguments: FloatArray) -> tuple[FloatArray, FloatArray]:
        median, sigma = map(_positive, arguments)
        mean = median * np.exp(sigma**2 / 2)
        return mean, mean**2 * np.expm1(sigma**2)

    def reading(self, deviate: FloatArray, centre: FloatArray, scale: FloatArray) -> FloatArray:
        return centre * np.exp(scale * deviate)

    def deviate(
        self, y: FloatArray, centre: FloatArray, scale: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        return np.log(y / centre) / scale, np.log(scale * y)

    def stated_scale(self, y: FloatArray, sd: FloatArray) -> FloatArray:
        return np.sqrt(np.log1p((sd / y) ** 2))

    def objection(self, y: FloatArray) -> str | None:
        return None if np.all(y > 0) else "log-normal noise gives only positive values"

    def pairwise_log_density(self, outcomes: FloatArray, *arguments: FloatArray) -> FloatArray:
        median, sigma = arguments
        log_y = np.log(outcomes)
        on_logs = NORMAL.pairwise_log_density(log_y, np.log(median), sigma)
        return on_logs - log_y.sum(axis=1, keepdims=True)


class StudentT(Shiftable):
    arguments = ("dof", "scale")

    def log_density(self, y: FloatArray, *arguments: FloatArray) -> FloatArray:
        mean, dof, scale = arguments
        return student_t_log_density(y, dof, mean, scale)

    def moments(self, *arguments: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean, dof, scale = arguments
        # The variance diverges at two degrees of freedom, but design needs a finite width.
        dof = np.maximum(_positive(dof), 2.5)
        return mean, _positive(scale) ** 2 * dof / (dof - 2)

    def draw(self, rng: Generator, *arguments: FloatArray) -> FloatArray:
        mean, dof, scale = arguments
        return mean + scale * rng.standard_t(dof)

    def series_terms(
        self, y: FloatArray, *arguments: FloatArray
    ) -> tuple[list[FloatArray], FloatArray]:
        mean, dof, scale = arguments
        return [(y - mean) / scale, dof], student_t_log_density(
            np.zeros(1), dof, np.zeros(1), scale
        )

    def shifted(self, level: FloatArray, spread: float, *arguments: FloatArray) -> list[FloatArray]:
        mean, dof, scale = arguments
        return [mean + scale * level, dof, spread * scale]


class Counts(Shiftable):
    """Whole numbers, whose variance follows from their mean. A memory moves only that mean.

    A level's unit is the root of the variance plus one: an sd, or at few counts a share of them.
    """

    @abstractmethod
    def mean_and_chance(self, *arguments: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean, and one trial's chance of success: zero if trials are countless."""

    def series_terms(
        self, y: FloatArray, *arguments: FloatArray
    ) -> tuple[list[FloatArray], FloatArray]:
        mean, p = self.mean_and_chance(*arguments)
        return [y, mean, p, np.sqrt(mean * (1 - p) + 1)], self.log_density(y, *arguments)

    def shifted(self, level: FloatArray, spread: float, *arguments: FloatArray) -> list[FloatArray]:
        mean, p = self.mean_and_chance(*arguments)
        tilt = (level / np.sqrt(mean * (1 - p) + 1)).clip(-LARGEST_TILT, LARGEST_TILT)
        return [arguments[0] * (1 + tilt * (1 - p)), *arguments[1:]]


class Poisson(Counts):
    # NumPy draws no counts much above this.
    _LARGEST_MEAN = 1e18
    # An ODE's solution may dip this far below zero by rounding alone.
    _ROUNDING = 1e-6

    def _mean(self, mean: FloatArray) -> FloatArray:
        usable = (mean > -self._ROUNDING) & (mean < self._LARGEST_MEAN)
        return np.where(usable, np.maximum(mean, 1e-300), np.nan)

    def log_density(self, y: FloatArray, *arguments: FloatArray) -> FloatArray:
        mean = self._mean(arguments[0])
        return y * np.log(mean) - mean - gammaln(y + 1)

    def moments(self, *arguments: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean = self._mean(arguments[0])
        return mean, mean + self._ROUNDING

    def mean_and_chance(self, *arguments: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self._mean(arguments[0]), np.zeros(1)

    def draw(self, rng: Generator, *arguments: FloatArray) -> FloatArray:
        return rng.poisson(self._mean(arguments[0])).astype(float)

    def objection(self, y: FloatArray) -> str | None:
        return None if _are_counts(y).all() else "Poisson noise gives only whole numbers from 0"

    def deviance(self, y: FloatArray, *arguments: FloatArray) -> FloatArray:
        mean = self._mean(arguments[0])
        return 2 * (xlogy(y, y / mean) - y + mean)

    def pairwise_log_density(self, outcomes: FloatArray, *arguments: FloatArray) -> FloatArray:
        mean = self._mean(arguments[0])
        log_factorials = np.where(_are_counts(outcomes), gammaln(outcomes + 1), np.inf).sum(axis=1)
        return outcomes @ np.log(mean).T - mean.sum(axis=1) - log_factorials[:, None]


class Binomial(Counts):
    """Successes in `n` trials, with the prediction as their probability."""

    arguments = ("n",)
    # A probability may lie this far outside 0 to 1 by rounding alone.
    _ROUNDING = 1e-6

    @property
    def has_scale(self) -> bool:
        return False

    def _probability(self, p: FloatArray) -> FloatArray:
        usable = np.abs(p - 0.5) < 0.5 + self._ROUNDING
        return np.where(usable, np.clip(p, 1e-300, np.nextafter(1, 0)), np.nan)

    def log_density(self, y: FloatArray, *arguments: FloatArray) -> FloatArray:
        p, n = self._probability(arguments[0]), arguments[1]
        return y * np.log(p) + (n - y) * np.log(1 - p) + _log_choose(n, y)

    def moments(self, *arguments: FloatArray) -> tuple[FloatArray, FloatArray]:
        p, n = self._probability(arguments[0]), arguments[1]
        mean = _positive(n) * p
        return mean, mean * (1 - p) + self._ROUNDING

    def mean_and_chance(self, *arguments: FloatArray) -> tuple[FloatArray, FloatArray]:
        p = self._probability(arguments[0])
        return arguments[1] * p, p

    def draw(self, rng: Generator, *arguments: FloatArray) -> FloatArray:
        p, n = self._probability(arguments[0]), arguments[1]
        return rng.binomial(n.astype(np.int64), p).astype(float)

    def objection(self, y: FloatArray) -> str | None:
        if _are_counts(y).all():
            return None
        return "binomial noise gives only whole numbers from 0; give the successes, not their share"

    def deviance(self, y: FloatArray, *arguments: FloatArray) -> FloatArray:
        p, n = self._probability(arguments[0]), arguments[1]
        return 2 * (xlogy(y, y / (n * p)) + xlogy(n - y, (n - y) / (n * (1 - p))))

    def pairwise_log_density(self, outcomes: FloatArray, *arguments: FloatArray) -> FloatArray:
        # The number of trials is the same for every particle.
        p, n = self._probability(arguments[0]), arguments[1][0]
        log_failure = np.log(1 - p)
        # One product gives all three terms.
        counts = np.column_stack(
            [outcomes, np.ones(len(outcomes)), _log_choose(n, outcomes).sum(1)]
        )
        return counts @ np.vstack([(np.log(p) - log_failure).T, log_failure @ n, np.ones(len(p))])


def _log_choose(n: FloatArray, y: FloatArray) -> FloatArray:
    ways = gammaln(n + 1) - gammaln(y + 1) - gammaln(n - y + 1)
    return np.where(_are_counts(y) & (y <= n), ways, -np.inf)


def _are_counts(y: FloatArray) -> np.ndarray:
    return (y >= 0) & (y == np.rint(y))


NORMAL = Normal()
NOISES: dict[str, Noise] = {
    "normal": NORMAL,
    "student_t": StudentT(),
    "log_normal": LogNormal(),
    "poisson": Poisson(),
    "binomial": Binomial(),
}
