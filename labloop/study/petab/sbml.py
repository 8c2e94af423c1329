"""An SBML model as rates, rules and starting values."""

import keyword
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import libsbml

from labloop.core.errors import InputError
from labloop.models.formula import Formula, number, symbol
from labloop.models.ode.system import MAX_STATES
from labloop.study.petab.mathematics import ONE, ZERO, MathReader, apply, balance, substituted

_RESERVED = ("time", "condition", "observable", "mean", *keyword.kwlist)


class Names:
    """Makes names that clash with none of the problem's own."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {*taken, *_RESERVED}
        self.respelt = {name: self.fresh(name) for name in _RESERVED}

    def fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


@dataclass
class Model:
    """A species stands for its concentration, or its amount if it has only substance units.

    Attributes
    ----------
    values
        The value at time zero of each state and constant; None where the model gives none.
    rules
        Assignment rules and reactions' rates, which hold at all times.
    volumes
        The compartments in which reactions change a concentration.
    """

    names: Names
    values: dict[str, Formula | None] = field(default_factory=dict)
    rules: dict[str, Formula] = field(default_factory=dict)
    rates: dict[str, Formula] = field(default_factory=dict)
    volumes: set[str] = field(default_factory=set)


def read_model(path: Path, other_names: Iterable[str]) -> Model:
    # Given a path, libSBML misreads letters outside ASCII on Windows.
    document = libsbml.readSBMLFromString(path.read_text("utf-8-sig", errors="replace"))
    for index in range(document.getNumErrors()):
        if (error := document.getError(index)).getSeverity() >= libsbml.LIBSBML_SEV_ERROR:
            reason = " ".join(error.getMessage().split())[:400]
            raise InputError(
                f"{path.name}, line {error.getLine()}: this is not valid SBML: {reason}"
            )
    source = document.getModel()
    if source is None:
        raise InputError(f"{path.name}: it holds no SBML model; check sbml_files")
    if feature := next(_unsupported(document), None):
        raise InputError(f"{path.name}: {feature} is not supported; write the model without it")
    own_names = [each.getId() for each in _elements(source)]
    reader = _Reader(source, path.name, Model(Names([*own_names, *other_names])))
    reader.read()
    if len(reader.model.rates) > MAX_STATES:
        raise InputError(
            f"{path.name}: the model has {len(reader.model.rates)} states, and a study may have at "
            f"most {MAX_STATES}; reduce the model"
        )
    return reader.model


def _references(reaction: libsbml.Reaction) -> Iterator[tuple[str, libsbml.SpeciesReference]]:
    yield from (("-", each) for each in reaction.getListOfReactants())
    yield from (("+", each) for each in reaction.getListOfProducts())


def _elements(source: libsbml.Model) -> Iterator[libsbml.SBase]:
    yield from source.getListOfCompartments()
    yield from source.getListOfSpecies()
    yield from source.getListOfParameters()
    for reaction in source.getListOfReactions():
        yield reaction
        yield from (each for _, each in _references(reaction))


def _unsupported(document: libsbml.SBMLDocument) -> Iterator[str]:
    source = document.getModel()
    if document.getLevel() < 2:
        yield "SBML level 1"
    for index in range(document.getNumPlugins()):
        package = document.getPlugin(index).getPackageName()
        if package not in ("layout", "render", "groups", "l3v2extendedmath"):
            yield f"the SBML package {package}"
    for event in source.getListOfEvents():
        yield f"the event {event.getId()}".strip()
    if any(rule.isAlgebraic() for rule in source.getListOfRules()):
        yield "an algebraic rule"
    for reaction in source.getListOfReactions():
        if reaction.isSetFast() and reaction.getFast():
            yield f"the fast reaction {reaction.getId()}"


@dataclass(frozen=True)
class _Reader:
    source: libsbml.Model
    file: str
    model: Model

    def _math(self, element: libsbml.SBase | None, what: str) -> Formula:
        node = None if element is None else element.getMath()
        return MathReader(self.source, f"{self.file}: {what}").read(node, {})

    def read(self) -> None:
        source, model = self.source, self.model
        for each in source.getListOfCompartments():
            model.values[each.getId()] = number(each.getSize()) if each.isSetSize() else None
        for each in source.getListOfParameters():
            model.values[each.getId()] = number(each.getValue()) if each.isSetValue() else None
        for each in source.getListOfSpecies():
            model.values[each.getId()] = self._initial(each)

        changes: dict[str, list[tuple[str, Formula]]] = {}
        for reaction in source.getListOfReactions():
            model.rules[reaction.getId()] = self._flux(reaction)
            for sign, reference in _references(reaction):
                if source.getSpecies(reference.getSpecies()) is None:
                    raise InputError(
                        f"{self.file}: the reaction {reaction.getId()} has the unknown species "
                        f"{reference.getSpecies()!r}; add it to the model"
                    )
                term = apply("*", self._stoichiometry(reference), symbol(reaction.getId()))
                changes.setdefault(reference.getSpecies(), []).append((sign, term))

        for each in source.getListOfInitialAssignments():
            what = f"the initial assignment to {each.getSymbol()}"
            model.values[each.getSymbol()] = self._math(each, what)
        for each in source.getListOfRules():
            name = each.getVariable()
            if name not in model.values:
                raise InputError(
                    f"{self.file}: a rule sets {name!r}, which is unknown or set twice"
                )
            formula = self._math(each, f"the rule for {name}")
            (model.rates if each.isRate() else model.rules)[name] = formula
            if not each.isRate():
                del model.values[name]
        for each in source.getListOfSpecies():
            if source.getRuleByVariable(each.getId()) is None:
                model.rates[each.getId()] = self._rate(each, changes.get(each.getId(), []))

    def _is_concentration(self, species: libsbml.Species) -> bool:
        compartment = self.source.getCompartment(species.getCompartment())
        is_point = compartment is not None and compartment.getSpatialDimensionsAsDouble() == 0
        return not (species.getHasOnlySubstanceUnits() or is_point)

    def _initial(self, species: libsbml.Species) -> Formula | None:
        volume = symbol(species.getCompartment())
        if species.isSetInitialAmount():
            amount = number(species.getInitialAmount())
            return apply("/", amount, volume) if self._is_concentration(species) else amount
        if species.isSetInitialConcentration():
            level = number(species.getInitialConcentration())
            return level if self._is_concentration(species) else apply("*", level, volume)
        return None

    def _flux(self, reaction: libsbml.Reaction) -> Formula:
        law, local = reaction.getKineticLaw(), {}
        formula = self._math(law, f"the kinetic law of {reaction.getId()}")
        for index in range(law.getNumParameters()):
            each = law.getParameter(index)
            name = self.model.names.fresh(f"{reaction.getId()}_{each.getId()}")
            self.model.values[name] = number(each.getValue()) if each.isSetValue() else None
            local[each.getId()] = symbol(name)
        return substituted(formula, local)

    def _stoichiometry(self, reference: libsbml.SpeciesReference) -> Formula:
        what = f"the stoichiometry of {reference.getSpecies()}"
        if reference.isSetStoichiometryMath():
            return self._math(reference.getStoichiometryMath(), what)
        is_stated = reference.getLevel() < 3 or reference.isSetStoichiometry()
        value = number(reference.getStoichiometry()) if is_stated else None
        if reference.getLevel() >= 3 and reference.isSetId():
            self.model.values[reference.getId()] = value
            return symbol(reference.getId())
        if value is None:
            raise InputError(f"{self.file}: {what} is missing from a reaction; state it")
        return value

    def _rate(self, species: libsbml.Species, changes: list[tuple[str, Formula]]) -> Formula:
        volume = ONE
        if self._is_concentration(species):
            self.model.volumes.add(species.getCompartment())
            volume = symbol(species.getCompartment())
        if not changes or species.getBoundaryCondition() or species.getConstant():
            return ZERO
        total = balance(*([term for sign, term in changes if sign == own] for own in "+-"))
        factor = species.getConversionFactor() or self.source.getConversionFactor()
        return apply("/", apply("*", total, symbol(factor) if factor else ONE), volume)
