"""False alarms of the guards on a healthy instrument, and how soon they notice bleaching.

For false alarms, each seed takes 200 simulated exposures of 0.1 to 500 s, with the ordinary faults
and five kinds of sample. For bleaching, the sample fades by 1/e in 20,000 s and no setting is
repeated. The loss is read when the run stops as `sample_changed`, with a tolerance of 5 %.
"""

import numpy as np

from benchmarks.script import is_quick, print_table, trials
from labloop.instruments.protocol import SampleChanged
from tests.drivers.rigs import Log, at, make_rig, wander

_N_SETTINGS = 200


def false_alarms(brightness, seed):
    """Return their number, and the highest count rate as a fraction of the pulse rate."""
    rig = make_rig({"brightness": brightness, "ordinary_faults": True}, bins=4096)
    instrument, log = rig.twin(seed), Log()
    for setting in wander(rig, _N_SETTINGS, np.random.default_rng(seed)):
        instrument.acquire(setting, log)
    return len(log.incidents), instrument._stage.safety.peak_rate_hz / 20e6


def loss_when_stopped(brightness, seed):
    """Return the share of intensity lost, in a run that never repeats a setting."""
    # The sample fades by 1/e in 20,000 s of exposure, whichever filter it is measured through.
    trial = make_rig({"brightness": brightness}).twin(seed).acquire(at(emission_nm=470), Log())
    dose_s = 20_000 * trial.details["transmission"]
    rig = make_rig({"brightness": brightness}, {"bleaching_dose_s": dose_s}, bins=4096)
    instrument = rig.twin(seed)
    try:
        for step in range(1000):
            instrument.acquire(at(emission_nm=470 + 0.01 * step, exposure_s=60), Log())
    except SampleChanged:
        return 1 - np.exp(-instrument._history.doses_s["main"] / dose_s)
    return np.nan


def row(brightness, n_seeds):
    cases = [(brightness, seed) for seed in range(n_seeds)]
    alarms, peaks = zip(*trials(false_alarms, cases), strict=True)
    loss = np.median(trials(loss_when_stopped, cases[:3]))
    return brightness, n_seeds * _N_SETTINGS, sum(alarms), f"{max(peaks):.3%}", f"{loss:.1%}"


def main():
    brightnesses, n_seeds = ((1,), 1) if is_quick() else ((0.002, 0.05, 1, 30), 25)
    header = ["Brightness", "Exposures", "False alarms", "Peak rate over the pulse rate"]
    rows = (row(brightness, n_seeds) for brightness in brightnesses)
    print_table([*header, "Bleached when stopped, median"], rows)


if __name__ == "__main__":
    main()
