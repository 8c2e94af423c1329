"""What a photon study tells its simulator, beyond what any rig is told."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from labloop.instruments.protocol import RigContext, Truth


@dataclass(frozen=True)
class PhotonContext(RigContext):
    """`assumed` holds the study's values for parameters that a simulated truth leaves out.

    `priors` are those that each hypothesis of a titration states. Their formulas hold in its truth.
    """

    assumed: Mapping[str, float] = field(default_factory=dict)
    at_magic_angle: bool = False
    priors: Mapping[str, Mapping[str, str | float]] = field(default_factory=dict)


class TypedTruth(Truth):
    """A truth from a study file. Unlike a draw from the priors, it may hold no unused name."""
