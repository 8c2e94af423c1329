"""The terms for the instrument and the sample, which every hypothesis shares."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True)
class Term:
    """A normal prior. An sd of zero fixes the term at its mean."""

    mean: float = 0.0
    sd: float = 0.0


class Allowance(StrEnum):
    """What a control or a statement can shrink. It leads the key of each of its shared terms."""

    BUFFER = "the buffer's fluorescence"
    IMPURITY = "impurities"
    POLARISATION = "polarisation"
    DONOR = "the donor's own decay"
    DISCREPANCY = "the instrument's errors"


@dataclass(frozen=True)
class SampleTerms:
    """Prior sds for each of a few lifetimes, a factor of 2.5 apart.

    Attributes
    ----------
    buffer, impurity
        Stray photons, as a share of the sample's: in all cuvettes alike, and in each alone.
    donor_lifetimes, donor_by_colour
        The relative amplitude of a donor's unlisted components, and its change with wavelength.
    """

    buffer: float = 0.01
    impurity: float = 0.005
    donor_lifetimes: float = 0.0
    donor_by_colour: float = 0.0
    at_magic_angle: bool = False
    frozen: bool = False

    @property
    def polarisation(self) -> float:
        """The relative amplitude that turning dipoles add to a dye's decay.

        A polariser at angle a multiplies it by 1 + (3 cos² a - 1) r(t), where r starts at 0.4 or
        less. So an error of 1.5° adds 0.03, no polariser 0.2, and a vertical one 0.8. That is
        at one rotation time, where these sds are for each of several.
        """
        return 0.017 if self.at_magic_angle else 0.3

    @property
    def fastest_rotation_ns(self) -> float:
        """A small dye in water turns in 0.1 ns, and a fluorescent protein in about 15."""
        return 5.0 if self.frozen else 0.1


@dataclass(frozen=True)
class Terms:
    """The full analysis. None means that the term's size is taken from the data.

    Attributes
    ----------
    background
        Flat counts, as a share of the histogram.
    shift_ns
        Delay of the decay against the IRF. Colour shifts of 130 ps occur.
    irf_width
        Relative change in the IRF's variance, with smaller changes in its higher moments.
    scatter
        Excitation light, as a share of the signal.
    afterpulses
        False counts within each factor of e in delay, as a share of the real ones.
    pile_up
        Loss of photons that come while the counter is blind, as a multiple of that expected.
    nonlinearity
        The rms error of a raw bin's width, where there is no flat-light record.
    irf_errors
        Whether the IRF's noise, floor and tail, and unknown earlier pulses, are allowed for.
    discrepancy
        The rms of smooth relative errors that no other term describes.
    tail_only
        Use the window from just after the pulse to three quarters of the axis.
    sample
        None where the question is about the recorded curve, and not about what is in the cuvette.
    """

    background: Term | None = None
    shift_ns: Term | None = None
    irf_width: Term = Term(0.0, 0.3)
    scatter: Term | None = None
    pile_up: Term = Term(1.0, 0.5)
    nonlinearity: float = 0.01
    irf_errors: bool = True
    discrepancy: float | None = None
    tail_only: bool = False
    afterpulses: float = 0.003
    sample: SampleTerms | None = None
