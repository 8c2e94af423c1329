"""What stands between a photon study and its answer, and what would remove it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from labloop.core.hypothesis import Diagnosis, Scores
from labloop.core.measurement import EXPOSURE, Dataset, FloatArray, Setting
from labloop.tcspc.likelihood.hypothesis import PhotonHypothesis, Population
from labloop.tcspc.likelihood.noise import MAIN
from labloop.tcspc.likelihood.terms import Allowance
from labloop.tcspc.nested import nested_finding
from labloop.tcspc.planning.forecast import PhotonForecaster

_PRIOR_DRAWS = 1000
# Where more photons would supply over this share of the precision, they are still worth having.
_PHOTON_SHARE = 0.3
# Enough for every parameter's direction, where the search keeps only the widest.
_ALL_DIMENSIONS = 48
_FEWEST_LEVELS = 3
# Each allowance's control, by role; what to do without it; and what is left to do with it.
_REMEDIES = {
    Allowance.BUFFER: (
        "blank",
        'add a cuvette of buffer under [samples], with role = "blank"',
        "measure the blank at the wavelengths in use",
    ),
    Allowance.DISCREPANCY: (
        "reference",
        'add a single-exponential dye under [samples], with role = "reference"',
        "record a new IRF; without a sample changer, also measure the reference dye for longer",
    ),
    Allowance.DONOR: (
        "donor_only",
        'add the donor alone under [samples], with role = "donor_only"',
        "measure the donor alone at the wavelengths in use",
    ),
}


@dataclass(frozen=True)
class PhotonDiagnosis(Diagnosis):
    """`settings` are those that, between them, show all that the rig can."""

    hypotheses: Sequence[PhotonHypothesis]
    settings: tuple[Iterable[Setting], ...] = ()

    @property
    def nuisance(self) -> frozenset[str]:
        return frozenset().union(*(each.nuisance for each in self.hypotheses))

    @property
    def rig_faults(self) -> str:
        return (
            "the cause may be the instrument and not the sample (a changed IRF, a reflection, "
            "afterpulses, stray light or a wrong repetition rate): record a new IRF, and check "
            "that a single-exponential dye fits"
        )

    def limit(self, data: Dataset, populations: Sequence[FloatArray], scores: Scores) -> str | None:
        if not (causes := self._causes(data, populations, scores)):
            return None
        remedies = (f"{self._cause(name)} ({self._remedy(name)})" for name in causes)
        return f"more photons would not help, because the limit is {', and then '.join(remedies)}"

    def control(
        self, data: Dataset, populations: Sequence[FloatArray], scores: Scores
    ) -> Setting | None:
        """A forecast takes the discrepancy's size as fixed, but a longer reference can lower it."""
        noise = self.hypotheses[0].noise
        if not noise.observe(data).calibrated:
            return None
        if Allowance.DISCREPANCY not in self._causes(data, populations, scores):
            return None
        return next(m.setting for m in data if noise.sample(m.setting).role == "reference")

    def least_sd(
        self, data: Dataset, populations: Sequence[FloatArray], scores: Scores, seconds: float
    ) -> float:
        """Give every setting the whole time, which no plan can beat."""
        if self._is_unexplored(data) or not self.limit(data, populations, scores):
            return 0.0
        hypotheses = [self.hypotheses[index] for index in scores]
        particles = [populations[index] for index in scores]
        forecast = PhotonForecaster(hypotheses, particles, data, _ALL_DIMENSIONS)
        settings = chain(*self.settings, (each.setting for each in data))
        plan = [{**setting, EXPOSURE: seconds} for setting in settings]
        means = np.vstack([each.mean for each in forecast(plan)])
        joint = np.cov(np.column_stack([np.concatenate([*scores.values()]), means]), rowvar=False)
        seen = joint[1:, 1:] + np.eye(len(joint) - 1)
        return float(np.sqrt(joint[0, 0] - joint[0, 1:] @ np.linalg.solve(seen, joint[0, 1:])))

    def _is_unexplored(self, data: Dataset) -> bool:
        """A law is far from linear in its parameters until it is seen along each variable."""
        return any(
            len({each.setting[name] for each in data}) < min(len(levels), _FEWEST_LEVELS)
            for hypothesis in self.hypotheses
            for name, levels in hypothesis.conditions.items()
        )

    def _has_sample(self, data: Dataset) -> bool:
        """Controls alone leave only the prior to speak of."""
        return any(self.hypotheses[0].noise.sample(each.setting).role == MAIN for each in data)

    def _causes(
        self, data: Dataset, populations: Sequence[FloatArray], scores: Scores
    ) -> list[str]:
        """Return the one or two priors that limit the answer; none if shot noise does."""
        photons, costs = self._costs(data, populations, scores)
        if not self._has_sample(data) or photons >= _PHOTON_SHARE * (photons + sum(costs.values())):
            return []
        ranked = sorted(costs, key=lambda name: -costs[name])
        return [name for name in ranked[:2] if costs[name] > costs[ranked[0]] / 3]

    def _costs(
        self, data: Dataset, populations: Sequence[FloatArray], scores: Scores
    ) -> tuple[float, dict[str, float]]:
        """Split the chi-squared that resists a change of the score: shot noise, then each prior.

        A prior's part is also how much the answer would gain if that prior were narrower.
        """
        joint = self.hypotheses[0].noise.observe(data).joint
        score = np.concatenate([*scores.values()])
        if not joint.parts or not 0 < score.std() < np.inf:
            return 0.0, {}
        slope = (score - score.mean()) / (score.std() * len(score))
        each = [Population(self.hypotheses[k], populations[k]).departures(joint) for k in scores]
        change = [slope[None] @ np.nan_to_num(np.vstack(part)) for part in zip(*each, strict=True)]
        shot_noise, terms = joint.resistance(change)
        costs = {
            str(name): float(np.square(terms[joint.columns_of(name)]).sum()) for name in Allowance
        }
        if len(scores) == 1:
            (index,) = scores
            hypothesis = self.hypotheses[index]
            spread = hypothesis.sample_prior(_PRIOR_DRAWS, np.random.default_rng(0)).std(axis=0)
            moves = slope @ populations[index] / spread
            costs |= {k: v**2 for k, v in zip(hypothesis.priors.names, moves, strict=True)}
        return shot_noise, costs

    def _cause(self, name: str) -> str:
        if name in tuple(Allowance):
            return f"the assumed uncertainty from {name}"
        return f"the prior on {name}"

    def _remedy(self, name: str) -> str:
        noise = self.hypotheses[0].noise
        if name == Allowance.POLARISATION:
            if noise.terms.sample and noise.terms.sample.at_magic_angle:
                return "the polariser may be 3 degrees off the magic angle"
            return (
                'detect at the magic angle, and set polarisation = "magic_angle" under [analysis]'
            )
        if name == Allowance.IMPURITY:
            return (
                "no control measures them; if you know the sample is purer, lower analysis.impurity"
            )
        if name not in _REMEDIES:
            return "give a narrower prior, if you know the value"
        role, to_add, to_measure = _REMEDIES[Allowance(name)]
        return to_measure if any(s.role == role for s in noise.samples.values()) else to_add

    def misfit(self, data: Dataset, index: int, particles: FloatArray) -> str | None:
        strain = self.hypotheses[index].strain(particles, data)
        if not strain.is_excessive:
            return None
        text = (
            f"{self.hypotheses[index].name} needs {strain.sds:.1f} sd of {self._cause(strain.name)}"
        )
        return f"{text} ({self._remedy(strain.name)})" if strain.name in _REMEDIES else text

    def finding(
        self, data: Dataset, log_evidences: Sequence[float], log_decisive: float
    ) -> str | None:
        if not self._has_sample(data):
            return None
        leader, *rivals = np.argsort(log_evidences)[::-1]
        caveat = self.hypotheses[leader].kinetics.law.caveat
        if caveat and rivals and log_evidences[leader] - log_evidences[rivals[0]] >= log_decisive:
            return caveat
        return nested_finding(self.hypotheses, log_evidences, data, log_decisive)
