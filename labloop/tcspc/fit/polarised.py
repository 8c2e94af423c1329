"""An anisotropy fit's G factor, the lifetimes of its total intensity, and its usual mistakes."""

from collections.abc import Mapping
from dataclasses import replace
from math import log

import numpy as np

from labloop.core.errors import InputError
from labloop.tcspc.fit.conventional import fit_conventionally
from labloop.tcspc.fit.doubts.minor_components import MOST_ANISOTROPY
from labloop.tcspc.fit.models import Builder, chosen_models
from labloop.tcspc.fit.options import FitOptions
from labloop.tcspc.fit.prepare.edges import find_rise, live_range
from labloop.tcspc.fit.prepare.sources import Reader, Source
from labloop.tcspc.fit.result import Estimate
from labloop.tcspc.laws.anisotropy import G_FACTOR, POLARISER
from labloop.tcspc.readers.curves import SavedDecay

_MOST_LIFETIMES = 3
# Another lifetime is added for this much raw log evidence. One too many costs little precision,
# and one too few would be mistaken for a rotation.
_WORTH_NATS = 10.0
# The source drifts between two recordings.
_G_DRIFT = 0.005
# What a small error in G does to the anisotropy.
_ANISOTROPY_ERROR = 0.02


def with_polarisers(parallel: Source, options: FitOptions) -> list[Source]:
    """Return the parallel and the perpendicular decay."""
    assert options.perpendicular is not None
    other = parallel.beside(options.perpendicular, "VH", options.perpendicular_column)
    if (other.file, other.column) == (parallel.file, parallel.column):
        raise InputError(
            f"--perpendicular {other.file} is the decay itself; name another file, or choose the "
            "two curves with --column and --perpendicular-column"
        )
    parallel = replace(parallel, file="VV") if isinstance(parallel.curve, np.ndarray) else parallel
    return [replace(each, variables={POLARISER: deg}) for each, deg in ((parallel, 0), (other, 90))]


def measured_g_factor(parallel: Source, reader: Reader, options: FitOptions) -> str | None:
    """Return the prior that HV / HH gives, or None if they were not recorded."""
    if options.hv is None or options.hh is None:
        return None
    hv, hh = (
        reader.read(parallel.beside(curve, name, None))[0]
        for curve, name in ((options.hv, "HV"), (options.hh, "HH"))
    )
    (vertical, first_error), (horizontal, second_error) = _signal(hv), _signal(hh)
    ratio = vertical / horizontal * (hh.live_s / hv.live_s if hv.live_s and hh.live_s else 1)
    error = (first_error**2 + second_error**2 + _G_DRIFT**2) ** 0.5
    return f"log_normal({log(ratio):.8f}, {error:.8f})"


def _signal(decay: SavedDecay) -> tuple[float, float]:
    """Return the photons above the level before the pulse, and their relative error."""
    rise = find_rise(decay.counts)
    live = live_range(decay.counts, rise, rise.peak)
    before = decay.counts[live.start : max(int(rise.foot - 3 * rise.width), live.start)]
    total, n_bins = decay.counts[live].sum(), live.stop - live.start
    signal = total - n_bins * before.sum() / max(before.size, 1)
    variance = total + before.sum() * (n_bins / max(before.size, 1)) ** 2
    if signal**2 < 100 * variance or signal <= 0:
        raise InputError(
            f"{decay.source}: there are too few counts above the background to measure G; record "
            "it for longer, or give --g-factor"
        )
    return float(signal), float(variance**0.5 / signal)


def needed_lifetimes(builder: Builder, g_factor: str | None) -> int:
    """Return how many lifetimes the intensity needs, under the most flexible rotation."""
    best = -float("inf")
    for n in range(1, _MOST_LIFETIMES + 1):
        (model,) = chosen_models(builder.options, "2rot", n, g_factor)
        found = fit_conventionally(builder.linked(model), builder.options.held).log_evidence
        if found < best + _WORTH_NATS:
            return n - 1
        best = found
    return _MOST_LIFETIMES


def anisotropy_cautions(
    model: str, parameters: Mapping[str, Estimate], options: FitOptions
) -> list[str]:
    """Flag a G that rests on the model, and an anisotropy that points to a mistake."""
    flags, start = [], parameters["anisotropy0"]
    if options.g_factor is None and options.hv is None and G_FACTOR not in options.priors:
        flags.append(
            "G was fitted, so all values assume that the anisotropy falls to zero; if rotation is "
            "hindered or slow, give --g-factor, or --hv and --hh"
        )
    margin = max(2 * (start.sd or 0), 3 * start.raw_sd, _ANISOTROPY_ERROR)
    subject = f"{model}: anisotropy0 = {start.mean:.2f} is"
    if start.mean - margin > MOST_ANISOTROPY:
        flags.append(
            f"{subject} over {MOST_ANISOTROPY}, which one-photon excitation cannot give; check "
            "that G is HV / HH, and not its inverse"
        )
    if start.mean + margin < 0:
        flags.append(f"{subject} negative, which is rare; check that VV and VH are not exchanged")
    return flags
