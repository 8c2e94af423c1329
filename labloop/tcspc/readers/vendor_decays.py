"""Decays in binary files: Becker & Hickl .sdt, and PicoQuant .phu, .ptu, .phd and .thd."""

import logging
import math
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from labloop.core.errors import InputError
from labloop.core.stored import strict
from labloop.tables.reader import FilePath, check_size
from labloop.tcspc.readers.curves import MIN_BINS, Conditions, Contents, RawCurve

MAX_BINARY_BYTES = 2**31
NamedCurves = Iterator[tuple[str, RawCurve]]

# These libraries log harmless oddities of real files, which would otherwise reach the console.
for _library in ("ptufile", "sdtfile"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)


def open_binary(path: FilePath) -> Contents:
    check_size(path, MAX_BINARY_BYTES)
    suffix = Path(path).suffix.lower()
    try:
        curves = dict(enumerate(BINARY_READERS[suffix](Path(path)), 1))
    except InputError:
        raise
    except Exception as error:  # The libraries raise whatever a damaged header leads them to.
        raise InputError(
            f"{path}: this is not a readable {suffix} file ({error}). Save it again, or export "
            "the decay as text."
        ) from error
    names = {n: name for n, (name, curve) in curves.items() if curve.counts.any()}
    return Contents(names, lambda number: curves[number][1])


def picoquant_curve(
    counts: ArrayLike, *, width_ns: float, sync_hz: float = 0, live_s: float = 0
) -> RawCurve:
    """Return a PicoQuant counter's memory, without the empty bins far beyond the period."""
    counts = np.asarray(counts, float)
    period_ns = 1e9 / sync_hz if sync_hz > 0 else None
    period_bins = 1.01 * period_ns / width_ns if period_ns and width_ns > 0 else 0
    # A power of two gives two records the same length even if their rates differ a little.
    size = 2 ** math.ceil(math.log2(max(np.trim_zeros(counts, "b").size, period_bins, MIN_BINS)))
    return RawCurve(
        counts[:size],
        step=width_ns if width_ns > 0 else None,
        unit_ns=1.0,
        period_ns=period_ns,
        live_s=live_s if live_s > 0 else None,
    )


def _read_sdt(path: Path) -> NamedCurves:
    from sdtfile import BlockType, SdtFile

    # The library leaves a damaged file open, and divides by a TAC gain of 0.
    with path.open("rb") as stream, np.errstate(all="ignore"), SdtFile(stream) as file:
        for block, (header, data) in enumerate(zip(file.block_headers, file.data, strict=True)):
            kind = BlockType(header.block_type)
            if kind.contents.startswith("IMG") or sum(size > 1 for size in data.shape[:-1]) > 1:
                raise InputError(f"{path}: this is an image. Export the decay of a region as text.")
            if kind.contents not in ("DECAY_BLOCK", "PAGE_BLOCK"):
                continue
            # Some releases of the library fill a block that is cut short with zeros.
            end = int(header.data_offs) + int(header.block_length)
            if not kind.compress and end > path.stat().st_size and strict():
                raise ValueError("it is cut short")
            info = file.block_measure_info(block)
            period_ns = live_s = None
            if "StopInfo" in info.dtype.names:
                stop = info.StopInfo
                slowest, fastest = float(stop.min_sync_rate), float(stop.max_sync_rate)
                # A steady rate is the laser's, whatever the sync divider is set to.
                if slowest > 0.99 * fastest > 0:
                    period_ns = 2e9 / (slowest + fastest)
                live_s = float(stop.stop_time) if stop.stop_time > 0 else None
            # The library's own times turn into bin numbers where these settings are missing.
            range_s, gain = float(info.tac_r), int(info.tac_g)
            step_s = (
                range_s / gain / (int(info.adc_re) or 2**16) if min(range_s, gain) > 0 else None
            )
            rows = data.reshape(-1, data.shape[-1])
            for i, row in enumerate(rows):
                if row.any():
                    curve = RawCurve(
                        row.astype(float),
                        step=step_s,
                        unit_ns=1e9,
                        period_ns=period_ns,
                        live_s=live_s,
                        increment=max(1, int(info.incr)),
                        conditions=Conditions(name=getattr(file.info, "title", "").strip("\x04")),
                    )
                    yield f"block {block + 1}" + (f" curve {i + 1}" if len(rows) > 1 else ""), curve


def _read_phu(path: Path) -> NamedCurves:
    from ptufile import PhuFile

    with PhuFile(path) as file:

        def tag(name: str, index: int) -> float:
            values = file.tags.get(f"HistResDscr_{name}")
            return float(values[index]) if values else 0.0

        for i, counts in enumerate(file.histograms()):
            if counts.size < tag("HistogramBins", i) and strict():
                raise ValueError("it is cut short")
            # Each curve has its own resolution. The file's base resolution leaves out the binning.
            width_ns = 1e9 * (tag("MDescResolution", i) or file.tcspc_resolution)
            sync_hz, live_s = tag("SyncRate", i), tag("MDescStopAfter", i) / 1000
            curve = picoquant_curve(counts, width_ns=width_ns, sync_hz=sync_hz, live_s=live_s)
            yield f"curve {i + 1}", curve


def _read_ptu(path: Path) -> NamedCurves:
    from ptufile import PtuFile

    with PtuFile(path, trimdims="") as file:
        if not file.is_t3:
            raise InputError(
                f"{path}: this file was recorded in T2 mode and has no delay times after the laser "
                "pulse. Record in T3 mode, or export a histogram."
            )
        width_ns, live_s = 1e9 * file.tcspc_resolution, file.acquisition_time
        for i, counts in enumerate(file.decode_histogram(dtime=file.number_bins_max, dtype="u4")):
            curve = picoquant_curve(counts, width_ns=width_ns, sync_hz=file.syncrate, live_s=live_s)
            yield f"channel {i + 1}", curve


# No maintained library reads the next two formats whole. Both are fixed C structures: a main
# header, one header for each board, then one for each curve.
def _read_phd(path: Path) -> NamedCurves:
    data = _versioned(path, "PicoHarp 300", "2.0")
    n_curves, n_boards = struct.unpack_from("<I8xI", data, 328)
    for i in range(n_curves):
        at = 536 + 156 * n_boards + 172 * i
        width_ns, n_bins, live_ms, sync_hz, start = struct.unpack_from("<92xfI4xi4xi20xI", data, at)
        counts = np.frombuffer(data, "<u4", n_bins, start)
        curve = picoquant_curve(counts, width_ns=width_ns, sync_hz=sync_hz, live_s=live_ms / 1000)
        yield f"curve {i + 1}", curve


def _read_thd(path: Path) -> NamedCurves:
    data = _versioned(path, "TimeHarp 200", "6.")
    n_bins, n_curves, n_boards = struct.unpack_from("<II8xI", data, 328)
    for i in range(n_curves):
        at = 540 + 48 * n_boards + (100 + 4 * n_bins) * i
        live_ms, sync_hz, width_ns = struct.unpack_from("<64xi4xi12xf", data, at)
        counts = np.frombuffer(data, "<u4", n_bins, at + 100)
        curve = picoquant_curve(counts, width_ns=width_ns, sync_hz=sync_hz, live_s=live_ms / 1000)
        yield f"curve {i + 1}", curve


def _versioned(path: Path, device: str, version: str) -> bytes:
    data = path.read_bytes()
    if not (data.startswith(device.encode()) and data.startswith(version.encode(), 16)):
        raise ValueError(f"it is not in format {version.rstrip('.')} of the {device}")
    return data


BINARY_READERS: dict[str, Callable[[Path], NamedCurves]] = {
    ".sdt": _read_sdt,
    ".phu": _read_phu,
    ".ptu": _read_ptu,
    ".phd": _read_phd,
    ".thd": _read_thd,
}
