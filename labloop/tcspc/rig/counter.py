"""What any spectrometer's `[instrument]` table says of how it counts photons."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, model_validator
from scipy.special import ndtr

from labloop.core.errors import InputError
from labloop.core.sections import Section
from labloop.instruments.devices import TimeAxis
from labloop.instruments.protocol import RigContext
from labloop.tcspc.facts import PhotonCounter
from labloop.tcspc.readers.curves import SavedDecay
from labloop.tcspc.readers.decays import read_decay
from labloop.tcspc.rig.filters import Filters, passbands
from labloop.tcspc.rig.guards import Guards
from labloop.tcspc.rig.timing import Timing

_DEFAULT_BINS = 4096
# From this period on, cards count every photon that finds them ready, unless they have a TAC.
_SLOW_PERIOD_NS = 1e4
# That of a PicoHarp 300, and more than that of later cards with their detectors.
_USUAL_DEAD_TIME_NS = 100.0


class RecordFile(Section):
    file: str
    column: str | int | None = None


class Irf(Section):
    """A file or a Gaussian; or `sample`, a scatterer that the run measures; or both."""

    centre_ns: PositiveFloat | None = None
    sd_ns: PositiveFloat | None = None
    file: str | None = None
    column: str | int | None = None
    sample: Annotated[str, Field(min_length=1)] | None = None
    exposure_s: PositiveFloat = 30.0

    @model_validator(mode="after")
    def _stated_or_measured(self) -> Self:
        stated = [self.centre_ns is not None, self.sd_ns is not None]
        if (self.file or not all(stated)) if any(stated) else not (self.file or self.sample):
            raise ValueError("give either file, or centre_ns and sd_ns, or a sample to measure")
        return self

    def gaussian(self, axis: TimeAxis) -> tuple[float, float] | None:
        """Return the centre and sd in ns. A usual pulse stands in for one yet to be measured."""
        if self.centre_ns and self.sd_ns:
            return self.centre_ns, self.sd_ns
        span_ns = min(axis.n_bins * axis.bin_width_ns, axis.period_ns)
        return None if self.file else (span_ns / 10, span_ns / 500)


# A bare name is a file's.
IrfEntry = Annotated[Irf, BeforeValidator(lambda v: {"file": v} if isinstance(v, str) else v)]


class CounterSection(Section):
    irf: IrfEntry
    repetition_mhz: Annotated[float, Field(ge=1e-4, le=1000)] | None = None
    bins: Annotated[int, Field(ge=32, le=65536)] | None = None
    bin_width_ns: PositiveFloat | None = None
    dead_time_ns: PositiveFloat | None = None
    flat_light: RecordFile | None = None
    emission_filters: Filters = ()
    guards: Guards = Field(default_factory=Guards)
    timing: Timing = Field(default_factory=Timing)


def describe_counter(
    section: CounterSection,
    context: RigContext,
    densities: Sequence[float] = (0.0,),
    one_photon_a_pulse: bool = False,
) -> tuple[TimeAxis, PhotonCounter]:
    place = f"{context.source}: instrument"
    irf = section.irf
    measured: SavedDecay | None = None
    if irf.file:
        path = context.locate(irf.file)
        measured = read_decay(path, column=irf.column, bin_width_ns=section.bin_width_ns, irf=True)
    period_ns = 1000 / section.repetition_mhz if section.repetition_mhz else None
    period_ns = period_ns or (measured.period_ns if measured else None)
    if irf.sample in context.samples:
        raise InputError(f"{place}.irf.sample: remove {irf.sample!r} from [samples], or rename it")
    if irf.sample and not context.samples:
        raise InputError(
            f"{place}.irf.sample: name the cuvette under study too, under [samples], as in "
            'dye = { role = "main" }'
        )
    if period_ns is None:
        raise InputError(f"{place}.repetition_mhz: add the source's repetition rate")
    if measured:
        response = measured.counts
        axis = TimeAxis(len(response), measured.bin_width_ns, period_ns)
        if section.bins not in (None, axis.n_bins):
            raise InputError(f"{place}.bins: {irf.file} has {axis.n_bins} bins; leave bins out")
        if response.argmax() * axis.bin_width_ns >= period_ns:
            raise InputError(
                f"{place}.repetition_mhz: the peak of {irf.file} lies beyond the period of "
                f"{period_ns:g} ns; check the rate and the bin width"
            )
    else:
        n_bins = section.bins or _DEFAULT_BINS
        axis = TimeAxis(n_bins, section.bin_width_ns or period_ns / n_bins, period_ns)
        centre_ns, sd_ns = irf.gaussian(axis) or (0.0, 0.0)
        end_ns = min(n_bins * axis.bin_width_ns, period_ns)
        if not 4 * sd_ns <= centre_ns <= end_ns - 4 * sd_ns:
            raise InputError(
                f"{place}.irf: the IRF must lie within the time axis, 0 to {end_ns:g} ns, "
                "with 4 sd to spare"
            )
        response = np.diff(ndtr((np.arange(n_bins + 1) * axis.bin_width_ns - centre_ns) / sd_ns))
        response /= response.sum()
    flat_light = None
    if flat := section.flat_light:
        path = context.locate(flat.file)
        flat_light = read_decay(path, column=flat.column, bin_width_ns=axis.bin_width_ns).counts
        if len(flat_light) != axis.n_bins:
            raise InputError(
                f"{place}.flat_light: {flat.file} has {len(flat_light)} bins, not {axis.n_bins}"
            )
    is_slow = period_ns >= _SLOW_PERIOD_NS and not one_photon_a_pulse
    dead_time_ns = section.dead_time_ns or (_USUAL_DEAD_TIME_NS if is_slow else period_ns)
    if one_photon_a_pulse and dead_time_ns < period_ns:
        raise InputError(f"{place}.dead_time_ns: this card times one photon a pulse; remove it")
    blind_ns = dead_time_ns if dead_time_ns < period_ns else None
    counter = PhotonCounter(
        axis.bin_width_ns,
        response,
        period_ns,
        flat_light,
        section.guards.rates(period_ns, blind_ns).working_hz,
        tuple(10.0**-density for density in densities),
        blind_ns,
        passbands(section.emission_filters),
    )
    return axis, counter
