"""What the operator has set by hand, and the requests for further changes."""

from collections.abc import Collection

from labloop.core.measurement import SAMPLE, Setting
from labloop.instruments.protocol import OperatorNeeded
from labloop.tcspc.facts import EMISSION, Passbands

# The operator may set these two as well as the design variables.
SHUTTER, DENSITY = "shutter", "attenuator_od"


class Operator:
    """The person who sets each of `duties` on request. A `simulated` one does so at once.

    Attributes
    ----------
    in_place
        What is known to be set now.
    is_present
        Whether the operator has carried out a request since the last measurement.
    met
        The requests that a simulated operator has carried out since the last measurement.
    """

    def __init__(self, duties: Collection[str], passbands_nm: Passbands, simulated: bool) -> None:
        self.duties, self._passbands_nm, self._simulated = duties, passbands_nm, simulated
        self.in_place: dict[str, float | str] = {}
        self.is_present = False
        self.met: list[str] = []
        self._asked: Setting = {}
        self._met_unknown_request = False

    def measured_at(self, setting: Setting) -> None:
        self.in_place |= setting
        self.is_present, self.met = False, []

    def forget(self, *names: str) -> None:
        self.in_place = {name: v for name, v in self.in_place.items() if name not in names}

    def done(self) -> None:
        self.in_place |= self._asked
        self._met_unknown_request, self._asked, self.is_present = not self._asked, {}, True

    def changes(self, wanted: Setting) -> list[str]:
        return [n for n in self.duties if n in wanted and self.in_place.get(n) != wanted[n]]

    def require(self, wanted: Setting) -> None:
        """Raise `OperatorNeeded`, unless the operator's part of `wanted` is already set."""
        if self._met_unknown_request:
            # The request was for this setting, before a restart. To be safe, the shutter and the
            # attenuator are asked for again.
            self.in_place |= {k: v for k, v in wanted.items() if k not in (SHUTTER, DENSITY)}
            self._met_unknown_request = False
        if not (names := self.changes(wanted)):
            return
        # Whether or not the request is met, these are no longer known.
        self.forget(*names)
        self._asked = {name: wanted[name] for name in names}
        request = " and ".join(self._words(n, wanted[n]) for n in names if n != SHUTTER)
        if SHUTTER in self.duties:
            request = f"close the shutter, {request}, and " * bool(request) + "open the shutter"
        if not self._simulated:
            raise OperatorNeeded(request)
        self.met.append(request)
        self.done()

    def _words(self, name: str, value: float | str) -> str:
        if name == SAMPLE:
            return f"put the sample {value!r} in the holder"
        if name == DENSITY:
            return f"attenuate the source by OD {value:g}"
        if name != EMISSION or not self._passbands_nm:
            return f"set {name} to {value:g}"
        if band_nm := self._passbands_nm.get(float(value)):
            return f"put in the {value:g} nm filter ({band_nm[0]:g} to {band_nm[1]:g} nm)"
        return "take the emission filter out"
