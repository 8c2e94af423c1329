"""A measurement as a row of the journal: its facts as JSON, and its values compressed.

Format 1 has no field for the status. Instead, the `suspect` text of a void measurement begins with
its status. Any other text that happens to begin with such a word is stored with a space in front.
"""

import json
import zlib

import numpy as np

from labloop.core.measurement import Measurement, Status
from labloop.runtime.journal.reader import plain


def _implied_status(reason: str) -> Status:
    void = (each for each in Status if each.void and reason.lower().startswith(each))
    return next(void, Status.SUSPECT)


def pack(measurement: Measurement) -> tuple[str, bytes]:
    reason, status = measurement.suspect, measurement.status
    if reason and status.void and _implied_status(reason) is not status:
        reason = f"{status}: {reason}"
    elif reason and not status.void and _implied_status(reason.lstrip(" ")).void:
        reason = f" {reason}"
    facts = {name: getattr(measurement, name) for name in ("setting", "seconds", "details")}
    raw = zlib.compress(measurement.values.astype("<f8").tobytes(), level=1)
    return json.dumps(plain({**facts, "suspect": reason})), raw


def unpack(facts: str, raw: bytes, retracted: str | None = None) -> Measurement:
    fields = json.loads(facts)
    reason = fields["suspect"] or ""
    fields["status"] = _implied_status(reason)
    if retracted:
        fields |= {"suspect": retracted, "status": Status.RETRACTED}
    elif _implied_status(reason.lstrip(" ")).void:
        fields["suspect"] = reason.removeprefix(" ")
    return Measurement(values=np.frombuffer(zlib.decompress(raw), "<f8").copy(), **fields)
