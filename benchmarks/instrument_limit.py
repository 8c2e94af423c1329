"""How much sooner than alternating or random settings the best mix of ten settings is decisive.

Noise-free histograms go through the full analysis, on the rigs and truths of `instrument_time`.
The mix is tuned to each truth and rig, which no real policy knows. It gets more of the
reference dye for nothing. No policy pays for moves or checks here.
"""

import math
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from scipy.special import logsumexp

import labloop
from benchmarks.fret_verdicts import STUDY, drawn_truths
from benchmarks.instrument_time import OVERRIDES, SEED
from benchmarks.script import is_quick, print_table
from labloop.design import random_setting
from labloop.inference.smc import infer
from labloop.instruments.basic import Unobserved
from labloop.models.workers import Workers
from labloop.photophysics.nuisance import LinearModel
from labloop.photophysics.recalibration import BEST_SHARE

ALTERNATING = {(433, 475, "pair"): 0.5, (433, 530, "pair"): 0.5}
# Each dye's light alone, their mixtures, and a second excitation for the two brightest.
_COLOURS_NM = [(452, 475), (436, 500), (465, 515), (400, 520), (440, 530), (480, 520), (500, 530)]
CANDIDATES = [*ALTERNATING, *((*nm, "pair") for nm in _COLOURS_NM), (433, 475, "donor")]
# Somewhat fewer than the median rehearsed run of that policy takes.
_RANDOM_SETTINGS = 14
_CHANNEL = "excitation_nm", "emission_nm", "sample"
DECISIVE_NATS = math.log(100)
LONGEST_S = 24 * 3600
# Counts from an exposure this long, scaled down, stand for the expected ones.
_ENDLESS_S = 1e6
_UNLIMITED = [
    f"instrument.guards.{key}=1e9" for key in ("max_exposure_s", "max_hours", "recheck_s")
]


def evenly(channels):
    return dict.fromkeys(channels, 1 / len(set(channels)))


class Case:
    """One truth on one rig."""

    def __init__(self, seed, truth):
        study = labloop.load_study(STUDY, [*OVERRIDES, *_UNLIMITED])
        twin = self._twin = study.rig.twin(seed, truth)
        self._endless = {}
        rng, fixed = np.random.default_rng(seed), study.main_sample
        drawn = [random_setting(study.space, rng, fixed=fixed) for _ in range(_RANDOM_SETTINGS)]
        self.random = evenly([tuple(setting[name] for name in _CHANNEL) for setting in drawn])
        for channel in [*CANDIDATES, *self.random]:
            setting = dict(zip(_CHANNEL, channel, strict=True))
            self._endless[channel] = twin.acquire(
                setting | {"exposure_s": _ENDLESS_S}, Unobserved()
            )
        # The dye keeps its noise, since that sizes the discrepancy.
        dye, *others = study.analysis.opening
        self._opening = [twin.acquire(dye, Unobserved())]
        self._opening += self._measured({(433, 475, s["sample"]): s["exposure_s"] for s in others})
        self.opening_s = sum(study.cost(None, setting) for setting in study.analysis.opening)
        hypotheses = study.analysis.hypotheses
        self._true_first = sorted(hypotheses, key=lambda each: each.name != truth.hypothesis)

    def add_dye(self, seconds):
        dye = self._opening[0].setting
        self._opening.append(self._twin.acquire({**dye, "exposure_s": seconds}, Unobserved()))

    def _measured(self, shares, seconds=1.0):
        return [
            replace(
                self._endless[channel],
                values=self._endless[channel].values * share * seconds / _ENDLESS_S,
                details={**self._endless[channel].details, "live_s": share * seconds},
            )
            for channel, share in shares.items()
        ]

    def _infer(self, shares, seconds):
        data, rng = self._opening + self._measured(shares, seconds), np.random.default_rng(0)
        return data, [infer(each, data, 400, rng) for each in self._true_first]

    def seconds_needed(self, shares, seconds):
        """Return the exposure at which a mix is decisive, by Newton steps on a power law."""
        for _ in range(8):
            own, rival = self._infer(shares, seconds)[1]
            lead = max(own.log_evidence - rival.log_evidence, 0.2)
            step = np.clip(math.log(DECISIVE_NATS / lead) / 0.5, -2, 2)
            if seconds == LONGEST_S and step > 0:
                break
            seconds = min(seconds * math.exp(step), LONGEST_S)
            if abs(step) < 0.1:
                break
        return seconds

    def improved(self, shares, seconds):
        """Move exposure towards the settings whose next seconds raise the lead most."""
        data, posteriors = self._infer(shares, seconds)
        slopes = []
        for channel, share in shares.items():
            more = data + self._measured({channel: 0.3 * share}, seconds)
            own, rival = (
                logsumexp(p.log_weights + np.diff(h.likelihood(data, more)(p.particles), axis=0))
                for h, p in zip(self._true_first, posteriors, strict=True)
            )
            slopes.append((own - rival) / share)
        weights = np.array(list(shares.values()))
        weights *= np.clip(np.array(slopes) / abs(weights @ slopes), 0.3, 3)
        kept = {c: w for c, w in zip(shares, weights / weights.sum(), strict=True) if w > 0.01}
        return {channel: weight / sum(kept.values()) for channel, weight in kept.items()}


def limit(job):
    """Return the seconds, opening included, of the two plans and of the best mix."""
    # Counts without noise leave no echo of it to take off.
    with patch.object(LinearModel, "echo", lambda self, block: np.zeros(block.shape[1])):
        case = Case(*job)
        alternating_s = case.seconds_needed(ALTERNATING, 2000)
        plans_s = alternating_s, case.seconds_needed(case.random, min(alternating_s, 8000))
        case.add_dye(min(plans_s) * BEST_SHARE)
        shares, best_s = evenly(CANDIDATES), min(plans_s)
        for _ in range(2):
            for _ in range(4):
                shares = case.improved(shares, best_s)
            best_s = case.seconds_needed(shares, best_s)
    return np.array([*plans_s, min(best_s, *plans_s)]) + case.opening_s


def main():
    truths = drawn_truths(2 if is_quick() else 20, SEED)
    seeds = np.random.SeedSequence(SEED).generate_state(len(truths)).tolist()
    times_s = np.array(list(Workers().map(limit, zip(seeds, truths, strict=True))))
    rows = [
        [truth.hypothesis, *np.round(list(truth.parameters.values()), 2), *each_s.astype(int)]
        for truth, each_s in zip(truths, times_s, strict=True)
    ]
    header = ["Truth", "Mean, nm", "Sd, nm", "Alternating, s", "Random, s", "Best mix, s"]
    print_table(header, sorted(rows, key=lambda row: row[-1]))
    *plans_s, best_s = times_s.T
    print_table(
        ["Best mix against", "Ratio of medians", "Median of ratios"],
        (
            [
                name,
                f"{np.median(plan_s) / np.median(best_s):.2f}",
                f"{np.median(plan_s / best_s):.2f}",
            ]
            for name, plan_s in zip(("Alternating", "Random"), plans_s, strict=True)
        ),
    )


if __name__ == "__main__":
    main()
