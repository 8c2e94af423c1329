"""What the residuals of a poor fit suggest. Each cause is tried, and the best one is named."""

import numpy as np
from scipy.optimize import nnls

from labloop.core.measurement import FloatArray
from labloop.tcspc.figures.residuals import weighted_residuals
from labloop.tcspc.figures.times import describe_time
from labloop.tcspc.fit.conventional import RecordFit
from labloop.tcspc.fit.prepare.records import Record
from labloop.tcspc.laws.rates import Exponentials

# More lifetimes are the cause if they leave less than the first fraction of the misfit. Another
# cause is named if it explains more than the second fraction of what they leave.
_LEFT_BY_LIFETIMES, _EXPLAINED = 0.15, 0.5
_RATES, _DELAYS = 120, 300
# Ripple repeats at least this often in the window.
_FEWEST_RIPPLES = 8
_UNEVEN = "uneven bins (give --flat-light)"


def likely_cause(record: Record, fit: RecordFit) -> str:
    pulse, curve = record.response.pulse, fit.curve
    raw = np.nan_to_num(weighted_residuals(curve.counts, curve.expected))
    squares = (raw**2 - 1) * record.fitted_bins
    worst, reach = int(squares.argmax()), int(3 * pulse.sd_bins) + 2
    is_apart = not pulse.onset - reach <= worst <= pulse.peak + 3 * reach
    if is_apart and squares[max(worst - reach, 0) : worst + reach].sum() > squares.sum() / 2:
        time = describe_time(record.time_ns[worst])
        cause = "a reflection or a spike" if raw[worst] > 0 else "dead channels"
        return f"the residuals peak at {time}, which suggests {cause}; try --window"
    merged = float(fit.residuals @ fit.residuals) - len(fit.residuals)
    if _ripple(raw, curve.expected) > _EXPLAINED * squares.sum():
        return f"the residuals ripple, which suggests {_UNEVEN}"
    if merged < squares.sum() / 4:
        return f"the residuals change from bin to bin, which suggests {_UNEVEN} or processed counts"
    free = _FreeFit(record, fit)
    if free.excess < _LEFT_BY_LIFETIMES * merged:
        return (
            "the residuals have slow waves along the decay, which suggests another lifetime or a "
            "distribution of them; try other --models"
        )
    gain, cause = max(free.causes())
    if gain > _EXPLAINED * free.excess:
        return cause
    return "neither a common fault nor a further lifetime explains the residuals; look at the plot"


def _ripple(residuals: FloatArray, expected: FloatArray) -> float:
    """Return the fall in chi-squared from the best sine wave in the bins' widths."""
    weights = np.sqrt(np.nan_to_num(expected))
    powers = np.abs(np.fft.rfft(residuals * weights, 4 * len(weights))) ** 2
    # The light falls within a few lifetimes, so a wave must repeat within those.
    n_bright = weights.sum() ** 2 / (weights @ weights)
    slowest = int(4 * _FEWEST_RIPPLES * len(weights) / n_bright)
    return float(2 * powers[slowest:].max(initial=0) / (weights @ weights))


class _FreeFit:
    """Any sum of exponentials with background, scatter and shift, in units of the noise."""

    def __init__(self, record: Record, fit: RecordFit) -> None:
        self.record, response = record, record.response
        self.shift_bins = (fit.shift_ns - record.moved_ns) / record.saved.bin_width_ns
        self.used = np.isin(record.edges[:-1], fit.starts)
        counts = response.merge(record.counts, record.edges)[self.used]
        self.weights = response.mean_bin_size(record.edges)[self.used] / np.sqrt(counts + 1)
        rates = np.geomspace(response.free_rates_per_ns[0], response.free_rates_per_ns[-1], _RATES)[
            :, None
        ]
        (decays,) = response.table.superpose(Exponentials(rates, np.ones((1, _RATES, 1))))
        self.lights = np.pad(decays, ((0, 1), (0, 1)))
        self.lights[-1, -1] = 1
        flat = self.weights * np.diff(record.edges)[self.used]
        design = np.column_stack([self._rows(0.0) @ self.lights.T, flat])
        target = counts / np.sqrt(counts + 1)
        sizes, _ = nnls(design, target, maxiter=10_000)
        self.light = sizes[:-1] @ self.lights
        slope = self._delayed(np.array([-0.5, 0.5])) @ [-1, 1]
        self.span = np.linalg.qr(np.column_stack([design[:, sizes > 0], slope]))[0]
        self.left = self._unexplained(target)
        self.excess = max(float(self.left @ self.left) - len(counts), 0.0)

    def _rows(self, delays_bins: float | FloatArray) -> FloatArray:
        rows = self.record.response.rows(self.record.edges, self.shift_bins + delays_bins)
        return self.weights[:, None] * rows[..., self.used, :]

    def _delayed(self, delays_bins: FloatArray) -> FloatArray:
        return (self._rows(delays_bins) @ self.light).T

    def _unexplained(self, columns: FloatArray) -> FloatArray:
        return columns - self.span @ (self.span.T @ columns)

    def _gain(self, columns: FloatArray) -> float:
        columns = self._unexplained(columns)
        return float(self.left @ columns @ np.linalg.lstsq(columns, self.left)[0])

    def causes(self) -> list[tuple[float, str]]:
        """Return each cause's fall in chi-squared, and its advice."""
        record, pulse = self.record, self.record.response.pulse
        width, starts = max(pulse.sd_bins, 1.0), record.edges[:-1][self.used]
        each_bin = np.eye(len(starts))
        around = each_bin[:, (starts >= pulse.onset) & (starts < pulse.peak + 8 * width)]
        delays = np.geomspace(8 * width, max(len(record.counts), 9 * width), _DELAYS)
        echoes = self._unexplained(self._delayed(delays))
        pulls = self.left @ echoes / (np.linalg.norm(echoes, axis=0) + 1e-9)
        delay = describe_time(delays[pulls.argmax()] * record.saved.bin_width_ns)
        # An earlier pulse's light, whether it is lacking or too much, starts with the record.
        since = (starts - starts[0])[:, None] / len(record.counts) * np.array([0, 1, 3, 9])
        earlier = (self.weights * np.diff(record.edges)[self.used])[:, None] * np.exp(-since)
        irf = "give an --irf" if record.irf_origin == "fitted" else "record the IRF again"
        return [
            (
                self._gain(around),
                "the largest residuals are around the pulse, which suggests an IRF that does not "
                f"match, or a very short lifetime; {irf}, or fit the tail with --window",
            ),
            (
                max(pulls.max(), 0) ** 2,
                f"the decay repeats {delay} later, which suggests a reflection; remove it, or "
                "record an IRF that has it too",
            ),
            (
                self._gain(earlier),
                "the light before the pulse does not match the tail, which suggests a wrong "
                "repetition rate; check --repetition-mhz",
            ),
        ]
