"""The compiled loops. They are imported at first use, since the compiler takes 100 MB."""

import numba
import numpy as np

from labloop.core.measurement import FloatArray


@numba.njit(cache=True, fastmath={"contract"})
def superpose(positions: FloatArray, photons: FloatArray, coefficients: FloatArray) -> FloatArray:
    """Spread photons over the B-splines around their positions, and sum those rows."""
    (n_curves, n, m), (n_rows, n_columns) = photons.shape, coefficients.shape
    curves = np.zeros((n_curves, n, n_columns))
    amplitudes = np.zeros((n_curves, n_rows))
    for i in range(n):
        first, last = n_rows, 0
        for j in range(m):
            position = positions[i, j]
            if np.isnan(position):
                curves[:, i] = np.nan
                continue
            position = min(max(position, 0.0), n_rows - 3 - 1e-9)
            row = int(position)
            first, last = min(first, row), max(last, row + 4)
            t = position - row
            w0, w3 = (1 - t) * (1 - t) * (1 - t) * (1 / 6), t * t * t * (1 / 6)
            w1 = 2 / 3 - t * t + 3 * w3
            w2 = 1 - w0 - w1 - w3
            for c in range(n_curves):
                # Unsigned indices spare the test for wrap-around, and let the loops vectorise.
                for offset, weight in enumerate((w0, w1, w2, w3)):
                    amplitudes[c, np.uint64(row + offset)] += weight * photons[c, i, j]
        for c in range(n_curves):
            for row in range(first, last):
                amplitude = amplitudes[c, np.uint64(row)]
                if amplitude != 0:
                    amplitudes[c, np.uint64(row)] = 0
                    for k in range(n_columns):
                        curves[c, i, k] += amplitude * coefficients[np.uint64(row), k]
    return curves


@numba.njit(cache=True, error_model="numpy")
def transfer_photons(
    donor_rates: FloatArray,
    amplitudes: FloatArray,
    mean_ns: FloatArray,
    transfer: FloatArray,
    weights: FloatArray,
    unpaired: FloatArray,
    acceptor_rates: FloatArray,
    acceptor_photons: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return rates, and their photons in the donor's curve and in the sensitised acceptor's."""
    (n, n_components), n_nodes = donor_rates.shape, transfer.shape[1]
    n_donor = n_components * (n_nodes + 1)
    rates = np.empty((n, n_donor + acceptor_rates.shape[1]))
    photons = np.zeros((2, n, rates.shape[1]))
    fed = np.zeros(n_donor)
    for i in range(n):
        radiative, column = 1 / mean_ns[i], 0
        for c in range(n_components):
            k_d, paired = donor_rates[i, c], amplitudes[i, c] * (1 - unpaired[i])
            for j in range(n_nodes):
                k_t = transfer[i, j] * radiative
                share = paired * weights[i, j] / (k_d + k_t)
                rates[i, column] = k_d + k_t
                photons[0, i, column], fed[column] = share * radiative, share * k_t
                column += 1
            rates[i, column] = k_d
            photons[0, i, column] = amplitudes[i, c] * unpaired[i] * radiative / k_d
            column += 1
        for a in range(acceptor_rates.shape[1]):
            k_a, total = acceptor_rates[i, a], 0.0
            for column in range(n_donor):
                # Where the rates coincide, a difference over this tiny gap is the exact limit.
                if abs(rates[i, column] - k_a) < 1e-6 * k_a:
                    rates[i, column] = k_a * (1 + 1e-6)
                share = acceptor_photons[i, a] * fed[column] / (rates[i, column] - k_a)
                photons[1, i, column] -= share * k_a
                total += share * rates[i, column]
            rates[i, n_donor + a], photons[1, i, n_donor + a] = k_a, total
    return rates, photons


@numba.njit(cache=True, fastmath={"contract"})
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
