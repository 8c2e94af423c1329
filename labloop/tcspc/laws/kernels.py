"""The compiled loops. They are imported at first use, since the compiler takes 100 MB.

Particles run along the last axis, so that the innermost loops are long and vectorise. They avoid
assigning to a slice, which adds 3 s of compiling to the first run after an install.
"""

import numba
import numpy as np

from labloop.core.measurement import FloatArray

# Particles that are spread together, so that their splines stay in the fastest cache.
_RUN = 32

_compiled = numba.njit(cache=True, error_model="numpy", fastmath={"contract"})


@_compiled
def _splines_at(position: float, n_rows: int) -> tuple[int, tuple[float, float, float, float]]:
    """Return the first of the four cubic B-splines around a position, and their values."""
    within = min(position if position > 0 else 0.0, n_rows - 3 - 1e-9)
    row = int(within)
    t = within - row if position == position else np.nan
    w0, w3 = (1 - t) * (1 - t) * (1 - t) * (1 / 6), t * t * t * (1 / 6)
    w1 = 2 / 3 - t * t + 3 * w3
    return row, (w0, w1, 1 - w0 - w1 - w3, w3)


@_compiled
def interpolate(positions: FloatArray, coefficients: FloatArray) -> FloatArray:
    """Return a row of the spline for each position."""
    values = np.empty((len(positions), coefficients.shape[1]))
    for i, position in enumerate(positions):
        row, (w0, w1, w2, w3) = _splines_at(position, len(coefficients))
        a, b, c, d = coefficients[row : row + 4]
        for k in range(len(a)):
            values[i, k] = w0 * a[k] + w1 * b[k] + w2 * c[k] + w3 * d[k]
    return values


@_compiled
def spread(
    log_rates: FloatArray, photons: FloatArray, start: float, step: float, n_rows: int
) -> tuple[int, FloatArray]:
    """Share photons (s, m, n) among the B-splines on a grid of log rates.

    Returns the first spline in use, and the photons (s, n, r) of the r splines from there on.
    """
    n_curves, m, n = photons.shape
    rows = np.empty((m, n), np.uint64)
    first, last = n_rows, 0
    for j in range(m):
        for i in range(n):
            row = _splines_at((log_rates[j, i] - start) * (1 / step), n_rows)[0]
            rows[j, i], first, last = row, min(first, row), max(last, row)
    width = max(last + 4 - first, 0)
    shared = np.zeros((n_curves, n * width))
    weights = np.empty((4, _RUN))
    for begin in range(0, n, _RUN):
        size = min(_RUN, n - begin)
        for j in range(m):
            logs, places = log_rates[j, begin:], rows[j, begin:]
            for i in range(size):
                found = _splines_at((logs[i] - start) * (1 / step), n_rows)[1]
                weights[0, i], weights[1, i], weights[2, i], weights[3, i] = found
                places[i] += np.uint64((begin + i) * width - first)
            for c in range(n_curves):
                curve, lights = shared[c], photons[c, j, begin:]
                for i in range(size):
                    light, place = lights[i], places[i]
                    # Unsigned indices spare the test for wrap-around.
                    for k in range(4):
                        curve[place + np.uint64(k)] += light * weights[k, i]
    return first, shared.reshape(n_curves, n, width)


@_compiled
def transfer_photons(
    donor_rates: FloatArray,
    amplitudes: FloatArray,
    radiative: FloatArray,
    transfer: FloatArray,
    weights: FloatArray,
    unpaired: FloatArray,
    acceptor_rates: FloatArray,
    acceptor_photons: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return rates, and their photons in the donor's curve and in the sensitised acceptor's."""
    (n_components, n), n_nodes = donor_rates.shape, len(transfer)
    n_donor = n_components * (n_nodes + 1)
    rates = np.empty((n_donor + len(acceptor_rates), n))
    photons = np.zeros((2, len(rates), n))
    for a, k_a in enumerate(acceptor_rates):
        for i in range(n):
            rates[n_donor + a, i] = k_a[i]
    fed = np.empty(n)
    for c in range(n_components):
        k_d, last = donor_rates[c], c * (n_nodes + 1) + n_nodes
        for i in range(n):
            rates[last, i] = k_d[i]
            photons[0, last, i] = amplitudes[c, i] * unpaired[i] * radiative[i] / k_d[i]
        for j in range(n_nodes):
            row = last - n_nodes + j
            k, own, rise = rates[row], photons[0, row], photons[1, row]
            for i in range(n):
                k[i] = k_d[i] + transfer[j, i] * radiative[i]
            for i in range(n):
                own[i] = amplitudes[c, i] * (1 - unpaired[i]) * weights[j, i] * radiative[i] / k[i]
                fed[i] = own[i] * transfer[j, i]
            for a, k_a in enumerate(acceptor_rates):
                fall = photons[1, n_donor + a]
                for i in range(n):
                    # Where the rates coincide, a difference over this tiny gap is the exact limit.
                    k[i] = k_a[i] * (1 + 1e-6) if abs(k[i] - k_a[i]) < 1e-6 * k_a[i] else k[i]
                for i in range(n):
                    share = acceptor_photons[a, i] * fed[i] / (k[i] - k_a[i])
                    rise[i] -= share * k_a[i]
                    fall[i] += share * k[i]
    return rates, photons


@_compiled
def mix(weights: FloatArray, curves: FloatArray) -> FloatArray:
    """Return decays (s, k, n), from the weights (s, c, n) of the curves (c, k, n)."""
    n_curves, n_coordinates, n = curves.shape
    decays = np.empty((len(weights), n_coordinates, n))
    for k in range(n_coordinates):
        for s in range(len(weights)):
            decay = decays[s, k]
            for i in range(n):
                decay[i] = weights[s, 0, i] * curves[0, k, i]
            for c in range(1, n_curves):
                for i in range(n):
                    decay[i] += weights[s, c, i] * curves[c, k, i]
    return decays


@_compiled
def depart(decays: FloatArray, readers: FloatArray, anchor: FloatArray, found: FloatArray) -> None:
    """Divide decays (k, n) by the larger of two readings of their scale, and subtract the anchor.

    `found` takes as many of the first coordinates as it has rows.
    """
    n = decays.shape[1]
    first, second = np.zeros(n), np.zeros(n)
    for k in range(len(decays)):
        by_first, by_second = readers[0, k], readers[1, k]
        for i in range(n):
            first[i] += by_first * decays[k, i]
            second[i] += by_second * decays[k, i]
    for i in range(n):
        first[i] = 1 / (second[i] if second[i] > first[i] else first[i])
    for k in range(len(found)):
        centre = anchor[k]
        for i in range(n):
            found[k, i] = decays[k, i] * first[i] - centre


@_compiled
def add_misfit(
    total: FloatArray,
    excess: FloatArray,
    moved: FloatArray,
    at_anchor: FloatArray,
    counts: FloatArray,
    variance: FloatArray,
) -> None:
    """Add a histogram's deviance, all but its logarithms, to `total`, and complete its `excess`.

    The rows of `moved` plus `at_anchor` are its residual, and then its own part of the excess.
    """
    n_residual = len(moved) - len(excess)
    for k in range(n_residual):
        row, offset = moved[k], at_anchor[k]
        for i in range(len(total)):
            total[i] += (row[i] + offset) * (row[i] + offset)
    for k, own in enumerate(excess):
        row, offset = moved[n_residual + k], at_anchor[n_residual + k]
        linear, square = 2 * counts[k], variance[k]
        for i in range(len(total)):
            own[i] = max(own[i] + row[i] + offset, -0.9)
            total[i] += own[i] * (linear - square * own[i])


@_compiled
def convolve(irf: FloatArray, rates_per_bin: FloatArray, period_bins: float) -> FloatArray:
    """Return the decay at each rate, as a column integrated over bins. The period may be inf."""
    curves = np.empty((len(irf), len(rates_per_bin)))
    losses = -np.expm1(-rates_per_bin)
    carried = losses / rates_per_bin  # the share of a bin's excitation that outlasts the bin
    excited = np.zeros(len(losses))
    # A first pulse shows what each one leaves to the next.
    for is_first in (True, False):
        for k, light in enumerate(irf):
            for j, loss in enumerate(losses):
                if not is_first:
                    curves[k, j] = excited[j] * loss + light * (1 - carried[j])
                # The tiny floor keeps denormal numbers out, which would slow every later product.
                excited[j] += light * carried[j] + 1e-100 - excited[j] * loss
        left = np.exp(-np.minimum(rates_per_bin * (period_bins - len(irf)), 200))
        excited *= left / -np.expm1(-rates_per_bin * period_bins)
    return curves
