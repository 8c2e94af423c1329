"""Decays within one period, lined up with their instrument response, each with its window."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from labloop.core.errors import InputError
from labloop.core.measurement import SAMPLE, FloatArray, Measurement, Setting
from labloop.tcspc.facts import PhotonCounter
from labloop.tcspc.fit.options import SHIFT, FitOptions
from labloop.tcspc.fit.prepare.edges import (
    Rise,
    filled,
    find_pulses,
    find_rise,
    live_range,
    stands_out,
)
from labloop.tcspc.fit.prepare.missing_irf import gaussian_pulse, pulse_region, response_from_dye
from labloop.tcspc.fit.prepare.period import inferred_period, is_still_falling, seen_period
from labloop.tcspc.fit.prepare.sources import Reader, Source
from labloop.tcspc.likelihood.histogram import MIN_MERGED_BINS, window_edges
from labloop.tcspc.likelihood.pulse import FWHM_PER_SD
from labloop.tcspc.likelihood.response import Response
from labloop.tcspc.likelihood.terms import Terms
from labloop.tcspc.readers.axes import agreed_period_ns
from labloop.tcspc.readers.curves import SavedDecay
from labloop.tcspc.readers.pulses import outline

MIN_PHOTONS = 100
# A decay passes a tenth of its height about this many pulse widths after its IRF does.
_FOOT_LAG = 0.6
# An IRF of this width or less does not show where its light lies within a bin.
_NARROWEST_BINS = 2


@dataclass(frozen=True, eq=False)
class Record:
    """A decay on its response's axis.

    Attributes
    ----------
    index
        Its place among the records that are fitted together.
    start_ns
        The time of the first bin, on the file's own axis.
    moved_ns
        The part of the shift that was removed by aligning the decay with its IRF, in whole bins.
    live, window
        The bins that are valid, and those that are fitted.
    irf_origin, period_origin
        Where each came from: "measured", "dye" or "fitted"; "stated", "pulses", "inferred" or None.
    fitted_shift_ns
        The rest of the shift, if a fit has found it. The likelihood is then expanded around it.
    """

    index: int
    source: Source
    saved: SavedDecay
    counts: FloatArray
    response: Response
    start_ns: float
    moved_ns: float
    live: slice
    window: slice
    irf_origin: str
    period_origin: str | None
    warnings: tuple[str, ...]
    fitted_shift_ns: float | None = None

    @cached_property
    def edges(self) -> np.ndarray:
        """The merged bins' edges."""
        return window_edges(self.response, self.window, Terms())

    @cached_property
    def fitted_bins(self) -> np.ndarray:
        """Whether each raw bin is fitted."""
        used = np.zeros(len(self.counts), dtype=bool)
        used[self.edges[0] : self.edges[-1]] = True
        used[self.response.unresolved] = False
        return used

    @property
    def shows_pulse(self) -> bool:
        """Whether the fit sees the pulse, without which it has no shift and no scatter."""
        first = self.response.unresolved.start if self.hides_pulse else self.response.pulse.peak
        return self.irf_origin != "fitted" and bool(self.edges[0] <= first)

    @property
    def hides_pulse(self) -> bool:
        """Whether the pulse's shape is not known well enough to fit its bins one by one."""
        return bool(self.response.unresolved.stop)

    @property
    def pulse_width_ns(self) -> float:
        """The IRF's full width at half its height."""
        return FWHM_PER_SD * self.response.pulse.sd_bins * self.saved.bin_width_ns

    @property
    def time_ns(self) -> FloatArray:
        return self.start_ns + np.arange(len(self.counts)) * self.saved.bin_width_ns

    @cached_property
    def measurement(self) -> Measurement:
        """One object for all models, since the likelihood reuses its work by identity."""
        ranges = {"live": self.live, "window": self.window}
        details = {key: (each.start, each.stop) for key, each in ranges.items()}
        # Cutting a record to one period changes the count rate that its live time would give.
        live_s = None if self.period_origin == "pulses" else self.saved.live_s
        setting: Setting = {**self.source.variables, SAMPLE: str(self.index)}
        facts = {"live_s": live_s, "fitted_shift_ns": self.fitted_shift_ns}
        return Measurement(setting, self.counts, details={**details, **facts})


@dataclass(frozen=True, eq=False)
class _Trace:
    """A curve, with its first pulse and its valid range."""

    counts: FloatArray
    rise: Rise
    pulses: FloatArray
    live: slice

    @classmethod
    def of(cls, counts: FloatArray, irf_stop: int = 0) -> "_Trace":
        rise = find_rise(counts)
        pulses = find_pulses(counts, rise)
        first = rise.moved(pulses[0] - rise.half)
        live = live_range(counts, first, rise.peak + round(pulses[-1] - rise.half), irf_stop)
        return cls(counts, first, pulses, live)

    def moved(self, bins: int, size: int) -> "_Trace":
        """Return the curve later by whole bins, on an axis of this size, with empty ends."""
        index = np.arange(size) - bins
        inside = (index >= 0) & (index < len(self.counts))
        live = slice(max(self.live.start + bins, 0), min(self.live.stop + bins, size))
        counts = np.where(inside, self.counts.take(index, mode="clip"), 0)
        return _Trace(counts, self.rise.moved(bins), self.pulses + bins, live)

    def folded(self, period: float, size: int, n_periods: int) -> "_Trace":
        """Return the sum of the first periods."""
        parts = [self.moved(-round(k * period), size) for k in range(n_periods)]
        return replace(parts[0], counts=np.sum([part.counts for part in parts], axis=0))


def prepare(sources: Sequence[Source], reader: Reader, options: FitOptions) -> list[Record]:
    """Return a record for each source. Those with one IRF and one axis share a response."""
    groups: dict[Hashable, list[tuple[int, SavedDecay, SavedDecay | None]]] = {}
    for index, source in enumerate(sources):
        decay, irf = reader.read(source)
        if decay.counts.sum() < MIN_PHOTONS:
            raise too_few_counts(decay)
        axis = decay.bin_width_ns, decay.start_ns, len(decay.counts)
        groups.setdefault((axis, irf and irf.counts.tobytes()), []).append((index, decay, irf))
    records = []
    for group in groups.values():
        indices, decays, irfs = zip(*group, strict=True)
        members = [(index, sources[index]) for index in indices]
        records += _Group(decays, irfs[0], reader, options).records(members)
    return sorted(records, key=lambda record: record.index)


def too_few_counts(decay: SavedDecay) -> InputError:
    return InputError(
        f"{decay.source}: too few counts after the pulse to fit; check the column and the window, "
        f"and record at least {MIN_PHOTONS} photons"
    )


class _Group:
    """Decays that share an axis and an IRF, or the lack of one."""

    def __init__(
        self,
        decays: Sequence[SavedDecay],
        irf: SavedDecay | None,
        reader: Reader,
        options: FitOptions,
    ) -> None:
        self.decays, self.irf, self.reader, self.options = decays, irf, reader, options
        self.width_ns = decays[0].bin_width_ns
        self.traces = [_Trace.of(decay.counts) for decay in decays]
        for decay, trace in zip(decays, self.traces, strict=True):
            if not stands_out(trace.counts, trace.rise, trace.live):
                raise InputError(
                    f"{decay.source}: no decay stands out from the background; check the column, "
                    "or record more photons"
                )
        irf_stop = 0 if options.irf_dye_ns else filled(decays[0].counts).stop
        self.pulse = _Trace.of(irf.counts, irf_stop) if irf else None
        self.warnings = list(irf.warnings if irf else ())
        self._check_irf()
        self.period, self.period_origin = self._period()

    def _check_irf(self) -> None:
        if self.irf is None:
            if self.options.irf_dye_ns:
                raise InputError("--irf-dye-ns: name the dye's decay with --irf FILE")
        elif self.options.irf_dye_ns is None and not outline(self.irf.counts).is_pulse:
            raise InputError(
                f"{self.irf.source}: this IRF looks like a decay, since it falls far more slowly "
                "than it rises. If it is a dye, give its lifetime with --irf-dye-ns; if it is "
                "scattered light, give --irf-dye-ns 0. Or leave out --irf."
            )

    def _period(self) -> tuple[float | None, str | None]:
        """Return the period in bins, and where it came from."""
        curves = [*self.decays, *([self.irf] if self.irf else [])]
        stated_ns = agreed_period_ns(curves, self.options.repetition_mhz)
        stated = stated_ns / self.width_ns if stated_ns else None
        # The decay that has most left at its end shows most of the earlier pulses.
        trace, decay = max(
            zip(self.traces, self.decays, strict=True),
            key=lambda each: (len(each[0].pulses), each[0].counts[each[0].live][-8:].sum()),
        )
        sharper = self.pulse if self.pulse and len(self.pulse.pulses) > 1 else trace
        pulses = sharper.pulses if len(trace.pulses) > 1 else trace.pulses
        period = seen_period(pulses, trace.live, stated, self.width_ns, decay.source)
        if period:
            return period, "pulses" if len(pulses) > 1 else "stated"
        if not is_still_falling(trace.counts, trace.rise, trace.live):
            return None, None
        period = inferred_period(trace.counts, trace.rise, trace.live, decay.source)
        fact = "the fit assumes that no light is left from earlier pulses"
        if period:
            fact = f"the counts before the pulse suggest {1e3 / (period * self.width_ns):.3g} MHz"
        self.warnings.append(
            f"{decay.source}: the decay has not died away, and no repetition rate is given; "
            f"{fact}. Give --repetition-mhz to confirm or correct that."
        )
        return period, "inferred" if period else None

    def _lags(self) -> list[int]:
        """Return how many whole bins each decay lies behind the IRF; 0 if the fit can shift it."""
        if self.pulse is None:
            first = self.traces[0].rise
            lags, width = [t.rise.half - first.half for t in self.traces], first.width
        elif SHIFT in self.options.held:
            return [round(self.options.held[SHIFT] / self.width_ns)] * len(self.traces)
        else:
            width = self.pulse.rise.width
            foot = self.pulse.rise.foot + (0 if self.options.irf_dye_ns else _FOOT_LAG * width)
            # Averaging bins moves the foot forward.
            lags = [t.rise.foot + 0.4 * (t.rise.blur - 1) - foot for t in self.traces]
        doubt, usual = width + max(t.rise.blur for t in self.traces), float(np.median(lags))
        usual = usual if abs(usual) > doubt else 0
        return [round(lag if abs(lag - usual) > doubt else usual) for lag in lags]

    def records(self, members: Sequence[tuple[int, Source]]) -> list[Record]:
        lags = self._lags()
        usual = sorted(lags)[len(lags) // 2]
        leader = self.traces[lags.index(usual)]
        origin, size, n_periods = self._one_period(leader)

        def placed(trace: _Trace, lag: int) -> _Trace:
            trace = trace.moved(usual - lag - origin, len(trace.counts) + abs(origin))
            return trace.folded(self.period or 0, size, n_periods)

        traces = list(map(placed, self.traces, lags))
        flat = None
        if self.options.flat_light is not None:
            file = self.reader.open(self.options.flat_light, "the flat light")
            counts = file.read(like=self.decays[0]).counts
            flat = placed(replace(leader, counts=counts), usual).counts
        pulse = self.pulse and placed(self.pulse, 0)
        response, irf_origin = self._response(traces, pulse, flat)
        records = []
        for member, decay, trace, lag in zip(members, self.decays, traces, lags, strict=True):
            start_ns = decay.start_ns + (origin + lag - usual) * self.width_ns
            record = Record(
                *member,
                decay,
                trace.counts,
                response,
                start_ns,
                lag * self.width_ns if pulse else 0.0,
                trace.live,
                self._window(trace, start_ns),
                irf_origin,
                self.period_origin,
                (*decay.warnings, *self.warnings),
            )
            if len(record.edges) <= MIN_MERGED_BINS or not trace.counts[record.fitted_bins].any():
                raise too_few_counts(decay)
            records.append(record)
        return records

    def _one_period(self, trace: _Trace) -> tuple[int, int, int]:
        """Return the first bin and the size of the axis, and the periods that are summed on it."""
        live = trace.live
        # A record that starts on the rise gains empty bins, into which the pulse can reach.
        origin = min(int(trace.rise.foot - 4 * trace.rise.width), 0)
        stop = max(filled(each.counts).stop for each in self.traces)
        if self.period is None or self.period + 1e-2 >= stop - origin:
            return origin, stop - origin, 1
        size = int(self.period + 1e-2)
        if live.stop - origin > size:
            origin = max(int(trace.rise.foot - size / 10), min(live.start, live.stop - size))
            origin = min(origin, live.stop - size, int(trace.rise.foot - 4 * trace.rise.width))
        return origin, size, max(int((live.stop - origin) / self.period), 1)

    def _response(
        self, traces: Sequence[_Trace], pulse: _Trace | None, flat: FloatArray | None
    ) -> tuple[Response, str]:
        unresolved, source = slice(0, 0), (self.irf or self.decays[0]).source
        if pulse is None:
            total = np.sum([trace.counts for trace in traces], axis=0)
            rise = find_rise(total)
            irf, origin, unresolved = gaussian_pulse(total, rise), "fitted", pulse_region(rise)
        elif dye_ns := self.options.irf_dye_ns:
            known = pulse.rise, pulse.live, dye_ns / self.width_ns, self.period
            irf, origin = response_from_dye(pulse.counts, *known, source), "dye"
        else:
            irf, origin = pulse.counts.copy(), "measured"
            late = max(pulse.live.stop, int(pulse.rise.peak + 10 * pulse.rise.width))
            irf[: pulse.live.start] = irf[late:] = 0
        if pulse and (irf > irf.max() / 2).sum() <= _NARROWEST_BINS:
            regions = [pulse_region(each.rise) for each in (pulse, *traces)]
            unresolved = slice(min(r.start for r in regions), max(r.stop for r in regions))
            self.warnings.append(
                f"{source}: the IRF is at most {_NARROWEST_BINS} bins wide, so the "
                f"{unresolved.stop - unresolved.start} bins around it are fitted as their sum. "
                "Record with narrower bins to see shorter lifetimes."
            )
        period_ns = self.period * self.width_ns if self.period else None
        try:
            return Response(PhotonCounter(self.width_ns, irf, period_ns, flat), unresolved), origin
        except InputError as error:
            raise InputError(f"{source}: {error}") from None

    def _window(self, trace: _Trace, start_ns: float) -> slice:
        if self.options.window is None:
            return trace.live
        first, last = (round((ns - start_ns) / self.width_ns) for ns in self.options.window)
        start, stop = max(first, trace.live.start), min(last + 1, trace.live.stop)
        if stop <= max(start, trace.rise.peak):
            peak_ns, end_ns = start_ns + self.width_ns * np.array(
                [trace.rise.peak, trace.live.stop]
            )
            raise InputError(
                f"--window: it does not overlap the decay, which runs from {peak_ns:.4g} to "
                f"{end_ns:.4g} ns on the file's axis"
            )
        return slice(start, stop)
