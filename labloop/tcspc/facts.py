"""Plain facts about dyes and photon counters, shared by readers, rigs and the analysis."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from labloop.core.measurement import FloatArray

# The design variables that a spectrometer sets and its analysis reads.
EXCITATION, EMISSION, TEMPERATURE = "excitation_nm", "emission_nm", "temperature_c"
# The angle of the polariser before the detector, from the vertical.
POLARISER = "polariser_deg"
# The scatterer's role, and the detail in which a histogram carries the response measured on it.
IRF = "irf"

# Each emission filter's shortest and longest wavelength, by the `emission_nm` that chooses it.
Passbands = Mapping[float, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Dye:
    """Spectra on one rising wavelength axis, each with a peak of 1 and zero beyond the axis."""

    name: str
    wavelength_nm: FloatArray
    absorption: FloatArray
    emission: FloatArray
    extinction_per_m_cm: float
    quantum_yield: float


@dataclass(frozen=True, eq=False)
class PhotonCounter:
    """What the analysis may know about a TCSPC instrument.

    Attributes
    ----------
    irf
        Shape (n_bins,), on the histograms' axis: counts as measured, floor included, or a
        stated shape that sums to 1.
    period_ns
        Time between pulses, or None where a file does not say.
    flat_light
        Counts of uncorrelated light on the same axis, which record the bins' relative widths.
    max_rate_hz, transmissions
        The rig uses the weakest attenuation that keeps detections at or under this rate.
    dead_time_ns
        How long it is blind after each photon; None if that is until the next pulse.
    passbands_nm
        Empty where a monochromator chooses the emission.
    """

    bin_width_ns: float
    irf: FloatArray
    period_ns: float | None = None
    flat_light: FloatArray | None = None
    max_rate_hz: float = float("inf")
    transmissions: tuple[float, ...] = (1.0,)
    dead_time_ns: float | None = None
    passbands_nm: Passbands = field(default_factory=dict)
