from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtr

from labloop.core.errors import InputError
from labloop.tcspc.readers.axes import agreed_period_ns, on_axis_of, on_one_axis
from labloop.tcspc.readers.curves import SavedDecay
from tests.tables.samples import columns, decay_counts, write
from tests.tcspc.readers.pairs import read_pair

COUNTS = decay_counts().astype(float)
DECAY = SavedDecay(COUNTS, 0.024, source="decay")


def pulse(width_ns=0.024, n_bins=512, start_ns=0.0):
    """Return the exact counts of a Gaussian at 4 ns, on a baseline of 100 counts per ns."""
    edges_ns = start_ns + width_ns * np.arange(n_bins + 1)
    counts = 1e6 * np.diff(ndtr((edges_ns - 4) / 0.1)) + 100 * width_ns
    return SavedDecay(counts, width_ns, start_ns, source="irf")


@pytest.mark.parametrize("seed", range(30))
def test_an_irf_becomes_what_the_decays_own_bins_would_have_recorded(seed):
    rng = np.random.default_rng(seed)
    width_ns = 0.024 / rng.choice([1, 2, 3, 4, 8])
    start_ns = width_ns * rng.choice([0, -1, 1]) * rng.integers(2, 80)
    irf = pulse(width_ns, int(rng.uniform(7, 20) / width_ns), start_ns)
    decay, moved = on_one_axis(DECAY, irf)
    assert np.array_equal(decay.counts, COUNTS)
    assert (moved.bin_width_ns, moved.start_ns) == (0.024, 0)
    assert moved.counts == pytest.approx(pulse().counts, abs=0.5)


@pytest.mark.parametrize(("start_ns", "skipped"), [(0, 0), (0.048, 2), (-0.072, 1)])
def test_a_decay_is_summed_into_an_irfs_wider_bins(start_ns, skipped):
    decay, irf = on_one_axis(DECAY, pulse(0.096, 140, start_ns))
    n_bins = (512 - skipped) // 4
    assert decay.counts[0] == COUNTS[skipped : skipped + 4].sum()
    assert decay.counts.sum() == COUNTS[skipped : skipped + 4 * n_bins].sum()
    assert irf.counts == pytest.approx(pulse(0.096, n_bins, skipped * 0.024).counts, abs=0.5)
    assert "every 4 bins were summed" in decay.warnings[0]


@pytest.mark.parametrize(
    ("decay", "irf", "reason"),
    [
        (DECAY, pulse(0.016), "cannot be summed"),
        (DECAY, pulse(0.036), "cannot be summed"),
        (DECAY, pulse(0.96, 16), "fewer than 16"),
        (DECAY, pulse(n_bins=170), "ends before its pulse is over"),
        (replace(DECAY, start_ns=4.0), pulse(), "outside the decay"),
        (replace(DECAY, start_ns=-10.0), pulse(), "outside the decay"),
    ],
)
def test_axes_that_cannot_be_matched_are_refused(decay, irf, reason):
    with pytest.raises(InputError, match=f"decay and irf cannot share a time axis.*{reason}"):
        on_one_axis(decay, irf)


def test_flat_light_is_never_continued():
    flat = SavedDecay(np.full(1030, 7.0), 0.012)
    assert np.array_equal(on_axis_of(flat, DECAY).counts, np.full(512, 14))
    with pytest.raises(InputError, match="does not cover 12 "):
        on_axis_of(replace(flat, counts=flat.counts[:1000]), DECAY)


def test_any_file_lends_its_period_and_none_may_contradict_it():
    irf = replace(pulse(), period_ns=12.5)
    assert on_one_axis(DECAY, irf)[0].period_ns == 12.5
    assert agreed_period_ns([DECAY]) is None
    assert agreed_period_ns([DECAY, irf], 80.4) == 1e3 / 80.4
    with pytest.raises(InputError, match="--repetition-mhz .* 40 MHz, but irf .* 80 MHz"):
        agreed_period_ns([DECAY, irf], 40)
    with pytest.raises(InputError, match="decay .* 20 MHz, but irf .* 80 MHz"):
        on_one_axis(replace(DECAY, period_ns=50), irf)


@pytest.mark.parametrize("stated", [None, 0.024])
@pytest.mark.parametrize("unit_ns", [1, 1e-3, 1e9])
def test_an_irfs_unlabelled_times_keep_their_own_step(tmp_path, unit_ns, stated):
    path = write(tmp_path, "t/ns\tcounts\n" + columns(np.arange(512) * 0.024, COUNTS))
    fine = columns(np.arange(2048) * 0.006 / unit_ns, pulse(0.006, 2048).counts)
    _, irf = read_pair(path, write(tmp_path, fine, "irf.txt"), bin_width_ns=stated)
    assert irf.counts == pytest.approx(pulse().counts)


def test_a_width_is_not_lent_to_a_file_that_may_be_binned_otherwise(tmp_path):
    fine = "t/ns\tirf\n" + columns(np.arange(2048) * 0.006, pulse(0.006, 2048).counts)
    paths = write(tmp_path, columns(COUNTS)), write(tmp_path, fine, "irf.txt")
    with pytest.raises(InputError, match="same width, or cover the same time"):
        read_pair(*paths)
    _, irf = read_pair(*paths, bin_width_ns=0.024)
    assert irf.counts == pytest.approx(pulse().counts)


def test_a_stated_width_may_not_contradict_the_irf_of_a_bare_decay(tmp_path):
    irf = write(tmp_path, "t/ns\tirf\n" + columns(np.arange(512) * 0.024, pulse().counts), "i.txt")
    with pytest.raises(InputError, match="0.024 ns wide, not 0.048"):
        read_pair(write(tmp_path, columns(COUNTS)), irf, bin_width_ns=0.048)
