"""The utilities on offer, their estimators, and what an estimate holds."""

from dataclasses import dataclass, field

from labloop.core.errors import InputError, did_you_mean

# Each utility's estimators, the default first.
_ESTIMATORS_OF = {
    "kl": ("variational", "monte_carlo"),
    "hellinger2": ("variational", "monte_carlo"),
    "mutual_information": ("variational", "monte_carlo"),
    "zero_one": ("monte_carlo", "variational"),
    "parameter_information": ("monte_carlo", "linearised", "fisher"),
    "variance_reduction": ("monte_carlo", "linearised", "fisher"),
}
UTILITIES = tuple(_ESTIMATORS_OF)
ESTIMATORS = ("variational", "monte_carlo", "linearised", "fisher")
TARGETED = ("parameter_information", "variance_reduction")


class Unpredictable(InputError):
    """Nearly every simulation of a hypothesis fails at a setting."""


class Collapsed(InputError):
    """Too few particles carry the Monte Carlo weights for an estimate to mean anything."""


@dataclass(frozen=True)
class Criterion:
    """A utility and how to estimate it. With `gpu`, pairwise weights are computed by CuPy."""

    utility: str = "kl"
    estimator: str | None = None
    gpu: bool = False

    def __post_init__(self) -> None:
        if self.utility not in UTILITIES:
            raise InputError(
                f"unknown utility {self.utility!r}; {did_you_mean(self.utility, UTILITIES)}"
            )
        if self.method not in ESTIMATORS:
            raise InputError(
                f"unknown estimator {self.method!r}; {did_you_mean(self.method, ESTIMATORS)}"
            )
        if self.method not in _ESTIMATORS_OF[self.utility]:
            raise InputError(
                f"the {self.method} estimator cannot give {self.utility}; "
                f"choose from {', '.join(_ESTIMATORS_OF[self.utility])}"
            )

    @property
    def method(self) -> str:
        """The estimator in use."""
        return self.estimator or _ESTIMATORS_OF[self.utility][0]

    @property
    def targeted(self) -> bool:
        return self.utility in TARGETED


@dataclass(frozen=True)
class Estimate:
    """A utility with its standard error.

    Attributes
    ----------
    saturated
        The draws cannot resolve the whole utility, so `value` is only a lower bound.
    pairs
        For pairwise utilities, the divergence of each ordered pair, keyed "m1|m2".
    effective_sample_size
        For Monte Carlo estimates, how many particles carry a typical outcome's weights.
    """

    value: float
    error: float
    saturated: bool = False
    pairs: dict[str, float] = field(default_factory=dict)
    effective_sample_size: float | None = None
