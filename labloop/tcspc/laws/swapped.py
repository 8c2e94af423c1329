"""Whether a law returns its weights where its lifetimes or distances belong."""

import numpy as np

from labloop.tcspc.laws.law import DistanceLaw, Law, Parameters


def swapped_advice(law: Law, p: Parameters) -> str | None:
    """Double every time or length. The values must then double, and not the weights."""
    unit = "nm" if isinstance(law, DistanceLaw) else "ns"
    powers = {name: name.endswith(f"_{unit}") - 2 * name.endswith(f"_per_{unit}") for name in p}
    doubled = {name: 2.0 ** powers[name] * values for name, values in p.items()}
    first, second = (
        np.atleast_2d(np.isclose(after, 2 * np.asarray(before), atol=0) & (after != before))
        .all(axis=0)
        .any()
        for before, after in zip(law.components(p), law.components(doubled), strict=True)
    )
    if first or not second:
        return None
    values, weights = ("distances", "shares") if unit == "nm" else ("lifetimes", "amplitudes")
    return f"`components` returns the {weights} first; return ({values}, {weights})"
