"""A decay or FRET model, with its priors, as a hypothesis about photon histograms."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import pairwise, product
from math import lgamma, log

import numpy as np
from numpy.random import Generator
from scipy.special import chdtrc

from labloop.core.hypothesis import Hypothesis, LogLikelihood
from labloop.core.measurement import Dataset, FloatArray, Measurement, Setting
from labloop.models.priors import Priors
from labloop.models.scopes import Level, Scopes, named_at
from labloop.tcspc.laws.kinetics import Kinetics, components
from labloop.tcspc.laws.law import DistanceLaw, Parameters
from labloop.tcspc.laws.rates import Exponentials, kernels
from labloop.tcspc.laws.spectral_errors import is_spectral_error
from labloop.tcspc.likelihood.fitted import FittedDecay, fitted_decays, overshifted
from labloop.tcspc.likelihood.histogram import Histogram
from labloop.tcspc.likelihood.joint import Joint, Whitened
from labloop.tcspc.likelihood.noise import PhotonNoise
from labloop.tcspc.likelihood.sample_terms import Sample
from labloop.tcspc.likelihood.terms import Allowance

# Populations pass through in blocks whose arrays stay in the processor's cache.
_BLOCK = 1024
# A right model goes further into some allowance about once in a thousand checks.
_MOST_SDS = 4.0


@dataclass(frozen=True)
class Strain:
    """The allowance that a fit stretches most, in sds of its prior."""

    name: str
    sds: float

    @property
    def is_excessive(self) -> bool:
        return self.sds > _MOST_SDS


@dataclass(frozen=True, eq=False)
class PhotonHypothesis:
    """A hypothesis about histograms.

    Attributes
    ----------
    ordered
        Sets of parameters with one prior each, kept rising so that labels cannot switch.
    widening
        The factor by which every prior is stretched about its centre.
    nuisance
        The parameters that are fitted only so that the law's own come out right.
    conditions
        The design variables that change the decay itself, each with the values at which derived
        quantities are reported. They are the scopes' variables and those that the kinetics read.
    """

    name: str
    priors: Priors
    kinetics: Kinetics
    noise: PhotonNoise
    ordered: tuple[tuple[str, ...], ...] = ()
    widening: float = 1.0
    scopes: Scopes = field(default_factory=Scopes)
    conditions: Mapping[str, Sequence[Level]] = field(default_factory=dict)
    nuisance: frozenset[str] = frozenset()
    independent = False

    @cached_property
    def _ordered_columns(self) -> list[list[int]]:
        return [[self.priors.names.index(name) for name in names] for names in self.ordered]

    @cached_property
    def _centre(self) -> FloatArray:
        centre = np.median(self.priors.sample(4096, np.random.default_rng(0)), axis=0)
        for columns in self._ordered_columns:
            centre[columns] = centre[columns].mean()
        return centre

    @cached_property
    def widest_spread(self) -> float | None:
        """The largest sd/mean that the distance law can have. The prior is cut there."""
        law = self.kinetics.law
        return law.widest_spread() if isinstance(law, DistanceLaw) and law.widest_spread else None

    @cached_property
    def possible_share(self) -> float:
        """The share of the prior that is left by the cut at `widest_spread`."""
        if self.widest_spread is None:
            return 1.0
        return float(self.possible(self._sample_uncut(20_000, np.random.default_rng(0))).mean())

    @cached_property
    def _reported_at(self) -> list[Setting]:
        levels = product(*self.conditions.values())
        return [dict(zip(self.conditions, each, strict=True)) for each in levels]

    def possible(self, particles: FloatArray) -> np.ndarray:
        """Return which particles the prior allows."""
        possible = np.ones(len(particles), dtype=bool)
        if self.widest_spread is not None:
            for p in map(Population(self, particles).at, self._reported_at):
                possible &= (p["sd_nm"] <= self.widest_spread * p["mean_nm"])[:, 0]
        return possible

    def sample_prior(self, n_particles: int, rng: Generator) -> FloatArray:
        particles = self._sample_uncut(n_particles, rng)
        while (again := ~self.possible(particles)).any():
            particles[again] = self._sample_uncut(int(again.sum()), rng)
        return particles

    def _sample_uncut(self, n_particles: int, rng: Generator) -> FloatArray:
        particles = self.priors.sample(n_particles, rng)
        for columns in self._ordered_columns:
            particles[:, columns] = np.sort(particles[:, columns], axis=1)
        return self._stretched(particles, self.widening)

    def log_prior(self, particles: FloatArray) -> FloatArray:
        density = self.priors.log_density(self._stretched(particles, 1 / self.widening))
        density = density - particles.shape[1] * log(self.widening) - log(self.possible_share)
        density[~self.possible(particles)] = -np.inf
        for columns in self._ordered_columns:
            density += lgamma(len(columns) + 1)
            for low, high in pairwise(columns):
                density[~(particles[:, high] > particles[:, low])] = -np.inf
        return density

    def _stretched(self, particles: FloatArray, factor: float) -> FloatArray:
        return particles if factor == 1 else self._centre + factor * (particles - self._centre)

    def parameters(self, particles: FloatArray) -> dict[str, FloatArray]:
        population = Population(self, particles)
        named = {name: column[:, 0] for name, column in population.values.items()}
        derived = [self._derived(population.at(setting)) for setting in self._reported_at]
        for name, first in derived[0].items():
            if all(np.array_equal(each[name], first, equal_nan=True) for each in derived):
                named[name] = first
                continue
            for setting, each in zip(self._reported_at, derived, strict=True):
                levels = [v for k, v in setting.items() if len(self.conditions[k]) > 1]
                named[named_at(name, *levels)] = each[name]
        # The spectra's errors interest a reader least.
        return dict(sorted(named.items(), key=lambda item: is_spectral_error(item[0])))

    def _derived(self, p: Parameters) -> dict[str, FloatArray]:
        own = self.kinetics.law.derived
        derived = {**(own(p) if own else {}), **self.kinetics.derived(p)}
        return {name: np.ravel(values) for name, values in derived.items()}

    def likelihood(self, *datasets: Dataset) -> LogLikelihood:
        return self._in_blocks([self.log_likelihood_of(data) for data in datasets])

    def likelihood_beside(self, variant: Hypothesis, data: Dataset) -> LogLikelihood | None:
        """Return both likelihoods from one simulation, if the variant has the same decays."""
        if not isinstance(variant, type(self)) or variant.noise.samples is not self.noise.samples:
            return None
        names = (each.name for each in fields(self))
        changed = {name for name in names if getattr(self, name) is not getattr(variant, name)}
        if changed <= {"widening"}:
            once = self.likelihood(data)
            return lambda particles: once(particles).repeat(2, axis=0)
        if changed == {"noise"}:
            return self._in_blocks([each.log_likelihood_of(data) for each in (self, variant)])
        return None

    def log_likelihood_of(self, data: Dataset) -> Callable[["Population"], FloatArray]:
        joint = self.noise.observe(data).joint
        return lambda population: joint.log_likelihood(population.stacked(joint))

    def _in_blocks(self, parts: Sequence[Callable[["Population"], FloatArray]]) -> LogLikelihood:
        def log_likelihood(particles: FloatArray) -> FloatArray:
            found = np.empty((len(parts), len(particles)))
            for start in range(0, len(particles), _BLOCK):
                population = Population(self, particles[start : start + _BLOCK])
                found[:, start : start + _BLOCK] = [part(population) for part in parts]
            return found

        return log_likelihood

    def summaries(self, data: Dataset) -> Callable[[FloatArray], FloatArray]:
        joint = self.noise.observe(data).joint
        return lambda x: joint.summaries(Population(self, x).stacked(joint))

    def fit_p_value(self, particles: FloatArray, data: Dataset, rng: Generator) -> float:
        joint = self.noise.observe(data).joint
        if not joint.parts:
            return 1.0
        if self.strain(particles, data).is_excessive:
            return 0.0
        deviance = joint.deviance(Population(self, particles).stacked(joint))
        return float(np.nan_to_num(chdtrc(joint.n_bins, deviance)).mean())

    def needs(self, particles: FloatArray, data: Dataset) -> dict[str, float]:
        """Return how many prior sds the fit takes of each allowance, at most."""
        joint = self.noise.observe(data).joint
        terms = joint.shared_terms(Population(self, particles).stacked(joint))
        terms = np.nan_to_num(terms).mean(axis=0)
        places = {str(each): joint.columns_of(each) for each in Allowance}
        needs = {name: joint.sds_from_prior(terms, at) for name, at in places.items()}
        # Light that none of them can take alone is shared out between them all.
        together = joint.sds_from_prior(terms, np.concatenate([*places.values()]))
        needs[max(needs, key=needs.__getitem__)] = max(together, *needs.values())
        prior = self.sample_prior(4096, np.random.default_rng(0))
        sds = np.abs(particles.mean(axis=0) - prior.mean(axis=0)) / prior.std(axis=0)
        pairs = zip(self.priors.names, sds, strict=True)
        return needs | {name: each for name, each in pairs if name in self.nuisance}

    def strain(self, particles: FloatArray, data: Dataset) -> Strain:
        return Strain(*max(self.needs(particles, data).items(), key=lambda need: need[1]))

    def expectations(self, data: Dataset) -> None:
        """Histograms have no plain residuals, since their terms are integrated out."""

    def objection(self, measurement: Measurement) -> str | None:
        shows_the_law = self.noise.sample(measurement.setting).role not in ("blank", "reference")
        if shows_the_law and (reason := self.scopes.objection(measurement.setting)):
            return reason
        n_bins = self.noise.sample(measurement.setting).response.n_bins
        if measurement.values.size < n_bins:
            return f"the histogram must have the instrument's {n_bins} bins"
        return "counts cannot be negative" if (measurement.values < 0).any() else None

    def fitted(self, particles: FloatArray, data: Dataset) -> list[FittedDecay]:
        """Return the fit to the pooled counts at each sample and pair of wavelengths."""
        population, observed = Population(self, particles), self.noise.observe(data)
        if held_bins := overshifted(observed, population.departures(observed.joint)):
            observed = replace(self.noise, held_shifts_bins=held_bins).observe(data)
        return fitted_decays(observed, population.departures(observed.joint))

    def distance_density(self, particles: FloatArray, distance_nm: FloatArray) -> FloatArray | None:
        """Return each particle's density on an even grid, or None if the model has no distance."""
        law = self.kinetics.law
        if not isinstance(law, DistanceLaw):
            return None
        nodes_nm, shares = components(law, Population(self, particles).at(self._reported_at[0]))
        step_nm = distance_nm[1] - distance_nm[0]
        if law.n_discrete:
            near = np.maximum(1 - np.abs(distance_nm - nodes_nm[:, :, None]) / step_nm, 0)
            return np.einsum("nm,nmr->nr", shares, near) / step_nm
        pairs = zip(nodes_nm, shares / np.gradient(nodes_nm, axis=1), strict=True)
        return np.array([np.interp(distance_nm, nodes, height, 0, 0) for nodes, height in pairs])


class Population:
    """Particles of one hypothesis, whose curves are worked out once for all settings."""

    def __init__(self, hypothesis: PhotonHypothesis, particles: FloatArray) -> None:
        self.hypothesis, self.n = hypothesis, len(particles)
        self.values = {k: v[:, None] for k, v in hypothesis.priors.constrain(particles).items()}
        self._curves: dict[Hashable, FloatArray] = {}
        self._coordinates: dict[Histogram, FloatArray] = {}

    def at(self, setting: Setting) -> Parameters:
        """Return the parameters as a law sees them at a setting."""
        p = self.hypothesis.scopes.at(self.values, setting)
        for name in self.hypothesis.conditions:
            if not isinstance(value := setting[name], str):
                p[name] = np.full((self.n, 1), value)
        return p

    def coordinates(self, setting: Setting) -> FloatArray:
        """Return the decay at a setting, in proportion to its photons; shape (n, n_coordinates)."""
        return self._at_colours([setting])[0]

    def departures(self, joint: Joint) -> list[FloatArray]:
        return list(map(Whitened.departure, joint.parts, self._decays(joint)))

    def stacked(self, joint: Joint) -> FloatArray:
        return joint.stacked(self._decays(joint), self.n)

    def _decays(self, joint: Joint) -> list[FloatArray]:
        alike: dict[Hashable, list[Histogram]] = {}
        for part in joint.parts:
            if (histogram := part.model.histogram) not in self._coordinates:
                alike.setdefault(self._key(histogram.setting), []).append(histogram)
        for histograms in alike.values():
            found = self._at_colours([each.setting for each in histograms])
            self._coordinates.update(zip(histograms, found, strict=True))
        return [self._coordinates[part.model.histogram] for part in joint.parts]

    def _key(self, setting: Setting) -> Hashable:
        """Settings with one key have the same curves, in other proportions."""
        return self.hypothesis.noise.sample(setting), *map(setting.get, self.hypothesis.conditions)

    def _at_colours(self, settings: Sequence[Setting]) -> Sequence[FloatArray] | FloatArray:
        key, p = self._key(settings[0]), self.at(settings[0])
        if key not in self._curves:
            self._curves[key] = self._curves_of(self.hypothesis.noise.sample(settings[0]), p)
        curves = self._curves[key]
        if len(curves) == 1:
            return [curves[0].T] * len(settings)
        weights = self.hypothesis.kinetics.weights(p, settings)
        return kernels().mix(np.ascontiguousarray(weights), curves).mT

    def _curves_of(self, sample: Sample, p: Parameters) -> FloatArray:
        """Return shape (n_curves, n_coordinates, n)."""
        if sample.role == "blank":  # Its light is stray, so any decay stands for it.
            decay = sample.response.free_coordinates.mean(axis=0)
            return np.broadcast_to(decay[:, None], (1, len(decay), self.n))
        if sample.role == "reference":
            sums = [Exponentials(1 / p["reference_tau_ns"], np.ones((1, self.n, 1)))]
        else:
            sums = self.hypothesis.kinetics.curves(p, sample.role)
        curves = [sample.response.table.superpose(each).mT for each in sums]
        return curves[0] if len(curves) == 1 else np.concatenate(curves)
