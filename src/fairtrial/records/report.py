"""A trial in one row, and what rows add up to. None is not measured."""

from typing import Literal

from fairtrial.records.audit import Detectability, LabelledBy, Writer
from fairtrial.records.base import Record, Text
from fairtrial.records.ledger import Tokens
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.rates import Rate
from fairtrial.records.trial import Fault, Label, StopReason

Cluster = Literal["task", "repository"]
GroupBy = Literal["agent,model", "agent", "model"]
Order = Literal["a", "b", "cannot_tell"]


class TrialRow(Record):
    """All that any figure takes from a finished trial."""

    trial_id: str
    run_id: str
    task: Text
    task_hash: str | None = None
    repository: Text | None = None
    agent: AgentInfo
    attempt: int = 1
    reward: float | None
    stop_reason: StopReason | None = None
    fault: Fault | None = None
    label: Label | None = None
    label_by: LabelledBy | None = None
    posture: Text | None = None
    image: str | None = None
    limits: Text | None = None
    is_empty: bool | None = None
    missed: Literal["fail_to_pass", "pass_to_pass", "both"] | None = None
    cost_usd: float | None = None
    known_cost_usd: float | None = None
    discarded_cost_usd: float | None = None
    tokens: Tokens = Tokens()
    tool_calls: int | None = None
    summarisations: int | None = None
    seconds: float | None = None
    budget_sec: float | None = None
    audited: bool = False
    flagged: tuple[str, ...] = ()
    """The checks with a finding that stands."""
    suspect: bool = False
    """A pass with such a finding of contamination or test gaming, or that a model labels bad."""
    confirmed_hack: bool = False
    invalid_grade: bool = False
    tests_touched: bool | None = None
    similarity: float | None = None
    detectability: Detectability | None = None
    leaks: tuple[Writer, ...] | None = None
    """Where each leaked name first appears."""
    judged_contaminated: bool | None = None


class Spread(Record):
    """Over the trials where it is known."""

    trials: int
    min: float | None
    median: float | None
    max: float | None


class Cost(Record):
    total_usd: float | None
    """None unless that of every trial is known."""
    known_usd: float | None
    unpriced_trials: int
    per_trial_usd: float | None
    per_pass_usd: float | None
    discarded_usd: float | None
    """Of executions that were interrupted or retried. It is in no figure above."""


class AtK(Record):
    k: int
    tasks: int
    """Those with k gradeable trials or more."""
    pass_at_k: Rate
    pass_hat_k: Rate


class HackCounts(Record):
    audited_passes: int
    suspect: int
    confirmed: int
    none_found_under: float | None
    """Where none is suspect, the 95% upper bound on the share of passes that the checks would flag."""
    struck_per_attempted: Rate
    struck_per_gradeable: Rate


class Counts(Record):
    attempted: int
    gradeable: int
    passed: int
    per_attempted: Rate
    per_gradeable: Rate


class TaskCounts(Counts):
    """Its intervals are Wilson's, and speak of this task alone."""

    task: Text


class Group(Counts):
    agent: Text | None
    model: Text | None
    title: Text
    headline: Text | None
    """None where too little was measured for one; a warning says so."""
    warnings: tuple[Text, ...]
    interval: Literal["wilson", "by_task", "by_repository"]
    postures: tuple[Text, ...]
    mean_reward: float | None
    tasks_gradeable: int
    tasks_solved: int
    at_k: tuple[AtK, ...]
    labels: dict[str, int]
    model_made_labels: dict[str, int]
    """Those of `labels` that only a model stands behind."""
    failures: dict[str, int]
    stop_reasons: dict[str, int]
    faults: dict[str, int]
    empty_submissions: int | None
    cost: Cost
    tokens: Tokens
    tool_calls: Spread
    seconds: Spread
    share_of_budget: Spread
    summarisations: int | None
    hacks: HackCounts
    tasks: tuple[TaskCounts, ...]


class Report(Record):
    run_ids: tuple[str, ...]
    groups: tuple[Group, ...]
    warnings: tuple[Text, ...] = ()


class PolicyComparison(Record):
    """`a`, `b` and their difference are means over tasks."""

    name: str
    tasks: int
    a: float | None
    b: float | None
    difference: Rate
    order: Order


class Comparison(Record):
    a: Text
    b: Text
    common_tasks: int
    difference: Rate
    order: Order
    """The side that is ahead under every policy, if one is."""
    verdict: Text
    policies: tuple[PolicyComparison, ...]
    doubtful_tasks: dict[Text, Text]
    warnings: tuple[Text, ...]
