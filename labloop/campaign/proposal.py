"""What the decide step hands on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from labloop.core.measurement import Measurement, Setting

# In a measurement's details: the `kind` and `reason` with which a batch proposed its setting.
CHOSEN = "chosen"


@dataclass(frozen=True)
class Proposal:
    """The next setting, or with `setting` None, the end of the run.

    Attributes
    ----------
    kind
        What chose it: "utility", "sweep", "opening", "check", "replicate", "plan" or "stop".
    reason
        A clause that says why this setting, or why the run ends.
    utility, utility_error, saturated
        The setting's value by `utility_name`, where one was estimated. Saturated is a lower bound.
    horizon
        The `kl`, in nats, that the best plan offers over the horizon, where tested.
    surface
        The settings that were scored, each as setting, value, error and seconds.
    """

    kind: str
    reason: str
    setting: Setting | None = None
    stop_reason: str | None = None
    verdict: str | None = None
    utility_name: str | None = None
    utility: float | None = None
    utility_error: float | None = None
    saturated: bool = False
    horizon: float | None = None
    expected_seconds: float = 0.0
    decide_seconds: float = 0.0
    surface: Sequence[Mapping[str, object]] = field(default_factory=list, repr=False)

    @property
    def settings(self) -> list[dict[str, float | str]]:
        """Every setting proposed: one, a whole batch, or none at the end."""
        return [] if self.setting is None else [dict(self.setting)]

    def to_json(self) -> dict[str, object]:
        return {**vars(self), "surface": list(self.surface)}


def chosen_as(measurement: Measurement) -> str | None:
    """Return the kind of proposal that a measurement of a batch answered."""
    return measurement.details[CHOSEN]["kind"] if CHOSEN in measurement.details else None
