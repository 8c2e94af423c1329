"""What a domain is given of a study and what it makes of it; and how readings do that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from numpy.random import default_rng

from labloop.core.errors import did_you_mean
from labloop.core.hypothesis import Analysis
from labloop.core.measurement import Dataset, Measurement, Setting
from labloop.core.space import Space, Variables
from labloop.instruments.lookup import build_rig
from labloop.instruments.protocol import Rig, RigContext, Truth
from labloop.models.equations import Equations
from labloop.models.parametric import analysis_of
from labloop.study.hypotheses import build_hypotheses
from labloop.study.noise import with_noise_memory
from labloop.study.options import InferenceOptions
from labloop.study.variables import DesignRules, build_constraints


@dataclass(frozen=True)
class Draft:
    """A study whose generic tables are parsed. `hypotheses` are without their weights."""

    source: str
    locate: Callable[[str], Path]
    document: Mapping[str, object]
    hypotheses: Mapping[str, object]
    variables: Variables
    rules: DesignRules
    inference: InferenceOptions

    def rig(self, context: RigContext) -> Rig:
        return build_rig(self.document.get("instrument", {}), context)

    def space(self, variables: Variables, rig: Rig | None = None) -> Space:
        stated = build_constraints(self.rules, variables, self.source)
        return Space(variables, (*stated, *(rig.constraints if rig else ())))


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """A study's hypotheses and rig. A domain's subclass adds what its own reports need.

    Attributes
    ----------
    space
        With any variable that the domain adds, and the study's and the rig's constraints.
    equations
        By hypothesis, where a target may read its definitions and curves besides its parameters.
    main_sample
        Names the sample under study where there are controls as well.
    checks
        The default of `stop.checks`, where the domain has its own.
    read_outcome
        Reads a measurement from an instrument's own file, where outcomes are not typed in.
    take_export
        Does so in a run, given the file, what is stated of its setting, the pending suggestion and
        the run's measurements.
    cheap_particles
        Whether a single calculation can afford several times the study's particles.
    objections
        Why measuring may not start, though a stored run of this study opens.
    """

    analysis: Analysis
    rig: Rig
    space: Space
    equations: Mapping[str, Equations] = field(default_factory=dict)
    main_sample: Setting = field(default_factory=dict)
    checks: int | None = None
    read_outcome: Callable[[Setting, Path], Measurement] | None = None
    take_export: Callable[[Path, Setting, Setting, Dataset], Measurement] | None = None
    cheap_particles: bool = True
    objections: tuple[str, ...] = ()

    def truth_objection(self, truth: Truth) -> str | None:
        """Say why a rehearsal could not play this truth, or return None."""
        hypothesis = next(h for h in self.analysis.hypotheses if h.name == truth.hypothesis)
        known = hypothesis.parameters(hypothesis.sample_prior(2, default_rng(0)))
        for name in truth.parameters:
            if name not in known:
                return f"{truth.hypothesis} has no parameter {name!r}; {did_you_mean(name, known)}"
        return None


def build_readings(draft: Draft) -> Experiment:
    source, locate, variables = draft.source, draft.locate, draft.variables
    workers = draft.inference.workers
    hypotheses = build_hypotheses(draft.hypotheses, variables, source, locate, workers)
    hypotheses = with_noise_memory(hypotheses, draft.document.get("analysis", {}), source)
    analysis = analysis_of(hypotheses)
    stated = replace(draft.space(variables), once=draft.rules.once)
    rig = draft.rig(RigContext(source, locate, tuple(variables), analysis, space=stated))
    equations = {each.name: each.equations for each in hypotheses}
    space = draft.space(variables, rig)
    return Experiment(analysis=analysis, rig=rig, space=space, equations=equations)
