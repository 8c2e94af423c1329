"""The simulated sample: its model, and its parameters at each setting."""

from collections.abc import Mapping

from labloop.core.errors import InputError, did_you_mean
from labloop.core.user_code import load_object
from labloop.instruments.protocol import RigContext, Truth
from labloop.models.distributions import DISTRIBUTIONS
from labloop.models.formula import Formula, in_dependency_order, parse_formula
from labloop.models.scopes import named_at, names_in
from labloop.tcspc.facts import EMISSION, POLARISER, TEMPERATURE
from labloop.tcspc.rig.context import PhotonContext
from labloop_simulators import kinetics
from labloop_simulators.section import SimulationSection

Values = tuple[tuple[str, float], ...]
AT = "_at_"
# Without these a truth does not depend on the temperature, so all temperatures share one decay.
_THERMAL = "activation_kj_per_mol"


def model_of(truth: Truth, section: SimulationSection, context: RigContext) -> kinetics.Model:
    """Return a built-in model's name, or a lab's own law."""
    place, families = f"{context.source}: instrument.simulation", context.families
    if truth.hypothesis is not None and truth.hypothesis not in families:
        advice = did_you_mean(truth.hypothesis, families)
        raise InputError(f"{place}.truth: no hypothesis is named {truth.hypothesis!r}; {advice}")
    model = families[truth.hypothesis] if truth.hypothesis else str(section.model)
    if ".py" in model:
        law = load_object(model, context.locate, f"{place}.model")
        if not isinstance(law, kinetics.OwnLaw):
            raise InputError(f"{place}.model: {model} must be a DecayLaw or a DistanceLaw")
        return law
    known = kinetics.DISTANCE_MODELS + kinetics.DECAY_MODELS
    if model.lower() not in known:
        raise InputError(f"{place}.model: unknown model {model!r}; {did_you_mean(model, known)}")
    return model.lower()


def formulas_of(truth: Truth, context: PhotonContext) -> dict[str, Formula]:
    """Return those priors of the true hypothesis that are numbers or formulas."""
    priors = context.priors.get(str(truth.hypothesis), {})
    place = f"{context.source}: hypotheses.{truth.hypothesis}.priors"
    formulas = {
        name: parse_formula(text, {*names_in(text)} - {"pi"}, f"{place}.{name}")
        for name, text in priors.items()
        if DISTRIBUTIONS.keys().isdisjoint(names_in(text))
    }
    return {name: formulas[name] for name in in_dependency_order(formulas, place)}


def values_at(
    stated: Mapping[str, float], setting: Mapping[str, float | str], model: kinetics.Model
) -> dict[str, float]:
    """Return the values that hold at a setting, with the design variables that they need.

    `tau1_ns_at_30` holds where a variable is 30. Elsewhere `tau1_ns` does, or else the first.
    """
    here = {named_at("", level).removeprefix(AT) for level in setting.values()}
    values: dict[str, float] = {}
    for key, value in sorted(stated.items(), key=lambda item: AT in item[0]):
        name, *levels = key.split(AT)
        if name not in values or here.issuperset(levels):
            values[name] = value
    needed = [] if isinstance(model, str) else list(model.variables)
    for name in [*needed, *[TEMPERATURE] * (_THERMAL in values)]:
        values[name] = float(setting.get(name, values.get(name, kinetics.ROOM_C)))
    optional = [POLARISER, *[EMISSION] * (model in kinetics.SPECIES_MODELS)]
    return values | {name: float(setting[name]) for name in optional if name in setting}
