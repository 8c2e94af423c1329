"""Cards that count many photons a pulse."""

import numpy as np
import pytest
from scipy.stats import exponnorm

from labloop.core.measurement import Measurement
from labloop.instruments.protocol import RigContext
from labloop.tcspc.likelihood.histogram import pool
from labloop.tcspc.likelihood.nuisance import _piled_up
from labloop.tcspc.likelihood.response import Response
from labloop.tcspc.likelihood.terms import Terms
from labloop.tcspc.rig.anomalies import Fingerprint, compare_shapes, crowded_share
from labloop.tcspc.rig.guards import Guards
from tests.drivers.rigs import CARDS, Log, dry_run, make_rig

CONTEXT = RigContext("study.toml", None, ("exposure_s",), families={"one": "1exp"})


def slow_rig(rate_hz, tau_share=0.1, brightness=1.0, **section):
    period_ns = 1e9 / rate_hz
    return make_rig(
        {
            "truth": "one",
            "parameters": {"tau1_ns": tau_share * period_ns},
            "brightness": brightness,
        },
        {"pile_up": True},
        CONTEXT,
        repetition_mhz=rate_hz / 1e6,
        bins=500,
        irf={"centre_ns": period_ns / 20, "sd_ns": period_ns / 400},
        **section,
    )


@pytest.mark.parametrize("rate_hz", [100, 3000, 1e5])
def test_the_guards_work_in_counts_a_second(rate_hz):
    rig = slow_rig(rate_hz)
    assert (rig.photon_counter.max_rate_hz, rig._setup.trip_hz) == pytest.approx((2e4, 1e5))
    with dry_run(rig) as (instrument, _):
        measurement = instrument.acquire({"exposure_s": 3.0}, Log())
    assert measurement.suspect is None and 2000 < measurement.details["rate_hz"] < 2e4


def test_the_limit_follows_the_card_and_what_is_stated():
    def limit_hz(**section):
        return slow_rig(1e4, **section).photon_counter.max_rate_hz

    assert limit_hz(devices={"histogrammer": CARDS["becker_hickl"]}) == pytest.approx(100)
    assert limit_hz(dead_time_ns=1e5) == pytest.approx(100)
    assert limit_hz(dead_time_ns=20) == pytest.approx(1e5)
    assert limit_hz(guards={"max_rate_hz": 5e4}) == pytest.approx(5e4)
    assert make_rig(guards={"max_rate_hz": 5e4}).photon_counter.max_rate_hz == 5e4


@pytest.mark.parametrize("tau_share", [0.005, 0.02, 0.2])
def test_a_short_decay_is_dimmed_until_its_peak_loses_little(tau_share):
    rig = slow_rig(1e4, tau_share, attenuator_od=[round(0.3 * k, 1) for k in range(12)])
    rate_hz = rig.twin(0).acquire({"exposure_s": 5.0}, Log()).details["rate_hz"]
    assert 0.002 < rate_hz / tau_share * 100e-9 < 0.02


@pytest.mark.parametrize("dead_bins", [0.1, 1, 8])
def test_a_bright_probe_measures_crowding_and_a_dim_one_seldom_overstates_it(dead_bins):
    shape, rng = np.exp(-np.arange(1000) / 80) / 80, np.random.default_rng(0)
    bright = crowded_share(rng.poisson(1e5 * shape), dead_bins)
    assert bright == pytest.approx(dead_bins / 80, rel=0.05)
    dim = [crowded_share(each, dead_bins) for each in rng.poisson(20 * shape, (400, 1000))]
    assert np.quantile(dim, 0.9) < dead_bins / 80


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("photons", [(3e3, 1.2e5), (1.2e4, 4e4), (300, 5e3), (1e6, 1e4)])
def test_another_share_of_background_is_no_change_of_lifetime(seed, photons):
    rng, time = np.random.default_rng(seed), np.arange(1024)

    def look(n, tau, dark):
        decay = np.diff(exponnorm(tau / 2, 40, 2).cdf(np.append(time, 1024)))
        return Fingerprint(rng.poisson(n * decay + dark).astype(float), 0.05, 0, 1, 0, 1)

    first = look(photons[0], 80, 3)
    assert compare_shapes(first, look(photons[1], 80, 1), Guards()) is None
    if min(photons) > 1e3:
        assert compare_shapes(first, look(photons[1], 55, 1), Guards()).kind == "changed"


@pytest.mark.parametrize("dead_time_ns", [20, 300, 4000, 1e4])
def test_the_pile_up_term_matches_photons_that_are_timed_one_by_one(dead_time_ns):
    period_ns, n_pulses, per_pulse = 1e4, 2_000_000, 0.1 if dead_time_ns > 1000 else 0.5
    rng = np.random.default_rng(1)
    n = rng.poisson(per_pulse * n_pulses)
    delays_ns = rng.normal(500, 25, n) + rng.exponential(1000, n)
    times_ns = np.sort(rng.integers(n_pulses, size=n) * period_ns + delays_ns)
    is_lost = np.diff(times_ns, prepend=-np.inf) < dead_time_ns
    if dead_time_ns == period_ns:
        is_lost = np.diff(times_ns // period_ns, prepend=-1) == 0
    arrived, kept = (
        np.histogram(each % period_ns, 500, (0, period_ns))[0]
        for each in (times_ns, times_ns[~is_lost])
    )
    response = Response(slow_rig(1e5, dead_time_ns=dead_time_ns).photon_counter)
    histogram = pool([Measurement({}, kept.astype(float))], response, Terms())
    before = response.merge(arrived, histogram.edges)
    change = histogram.counts - before * histogram.counts.sum() / before.sum()
    column = per_pulse * _piled_up(histogram)
    weighted = column / histogram.variance
    assert weighted @ change / (weighted @ column) == pytest.approx(1, abs=0.1)
