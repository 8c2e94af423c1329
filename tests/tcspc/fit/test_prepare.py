"""Records as they are saved: period, ends, shift, and the lack of an IRF."""

import numpy as np
import pytest
from scipy.signal import fftconvolve

import labloop
from tests.tcspc.fit.known import DECAYS, SDT, SERIES
from tests.tcspc.fit.simulated import AXIS, IRF, N_BINS, PERIOD_NS, counts, curve, decay


def single(found, **options):
    return labloop.fit(found, **{**AXIS, "models": "1exp", "quick": True, **options})


def lifetime_ns(result):
    assert result["poor_fit"] is None
    return result.models["1exp"].parameters["tau1_ns"].mean


@pytest.mark.parametrize("seed", range(12))
def test_any_shift_and_spoilt_ends_leave_the_lifetime_alone(seed):
    rng = np.random.default_rng(seed)
    truth_ns, photons = rng.uniform(0.5, 4), 10 ** rng.uniform(5, 7)
    shift_ns, level = rng.uniform(-1, 12), 10 ** rng.uniform(0, 2)
    expected = curve({truth_ns: photons}, shift_ns) + level
    end = rng.integers(850, 1000)
    expected[end - rng.integers(1, 8) : end] += rng.choice([0, 10, 300]) * (level + 5)
    expected[end:] = 0.02
    result = single(counts(expected, seed, 0), irf=IRF)
    assert lifetime_ns(result) == pytest.approx(truth_ns, rel=0.015)
    assert result.models["1exp"].decays[0].shift_ns == pytest.approx(shift_ns, abs=0.08)
    assert 0.9 * end < result.decays[0].window_ns[1] / AXIS["bin_width_ns"] < end


@pytest.mark.parametrize("seed", range(8))
def test_a_sound_record_keeps_its_whole_range(seed):
    rng = np.random.default_rng(seed)
    photons = {10 ** rng.uniform(-0.7, 1.3): 10 ** rng.uniform(4, 8), 0: rng.choice([0, 1e6])}
    result = single(counts(curve(photons), seed, rng.choice([0.3, 30])), irf=IRF, repetition_mhz=20)
    start_ns, end_ns = result.decays[0].window_ns
    assert start_ns < 1
    assert end_ns > 48.5


@pytest.mark.parametrize("photons", [300, 1000, 5000])
@pytest.mark.parametrize("irf", [IRF, None], ids=["irf", "none"])
def test_a_faint_decay_is_not_lined_up_on_its_noise(photons, irf):
    for seed in range(5):
        result = single(counts(curve({3: photons}), seed, 0.05), irf=irf)
        found = result.models["1exp"].parameters["tau1_ns"]
        assert abs(found.mean - 3) < 3.5 * found.raw_sd
        assert found.raw_sd < 4 * 3 / photons**0.5


@pytest.mark.parametrize("found", [counts(np.zeros(N_BINS), 0, 50), 1001 * np.eye(N_BINS)[100]])
def test_a_record_without_a_decay_is_refused(found):
    with pytest.raises(
        labloop.InputError, match="too few counts after the pulse|no decay stands out"
    ):
        single(found, irf=IRF)


@pytest.mark.parametrize(("n_bins", "n_pulses"), [(1200, 2), (2048, 2), (3500, 4)])
@pytest.mark.parametrize("irf", [True, False])
def test_the_pulses_in_a_record_give_its_period(n_bins, n_pulses, irf):
    train = counts(np.resize(curve({15: 1e6}), n_bins))
    response = counts(np.resize(curve({0: 1e6}), n_bins), 1) if irf else None
    result = single(train, irf=response)
    assert result["period_from"] == "pulses"
    assert result["period_ns"] == pytest.approx(PERIOD_NS, rel=0.002)
    assert lifetime_ns(result) == pytest.approx(15, rel=0.015)
    # A divided sync states a multiple of the period.
    divided = single(train, irf=response, repetition_mhz=20 / n_pulses)
    assert divided["period_ns"] == pytest.approx(PERIOD_NS)


@pytest.mark.parametrize("n_bins", [N_BINS, 900, 700])
@pytest.mark.parametrize("truth_ns", [8, 15, 30])
def test_a_missing_rate_is_inferred_or_asked_for(n_bins, truth_ns):
    try:
        result = single(decay({truth_ns: 5e6})[:n_bins], irf=IRF[:n_bins])
    except labloop.InputError as error:
        assert "--repetition-mhz" in str(error)
        assert n_bins < N_BINS
    else:
        assert lifetime_ns(result) == pytest.approx(truth_ns, rel=0.03)
        assert any("--repetition-mhz" in warning for warning in result.warnings)


@pytest.mark.parametrize("height", [5e3, 4e4, 1e5])
def test_a_spike_at_the_start_is_left_out_even_above_the_peak(height):
    found, irf = decay({3: 2e6}, shift_ns=4), counts(curve({0: 1e6}, 4), 9)
    for each in (found, irf):
        each[:10] = 0
        each[11:14] += int(height)
    result = single(found, irf=irf)
    assert lifetime_ns(result) == pytest.approx(3, rel=0.005)
    assert result.decays[0].window_ns[0] > 14 * AXIS["bin_width_ns"]


@pytest.mark.parametrize("seed", range(8))
def test_an_irf_keeps_its_afterpulse(seed):
    rng = np.random.default_rng(seed)
    delay_ns, share, level = (
        rng.uniform(1, 12),
        rng.uniform(0.005, 0.03),
        rng.choice([0, 0.1, 1, 9]),
    )
    irf, found = (curve({t: 1e6}) + curve({t: 1e6 * share}, delay_ns) for t in (0, 1.5))
    result = single(counts(found, seed), irf=counts(irf, seed, level))
    assert result.curves()["irf"].sum() > 0.998 * irf.sum()
    assert lifetime_ns(result) == pytest.approx(1.5, rel=0.005)


def test_scattered_light_does_not_hide_that_a_decay_is_cut_short():
    result = single(decay({12: 6e5, 0: 3e5}), irf=IRF)
    assert result["period_from"] == "inferred"
    assert lifetime_ns(result) == pytest.approx(12, rel=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_an_irf_narrower_than_the_bins_makes_no_second_lifetime(seed):
    rng = np.random.default_rng(seed)
    start_ns, shift_ns = rng.uniform(2, 3), rng.uniform(-0.2, 0.2)
    found = curve({8: 3e6, 0: 1e5}, start_ns + shift_ns).reshape(-1, 4).sum(axis=1)
    irf = counts(curve({0: 1e6}, start_ns).reshape(-1, 4).sum(axis=1), seed, 0.5)
    options = {"bin_width_ns": 4 * AXIS["bin_width_ns"], "repetition_mhz": 20, "irf": irf}
    result = labloop.fit(counts(found, seed), **options, models="1exp,2exp")
    assert lifetime_ns(result) == pytest.approx(8, rel=0.005)
    assert result.leader == "1exp"
    assert any("fitted as their sum" in warning for warning in result.warnings)


def test_a_rate_that_contradicts_a_file_or_its_pulses_is_refused():
    with pytest.raises(labloop.InputError, match="recorded at 80 MHz"):
        labloop.fit(SDT / "no_sync.sdt", irf=SDT / "irf.sdt", repetition_mhz=40)
    with pytest.raises(labloop.InputError, match="pulses are 20 ns apart"):
        labloop.fit(DECAYS / "two_pulses.txt", repetition_mhz=40)
    with pytest.raises(labloop.InputError, match="only one pulse"):
        single(decay({3: 1e6}), irf=IRF, repetition_mhz=80)


def test_a_decay_is_no_irf():
    for irf in ("four_ns.txt", "dye_1.6_ns.txt"):
        with pytest.raises(labloop.InputError, match="looks like a decay.*--irf-dye-ns"):
            labloop.fit(SERIES / "four_ns.txt", irf=SERIES / irf)


@pytest.mark.parametrize("stated_ns", [1.0, 2.0])
def test_a_dye_with_the_wrong_lifetime_is_refused(stated_ns):
    with pytest.raises(labloop.InputError, match="not a single exponential with the lifetime"):
        labloop.fit(SERIES / "four_ns.txt", irf=SERIES / "dye_1.6_ns.txt", irf_dye_ns=stated_ns)


@pytest.mark.parametrize(("dye_ns", "truth_ns"), [(0.3, 4), (4, 0.8)])
def test_a_dye_stands_for_an_irf_with_a_tail(dye_ns, truth_ns):
    tail = np.append(1, 0.03 * np.exp(-np.arange(60) / 6))
    dye, sample = (fftconvolve(curve({each: 3e6}), tail)[:N_BINS] for each in (dye_ns, truth_ns))
    result = single(counts(sample), irf=counts(dye, 1), irf_dye_ns=dye_ns, repetition_mhz=20)
    assert lifetime_ns(result) == pytest.approx(truth_ns, rel=0.01)


@pytest.mark.parametrize("first", [0, 40, 50])
def test_no_irf_is_needed_even_where_the_record_starts_after_the_rise(first):
    result = single(decay({3: 1e6, 0: 5e4})[first:])
    assert result["irf"] == "fitted"
    assert lifetime_ns(result) == pytest.approx(3, rel=0.005)


def test_a_window_leaves_out_what_lies_beyond_it():
    found = decay({3: 1e6, 0.2: 2e5})
    found[600:605] += 300
    assert single(found, irf=IRF)["poor_fit"]
    result = single(found, irf=IRF, window=(5, 25), quick=False)
    assert result["window_ns"] == pytest.approx((5, 25), abs=0.03)
    estimate = result.models["1exp"].parameters["tau1_ns"]
    assert lifetime_ns(result) == pytest.approx(3, rel=0.01)
    assert estimate.low < 3 < estimate.high
    with pytest.raises(labloop.InputError, match="--window: it does not overlap the decay"):
        single(found, irf=IRF, window=(0, 1))
