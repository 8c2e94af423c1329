"""What limits the Bayes factor between a Gaussian and a shell, both of 5.0 +/- 1.2 nm.

The instrument has no faults and no shot noise. Each of 14 histograms, controls included, gets 15
minutes. The table gives the true model's ln Bayes factor; a verdict needs 4.6. Each column leaves
other systematic errors out of the analysis. The quick form has one row and two columns.
"""

from dataclasses import replace

import numpy as np

import labloop
from benchmarks.sample_verdicts import SHAPES_ONLY
from benchmarks.script import is_quick, print_table, trial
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


def leads(orientation, shape, analyses):
    truth, cells = Truth(shape, {"mean_nm": 5.0, "sd_nm": 1.2}), []
    overrides = [*CLEAN, f"fret.orientation={orientation}"]
    hypotheses = labloop.load_study(STUDY, overrides).analysis.hypotheses
    rig, rng = QuietRig(0, truth, overrides, STUDY), np.random.default_rng(0)
    settings = [at(*nm, EXPOSURE_S, name) for name, each in COLOURS_NM.items() for nm in each]
    data, noise = list(map(rig.measure, settings)), hypotheses[0].noise
    # A fresh sampler loses its way in the sharpest likelihood, so each starts from the default's.
    usual = {h: infer(h, data, 300, rng) for h in hypotheses}
    for name in analyses:
        changed = replace(noise, terms=ANALYSES[name](noise.terms))
        found = {
            h.name: reanalyse(posterior, h, replace(h, noise=changed), data, rng)
            for h, posterior in usual.items()
        }
        own, (rival,) = found.pop(truth.hypothesis), found.values()
        cells.append(f"{own.log_evidence - rival.log_evidence:.1f}")
    return cells


def main():
    cases = [(each, shape) for each in ("static", "dynamic") for shape in ("gaussian", "shell")]
    cases, analyses = (cases[-1:], [*ANALYSES][:2]) if is_quick() else (cases, [*ANALYSES])
    with no_noise_gain():
        rows = ([*case, *trial(leads, *case, analyses)] for case in cases)
        print_table(["Dipoles", "True model", *analyses], rows)


if __name__ == "__main__":
    main()
