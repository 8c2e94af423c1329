"""Find a law by its name, or in a user's file."""

from collections.abc import Callable, Mapping
from pathlib import Path

from labloop.core.errors import InputError, did_you_mean
from labloop.core.user_code import load_object
from labloop.tcspc.laws.anisotropy import ROTATION_MODELS, rotation
from labloop.tcspc.laws.decays import DECAY_LAWS, MAX_LIFETIMES, species
from labloop.tcspc.laws.distances import DISTANCE_LAWS
from labloop.tcspc.laws.law import DecayLaw, DistanceLaw, Law
from labloop.tcspc.laws.quenching import QUENCHING_MODELS, STERN_VOLMER, quenching

# Laws of what happens to a dye, which may have any number of lifetimes of its own.
_OF_A_DYE = dict.fromkeys(QUENCHING_MODELS, quenching) | dict.fromkeys(ROTATION_MODELS, rotation)


def laws_of_a_run(n_lifetimes: int = 1) -> dict[str, Law]:
    """Return the decay laws that a study may name, beyond those that `fit` has too."""
    return {
        **{name: build(name, n_lifetimes) for name, build in _OF_A_DYE.items()},
        **{f"{n}species": species(n) for n in range(1, MAX_LIFETIMES + 1)},
        "stern_volmer": STERN_VOLMER,
    }


def takes_lifetimes(name: str) -> bool:
    return name.lower() in _OF_A_DYE


def find_law(
    name: str,
    is_pair: bool,
    locate: Callable[[str], Path],
    place: str,
    others: Mapping[str, Law] | None = None,
) -> Law:
    """Return the distance law of a FRET pair, or else a decay law: built in, or "file.py:name"."""
    kind = DistanceLaw if is_pair else DecayLaw
    built_in = DISTANCE_LAWS if is_pair else {**DECAY_LAWS, **(others or {})}
    if ".py" not in name:
        if name.lower() not in built_in:
            raise InputError(f"{place}: unknown model {name!r}; {did_you_mean(name, built_in)}")
        return built_in[name.lower()]
    law = load_object(name, locate, place)
    if not isinstance(law, kind):
        raise InputError(
            f"{place}: {name} is a {type(law).__name__}; make it a {kind.__name__}, "
            "from labloop.tcspc.laws"
        )
    return law
