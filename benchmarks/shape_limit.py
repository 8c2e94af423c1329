"""How far the truth can lead between a Gaussian and a shell, as each allowance is taken away.

The rig has no faults and no shot noise. Each of 14 histograms, controls included, gets 15 minutes.
"""

from dataclasses import replace

import numpy as np

import labloop
from benchmarks.sample_verdicts import SHAPES_ONLY
from benchmarks.script import is_quick, print_table
from labloop.inference.smc import infer, reanalyse
from labloop.instruments.protocol import Truth
from tests.paths import CONFIG
from tests.tcspc.quiet_rig import QuietRig, no_noise_gain
from tests.tcspc.test_study import at

STUDY = CONFIG / "fret.toml"
EXPOSURE_S = 900
COLOURS_NM = {
    "dye": [(433, 475)],
    "donor": [(433, 475), (433, 530)],
    "acceptor": [(490, 530)],
    "buffer": [(433, 475), (433, 530), (490, 530), (420, 555)],
    "pair": [(433, 475), (433, 530), (450, 515), (470, 530), (490, 530), (420, 555)],
}
CLEAN = [SHAPES_ONLY, "instrument.simulation.truth=shell"]
CLEAN += ["instrument.simulation.ordinary_faults=false"]
CLEAN += ["instrument.simulation.faults.unpaired_donors=0.08"]
_PERFECT = {"discrepancy": 0.0, "afterpulses": 0.0, "irf_errors": False}
_ONLY_IMPURITY = {"buffer": 0.0, "donor_lifetimes": 0.0, "donor_by_colour": 0.0}
ANALYSES = {
    "Default": lambda terms: terms,
    "No impurities": lambda terms: replace(terms, sample=replace(terms.sample, impurity=0.0)),
    "Impurities, on a perfect rig": lambda terms: replace(
        terms, sample=replace(terms.sample, **_ONLY_IMPURITY), **_PERFECT
    ),
    "A perfect sample and rig": lambda terms: replace(terms, sample=None, **_PERFECT),
}


def leads(orientation, truth):
    overrides = [*CLEAN, f"fret.orientation={orientation}"]
    hypotheses = labloop.load_study(STUDY, overrides).analysis.hypotheses
    rig, rng = QuietRig(0, truth, overrides, STUDY), np.random.default_rng(0)
    settings = [at(*nm, EXPOSURE_S, name) for name, each in COLOURS_NM.items() for nm in each]
    data, noise = list(map(rig.measure, settings)), hypotheses[0].noise
    # A fresh sampler loses its way in the sharpest likelihood, so each starts from the default's.
    usual = {h: infer(h, data, 300, rng) for h in hypotheses}
    for change in ANALYSES.values():
        changed = replace(noise, terms=change(noise.terms))
        found = {
            h.name: reanalyse(posterior, h, replace(h, noise=changed), data, rng)
            for h, posterior in usual.items()
        }
        own, (rival,) = found.pop(truth.hypothesis), found.values()
        yield f"{own.log_evidence - rival.log_evidence:.1f}"


def main():
    truths = [Truth(name, {"mean_nm": 5.0, "sd_nm": 1.2}) for name in ("gaussian", "shell")]
    cases = [(each, truth) for each in ("static", "dynamic") for truth in truths]
    with no_noise_gain():
        rows = (
            [each, t.hypothesis, *leads(each, t)] for each, t in cases[: 1 if is_quick() else 4]
        )
        print_table(["Dipoles", "Truth", *ANALYSES], rows)


if __name__ == "__main__":
    main()
