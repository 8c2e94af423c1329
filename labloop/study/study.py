"""A validated study, and the part of it that a campaign may know."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import ClassVar, Self

from labloop.core.errors import InputError
from labloop.core.hypothesis import Analysis, Target
from labloop.core.measurement import Measurement, Setting
from labloop.core.space import CostModel, Space
from labloop.design import Criterion
from labloop.instruments.protocol import Rig, Truth
from labloop.study.domain import Domain
from labloop.study.experiment import Experiment
from labloop.study.options import InferenceOptions, SearchOptions, StopRules
from labloop.study.plans import Plan
from labloop.study.python.objects import Objects, of_instrument


@dataclass(frozen=True)
class Goal:
    """The quantities that a targeted study is after, and the posterior sd wanted for each."""

    quantities: Mapping[str, Target]
    sd: Mapping[str, float]
    relative_sd: float | None
    decide_first: bool

    def wanted_sd(self, label: str, mean: float) -> float | None:
        """Return the sd that is precise enough, or None if the study states no precision."""
        return self.relative_sd * abs(mean) if self.relative_sd else self.sd.get(label)


@dataclass(frozen=True, kw_only=True)
class Question:
    """All that decisions may depend on. It holds no instrument and no simulated truth.

    Attributes
    ----------
    space
        With every constraint: the study's, the analysis's and the rig's.
    prior
        The hypotheses' prior probabilities; even, unless given.
    deciding, refining
        What ranks settings while hypotheses are compared, and while the goal is refined.
    main_sample
        Names the sample under study where there are controls as well; otherwise empty.
    """

    IN_WORDS: ClassVar[str] = "a Study, from load_study or build_study"

    analysis: Analysis
    name: str = "study"
    space: Space = Space({})
    prior: tuple[float, ...] = ()
    cost: CostModel = lambda previous, setting: 0.0
    stop: StopRules = field(default_factory=StopRules)
    search: SearchOptions = field(default_factory=SearchOptions)
    inference: InferenceOptions = field(default_factory=InferenceOptions)
    deciding: Criterion = field(default_factory=Criterion)
    refining: Criterion = field(default_factory=Criterion)
    goal: Goal | None = None
    earlier: tuple[Measurement, ...] = ()
    replicates: int = 1
    main_sample: Setting = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.prior:
            object.__setattr__(self, "prior", (1 / len(self.names),) * len(self.names))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(hypothesis.name for hypothesis in self.analysis.hypotheses)

    def question(self) -> "Question":
        """Return these fields alone, without whatever a subclass adds."""
        return Question(**{each.name: getattr(self, each.name) for each in fields(Question)})


@dataclass(frozen=True)
class StudyInputs:
    """What rebuilds a study: its text, the `--set` values, and each file by its written name.

    `objects` are the Python objects that the text only marks.
    """

    path: str
    text: str
    overrides: tuple[str, ...]
    files: Mapping[str, bytes]
    objects: Objects = field(default_factory=dict)

    def without_instrument(self) -> Self:
        """Let go of a live instrument, which must neither be copied nor kept open."""
        return replace(
            self, objects={k: v for k, v in self.objects.items() if not of_instrument(k)}
        )


@dataclass(frozen=True, kw_only=True)
class Study(Question):
    """A question with its instrument."""

    rig: Rig
    plans: Mapping[str, Plan]
    truths: tuple[Truth, ...]
    domain: Domain
    experiment: Experiment
    inputs: StudyInputs
    objections: tuple[str, ...] = ()

    def __repr__(self) -> str:
        names, variables = ", ".join(self.names), ", ".join(self.space.variables)
        return f"<Study {self.name!r}: hypotheses {names}; varies {variables}>"

    @property
    def cautions(self) -> tuple[str, ...]:
        """What the rig does not protect."""
        return getattr(self.rig, "cautions", ())

    def require_measurable(self) -> None:
        """Refuse to start measuring. A stored run must open whatever a later release objects to."""
        source = self.inputs.path
        # Truths are tried only now, since each may cost a simulator.
        unplayable = [
            f"{source}: truths.{index}: {objection}"
            for index, truth in enumerate(self.truths)
            if (objection := self.experiment.truth_objection(truth))
        ]
        if objections := [*self.objections, *unplayable]:
            raise InputError("\n".join(objections))
