"""What the commands return and the events carry: plain dictionaries, ready for JSON.

JSON has no infinity or NaN, so such a number is None once it has been through the journal.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, Required, TypedDict

Setting = Mapping[str, float | str]
Outcome = Literal["right", "wrong", "undecided"]
Method = Literal["pymc", "thermodynamic"]


class ParameterEstimate(TypedDict):
    """`low` and `high` bound the posterior's central 95 %."""

    mean: float | None
    sd: float | None
    low: NotRequired[float | None]
    high: NotRequired[float | None]


class Evidence(TypedDict):
    log_evidence: float | None
    log_evidence_error: float | None


class Belief(Evidence):
    probability: float
    converged: NotRequired[bool]
    failed_simulations: int
    parameters: dict[str, ParameterEstimate]
    raw_log_evidence: NotRequired[float | None]


class TargetSummary(TypedDict):
    label: str
    mean: float | None
    sd: float | None
    wanted_sd: float | None
    undefined: float
    reached: bool
    converged: NotRequired[bool]
    truth: NotRequired[float | None]  # In a rehearsal.


class Checks(TypedDict):
    p_values: Mapping[str, float]
    log_bayes_factors: Mapping[str, float | None]


class Spent(TypedDict):
    measurements: int
    seconds: float


class NoiseSummary(TypedDict):
    """The probability of each kind of noise, and its size if it is present."""

    independent: float
    correlated: float
    drifting: float
    correlation: float  # Of successive readings.
    drift: float  # The sd of one reading's step, in units of the noise.


class Standing(TypedDict, total=False):
    """The current posteriors. Most keys are absent before the first update, some in old runs."""

    hypotheses: Required[dict[str, Belief]]
    leader: str
    log_bayes_factor: float | None
    log_bayes_factor_error: float | None
    jeffreys: str | None
    nuisance: list[str]
    earlier_measurements: int
    withheld: str | None
    checks: Checks
    target: TargetSummary | None
    targets: list[TargetSummary]
    instrument_seconds: float
    spent: Spent
    # These are added at the end of a run.
    limit: str | None
    finding: str | None
    # The leading hypothesis's parameters whose median is in an outer 1 % of the prior.
    at_prior_edge: list[str]
    noise: NoiseSummary | None
    outlier: int | None
    analysis: Mapping[str, object]
    raw_log_bayes_factor: float | None


class Stop(TypedDict):
    """All are None until the run has stopped."""

    stop_reason: str | None
    verdict: str | None
    explanation: str | None


class Conclusion(Standing, Stop):
    """The `summary` of an `ended` event."""


class MeasurementEntry(TypedDict):
    setting: Setting
    seconds: float
    suspect: str | None
    decide_seconds: float
    update_seconds: float


class Summary(Conclusion):
    """A campaign's whole state."""

    measurements: list[MeasurementEntry]


class NumberedEntry(MeasurementEntry):
    number: int
    total: float | None
    value: float | None


class RunStatus(Conclusion):
    """The result of `status`, `run`, `resume`, `pause`, `stop` and `watch`."""

    run: str
    name: str
    seed: int
    state: str
    live: bool
    missing: str | None
    measurements: list[NumberedEntry]
    acknowledgement: NotRequired[str]
    report: NotRequired[str]
    report_error: NotRequired[str]


class Choice(TypedDict):
    """The next setting, and why. A run that has stopped has None for each."""

    setting: Setting | None
    kind: str | None
    reason: str | None
    utility_name: str | None
    utility: float | None
    utility_error: float | None
    saturated: bool | None


class ScoredPair(TypedDict):
    settings: list[Setting]
    utility: float


class PairTable(TypedDict):
    candidates: Sequence[Setting]
    values: list[list[float]]


class Suggestion(RunStatus, Choice):
    """The result of `suggest`, `tell` and `retract`. `settings` holds the whole batch."""

    settings: list[Setting]
    needs_file: bool  # Whether `tell` takes the instrument's own file, and no values.
    best_pairs: NotRequired[list[ScoredPair]]
    pair_map: NotRequired[PairTable]
    retracted: NotRequired[int]
    notices: list[str]  # What was skipped or cut short, and why.
    worklist: NotRequired[str]


class SettingUtility(TypedDict):
    setting: Setting
    utility: float
    error: float
    saturated: bool
    seconds: float


class EvidenceOdds(TypedDict):
    """What a planned measurement may show, if one hypothesis is true.

    All refer to the Bayes factor, from this measurement alone, of that hypothesis over the next
    best one.

    Attributes
    ----------
    substantial, strong, decisive
        The chance of a factor of at least 3.2, 10 and 100.
    misleading
        The chance of a factor of at least 3.2 for another hypothesis.
    log_factor_interval
        The 5 % and 95 % points, in nats.
    """

    substantial: float
    strong: float
    decisive: float
    misleading: float
    median_log_factor: float
    log_factor_interval: tuple[float, float]


class Utility(SettingUtility, total=False):
    """One setting's utility. If some variables were not given, the best of a `surface`."""

    utility_name: Required[str]
    estimator: Required[str]
    surface: list[SettingUtility]
    effective_sample_size: float | None
    pairs: dict[str, float]
    bayes_factors: dict[str, EvidenceOdds]


class RehearsedRun(TypedDict):
    policy: str
    seed: int
    truth: str | None
    parameters: dict[str, float]
    verdict: str | None
    stop_reason: str | None
    outcome: Outcome
    instrument_seconds: float
    charged_seconds: NotRequired[float]
    n_measurements: int
    n_batches: int
    log_bayes_factor: float | None
    withheld: str | None
    targets: list[TargetSummary]


class PolicyTally(TypedDict):
    right: int
    wrong: int
    undecided: int
    median_instrument_seconds: float
    median_measurements: float
    median_batches: float
    stop_reasons: dict[str | None, int]
    runs: list[RehearsedRun]


class Rehearsal(TypedDict):
    name: str
    runs: int
    batch: int
    seed: int
    budget_seconds: float
    policies: dict[str, PolicyTally]


class SecondOpinion(Evidence):
    difference: float
    agree: bool | None


class VerifiedEvidence(Evidence, total=False):
    pymc: SecondOpinion
    thermodynamic: SecondOpinion


class Verification(TypedDict):
    agree: bool | None
    methods: list[Method]
    hypotheses: dict[str, VerifiedEvidence]


class ParameterProfile(TypedDict):
    best: float
    low: float | None
    high: float | None
    identified: bool
    values: list[float]
    delta_chi_squared: list[float]


class Profiles(TypedDict):
    hypothesis: str
    log_likelihood: float
    chi_squared: NotRequired[float]
    n_values: NotRequired[int]
    not_identified: list[str]
    parameters: dict[str, ParameterProfile]


class Decision(Choice):
    """A `Proposal` without its surface."""

    stop_reason: str | None
    verdict: str | None
    horizon: float | None
    expected_seconds: float
    decide_seconds: float


class StudyCheck(TypedDict):
    name: str
    seed: int
    hypotheses: list[str]
    earlier_measurements: int
    constraints: list[str]
    limits: dict[str, float | None]
    simulated: bool
    devices: dict[str, str]
    cautions: list[str]
    first: Decision


class EventData(TypedDict, total=False):
    """An event has the keys of its kind, which each comment names."""

    number: int  # decision, measurement, update, retraction
    state: str  # state, ended
    kind: str  # decision, incident
    command: str
    pauses: bool  # an incident that is a request to the operator
    # started
    old_files: list[str]
    resumed: bool
    devices: dict[str, str]
    versions: dict[str, str]
    # decision; a measurement also has `setting`, and a retraction `reason`
    setting: Setting
    reason: str
    utility_name: str | None
    utility: float | None
    utility_error: float | None
    saturated: bool
    horizon: float | None
    expected_seconds: float
    decide_seconds: float
    surface: list[Mapping[str, object]]
    # batch: the `setting`, `kind` and `reason` of each member
    members: list["EventData"]
    # measurement
    seconds: float
    details: Mapping[str, object]
    suspect: str | None
    n_values: int
    total: float | None
    value: float | None
    # update; the end of a run may also have `summary`
    update_seconds: float
    instrument_seconds: float
    summary: Standing | Conclusion
    # amendment
    overrides: Sequence[str]
    files: dict[str, str]
    # ended; a restart may also have `trace`
    stop_reason: str | None
    verdict: str | None
    explanation: str
    exit_status: int
    cause: str
    trace: str | None
    # progress
    fraction: float
    rate_hz: float | None
    # heartbeat
    last_seq: int
    quiet_seconds: float
