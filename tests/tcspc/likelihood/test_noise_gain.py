"""The discrepancy's columns follow the noise, and the gain that this gives them is taken off."""

from dataclasses import replace

import numpy as np
import pytest

from labloop.core.measurement import Measurement
from labloop.tcspc.likelihood.histogram import pool
from labloop.tcspc.likelihood.joint import whiten
from labloop.tcspc.likelihood.nuisance import linearise
from labloop.tcspc.likelihood.response import Response
from labloop.tcspc.likelihood.terms import Terms
from tests.tcspc import plain

RESPONSE, TERMS = Response(plain.counter(n_bins=1024)), Terms(afterpulses=0.0)


def linearised(counts):
    measurement = Measurement({}, counts, details={"live": (10, 1014)})
    return linearise(pool([measurement], RESPONSE, TERMS), TERMS)


@pytest.mark.parametrize("own_errors", [0.0, 0.015])
def test_the_prediction_is_the_mean_gain_from_noise(own_errors):
    expected = 3 + 5e5 * sum(plain.exponential(rate, 50.0, 1024) for rate in (1, 0.25))
    quiet, rng = linearised(expected), np.random.default_rng(0)
    quiet = replace(quiet, own=np.hstack([quiet.own, own_errors * quiet.smooth]))
    covariance = quiet.covariance() + np.outer(quiet.signal, quiet.signal)
    gains = []
    for _ in range(100):
        noisy = linearised(rng.poisson(expected).astype(float))
        noise = noisy.histogram.counts - quiet.histogram.counts
        gains.append(np.linalg.solve(covariance, noise) @ (noisy.smooth - quiet.smooth))
    gain = np.mean(gains, axis=0)
    predicted = whiten(quiet, {"smooth": quiet.smooth}).noise_gains["smooth"]
    assert predicted @ gain / (gain @ gain) == pytest.approx(1, abs=0.15)
