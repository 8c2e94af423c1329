"""What became of a measurement. This module imports no NumPy, so the console starts quickly."""

from enum import StrEnum


class Status(StrEnum):
    """What became of a measurement. Inference uses only those that are `SOUND` (valid)."""

    SOUND = "sound"
    SUSPECT = "suspect"
    INTERRUPTED = "interrupted"
    RETRACTED = "retracted"
    # A measurement of the instrument itself, such as its IRF, which later measurements need.
    CALIBRATION = "calibration"

    @property
    def void(self) -> bool:
        """Whether decisions and the budget ignore the measurement."""
        return self in (Status.INTERRUPTED, Status.RETRACTED, Status.CALIBRATION)
