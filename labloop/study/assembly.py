"""Join a study's tables into one validated `Study`."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name

from numpy.random import default_rng

from labloop.core.errors import InputError, did_you_mean
from labloop.core.sections import parse_section
from labloop.core.space import Space
from labloop.design.settings import candidates, random_setting
from labloop.instruments.basic import BasicRig
from labloop.study.criteria import criteria
from labloop.study.data.earlier import read_earlier
from labloop.study.domain import domain_of, domains
from labloop.study.experiment import Draft, Experiment
from labloop.study.options import InferenceOptions, SearchOptions, StopRules, TargetOptions
from labloop.study.plans import parse_plans, parse_truths
from labloop.study.study import Goal, Study, StudyInputs
from labloop.study.targets import build_target
from labloop.study.variables import build_cost, parse_design

MAX_HYPOTHESES = 100

_TABLES = (
    *("name", "design", "hypotheses", "instrument", "stop", "search", "inference"),
    *("target", "measurements", "plans", "truths"),
)


def assemble(
    document: Mapping[str, object], source: str, locate: Callable[[str], Path], inputs: StudyInputs
) -> Study:
    """Validate the tables of the study named `source`. No device is touched."""
    tables, prior = _weighted_hypotheses(document, source)
    domain = domain_of(document)
    _refuse_unknown_tables(document, _TABLES + domain.tables, source)
    variables, rules = parse_design(document.get("design"), source)
    stop = parse_section(StopRules, document.get("stop", {}), source, "stop")
    search = parse_section(SearchOptions, document.get("search", {}), source, "search")
    inference = parse_section(InferenceOptions, document.get("inference", {}), source, "inference")

    draft = Draft(source, locate, document, tables, variables, rules, inference)
    experiment: Experiment = resolve_name(domain.builder)(draft)
    analysis, rig, main_sample = experiment.analysis, experiment.rig, experiment.main_sample
    if experiment.checks is not None and "checks" not in stop.model_fields_set:
        stop = stop.model_copy(update={"checks": experiment.checks})
    variables = experiment.space.variables
    space = Space(variables, (*experiment.space.constraints, *analysis.constraints), rules.once)
    try:
        random_setting(space, default_rng(0))
    except InputError as error:
        raise InputError(f"{source}: design: {error}") from None
    cost = build_cost(rules, variables, rig.seconds, source)
    if rules.cost is not None:
        # A formula that fails somewhere should do so now, and not in the night.
        for setting in candidates(space, 64, default_rng(0)):
            cost(None, setting)
        if isinstance(rig, BasicRig):
            rig.stated_cost = cost
    goal = _goal(document.get("target"), experiment, source)
    deciding, refining = criteria(search, len(prior), goal, f"{source}: search")
    entries = document.get("measurements", [])
    return Study(
        name=str(document.get("name", Path(source).stem)),
        space=space,
        analysis=analysis,
        prior=prior,
        cost=cost,
        stop=stop,
        search=search,
        inference=inference,
        deciding=deciding,
        refining=refining,
        goal=goal,
        earlier=read_earlier(entries, variables, analysis, source, locate, experiment.read_outcome),
        replicates=rules.replicates,
        main_sample=main_sample,
        rig=rig,
        plans=parse_plans(document.get("plans", {}), space, main_sample, source),
        truths=parse_truths(document.get("truths", []), tables, source),
        domain=domain,
        experiment=experiment,
        inputs=inputs,
        objections=(*experiment.objections, *getattr(rig, "objections", ())),
    )


def _refuse_unknown_tables(
    document: Mapping[str, object], known: tuple[str, ...], source: str
) -> None:
    for key in document:
        if key == "alerts":
            raise InputError(
                f"{source}: alerts: a run keeps a copy of its study, so put alert addresses in "
                "the environment variable LABLOOP_ALERTS; remove this table"
            )
        if key not in known:
            raise InputError(f"{source}: unknown table {key!r}; {did_you_mean(key, known)}")


def _weighted_hypotheses(
    document: Mapping[str, object], source: str
) -> tuple[Mapping[str, object], tuple[float, ...]]:
    """Return the hypotheses' tables without `weight`, and their prior probabilities."""
    tables = document.get("hypotheses")
    if not isinstance(tables, dict) or not tables:
        added = tuple(table for domain in domains() for table in domain.tables)
        _refuse_unknown_tables(document, _TABLES + added, source)
        raise InputError(f"{source}: hypotheses: add at least one table [hypotheses.NAME]")
    if len(tables) > MAX_HYPOTHESES:
        raise InputError(f"{source}: hypotheses: at most {MAX_HYPOTHESES}; split the study")
    stripped, weights = {}, []
    for name, table in tables.items():
        stripped[name] = dict(table) if isinstance(table, dict) else table
        weight = stripped[name].pop("weight", 1.0) if isinstance(table, dict) else 1.0
        if not isinstance(weight, int | float) or not 1e-100 <= weight <= 1e100:
            raise InputError(
                f"{source}: hypotheses.{name}.weight: give a positive number (found {weight!r})"
            )
        weights.append(weight)
    return stripped, tuple(weight / math.fsum(weights) for weight in weights)


def _goal(table: object, experiment: Experiment, source: str) -> Goal | None:
    if table is None:
        return None
    options = parse_section(TargetOptions, table, source, "target")
    variables = experiment.space.variables
    quantities = build_target(options, experiment.analysis, experiment.equations, variables, source)
    sd = dict.fromkeys(quantities, options.sd) if isinstance(options.sd, float) else options.sd
    if sd and sd.keys() != quantities.keys():
        raise InputError(f"{source}: target.sd: give one for each of {', '.join(quantities)}")
    return Goal(quantities, sd or {}, options.relative_sd, options.decide_first)
