"""A SciPy distribution as the formula of a prior, which is what a run stores."""

import math
from inspect import Parameter, Signature
from typing import Any

from labloop.core.errors import InputError
from labloop.models.distributions import SCIPY, distribution


def is_scipy_distribution(value: object) -> bool:
    # By name, since importing scipy.stats takes half a second.
    return any(kind.__module__.startswith("scipy.stats.") for kind in type(value).__mro__)


def formula_of(frozen: Any, place: str) -> str:
    """Use labloop's own family where there is one, since it is faster."""
    from scipy import stats

    name, values = getattr(getattr(frozen, "dist", None), "name", ""), []
    family = distribution(f"{SCIPY}{name}")
    if family and type(frozen.dist) is type(getattr(stats, name)):
        takes = [Parameter(each, Parameter.POSITIONAL_OR_KEYWORD) for each in family.arguments]
        given = Signature(takes).bind_partial(*frozen.args, **frozen.kwds).arguments
        values = [{"loc": 0, "scale": 1, **given}[each] for each in family.arguments]
    elif type(frozen).__name__ in ("Normal", "StandardNormal"):
        name, values = "norm", [frozen.mu, frozen.sigma]
    elif type(frozen).__name__ == "Uniform":
        name, values = "uniform", [frozen.a, frozen.b - frozen.a]
    if not values or any(getattr(each, "ndim", 0) or isinstance(each, list) for each in values):
        raise InputError(
            f"{place}: give one of SciPy's named continuous distributions, with a number for each "
            "of its arguments, as in scipy.stats.norm(0, 1)"
        )
    own, *numbers = _in_own_terms(name, *map(float, values))
    text = ", ".join(repr(each).removesuffix(".0") for each in numbers)
    return f"{own}({text})"


def _in_own_terms(name: str, *values: float) -> tuple[str | float, ...]:
    *shapes, loc, scale = values
    match name, shapes, loc:
        case "norm", [], _:
            return "normal", loc, scale
        case "t", [dof], _:
            return "student_t", dof, loc, scale
        case "uniform", [], _:
            return "uniform", loc, loc + scale
        case "loguniform" | "reciprocal", [low, high], 0:
            return "log_uniform", low * scale, high * scale
        case "lognorm", [sigma], 0 if scale > 0:
            return "log_normal", math.log(scale), sigma
        case "halfnorm", [], 0:
            return "half_normal", scale
        case "expon", [], 0:
            return "exponential", scale
        case "gamma", [shape], 0:
            return "gamma", shape, scale
        case "invgamma", [shape], 0:
            return "inverse_gamma", shape, scale
        case "beta", [a, b], 0 if scale == 1:
            return "beta", a, b
        case "truncnorm", [low, high], _:
            # Formulas hold only finite numbers, and no float can tell 40 sd from infinity.
            low, high = max(low, -40), min(high, 40)
            return "truncated_normal", loc, scale, loc + low * scale, loc + high * scale
    return f"{SCIPY}{name}", *values
