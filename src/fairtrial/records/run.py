"""What a run was asked to do, and how runs and trials read back."""

from datetime import datetime
from typing import Literal

from fairtrial.records.assertion import AssertionCount, ManifestResult
from fairtrial.records.audit import Flags, LabelledBy, TrialAudit
from fairtrial.records.base import Record, Text
from fairtrial.records.gate import Defect, TaskGates
from fairtrial.records.imported import ImportOrigin
from fairtrial.records.ledger import Usage
from fairtrial.records.pipeline import PipelineStatus
from fairtrial.records.posture import Posture
from fairtrial.records.provenance import AgentInfo, ModelSettings, Provenance, TaskVersion
from fairtrial.records.trial import Activity, Fault, Finding, Label, StepResult, StopReason, SubmissionRecord, Verdict

RuntimeName = str
"""`auto`, or the name of a runtime in the registry."""
ExecutorName = Literal["in-process", "ray"]


class AgentSpec(Record):
    """Enough to make the agent again on resume. It holds the name of a key's variable, never the key."""

    name: Text
    version: str | None = None
    script: str | None = None
    predictions: str | None = None
    """Like `script`, an artifact: the patches by task, as JSON."""
    model: str | None = None
    provider: str | None = None
    base_url: str | None = None
    api_key_name: str | None = None
    subscription: bool = False
    settings: ModelSettings = ModelSettings()


class RunSpec(Record):
    tasks: tuple[TaskVersion, ...] = ()
    task_folders: tuple[Text, ...] = ()
    """Where the tasks came from, to keep out of every sandbox's view."""
    agents: tuple[AgentSpec, ...] = ()
    attempts: int = 1
    concurrency: int = 1
    runtime: RuntimeName = "auto"
    executor: ExecutorName = "in-process"
    ray_address: str | None = None
    use_engine: bool = True
    """Whether `local` may ask a Docker engine for exact images."""
    allow: tuple[str, ...] = ()
    image_map: dict[str, str] = {}
    force_build: bool = False
    pass_env: tuple[str, ...] = ()
    timeout_multiplier: float = 1.0
    ungated: bool = False


class RunEvent(Record):
    """Something that happened to a run. Its state is worked out from these."""

    kind: Literal["started", "warning", "cancel_requested", "finished", "cancelled", "stopped"]
    detail: Text | None = None
    fault: Fault | None = None
    max_cost_usd: float | None = None
    """With `started`, the run's cap."""


class DiscardedExecution(Record):
    """An execution of a trial that was interrupted or retried. It is in no rate."""

    started_at: datetime
    reason: Text
    usage: Usage | None = None
    ledger: str | None = None


class Regrade(Verdict):
    """A stored submission graded again, by another version of its task. The trial's own reward stays."""

    task_hash: str
    graded_at: datetime
    posture: Posture
    files: dict[str, str]


class Trial(Record):
    """One attempt by one agent at one task. It passes when `reward` is 1; None is not measured."""

    trial_id: str
    run_id: str
    task: Text
    task_hash: str | None
    """None for an imported trial that is linked to no task."""
    attempt: int
    agent: AgentInfo
    state: Literal["pending", "running", "finished"]
    reward: float | None = None
    stop_reason: StopReason | None = None
    stop_detail: str | None = None
    fault: Fault | None = None
    label: Label | None = None
    label_by: LabelledBy | None = None
    reason: str | None = None
    metrics: dict[str, float] = {}
    findings: tuple[Finding, ...] = ()
    assertions: AssertionCount | None = None
    pinned: ManifestResult | None = None
    script_reward: float | None = None
    """Where the task has a manifest, the verifier's own reward."""
    steps: tuple[StepResult, ...] = ()
    imported: ImportOrigin | None = None
    posture: Posture | None = None
    provenance: Provenance | None = None
    submission: SubmissionRecord | None = None
    usage: Usage | None = None
    activity: Activity | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    timings_sec: dict[str, float] = {}
    files: dict[str, str] = {}
    discarded: tuple[DiscardedExecution, ...] = ()
    regrades: tuple[Regrade, ...] = ()
    flags: Flags = Flags()
    audit: TrialAudit | None = None


class Totals(Record):
    planned: int
    finished: int
    gradeable: int
    passed: int
    discarded: int
    executions: int
    """Finished trials and discarded executions together."""
    usage: Usage | None
    """Of all executions, the discarded ones included."""
    discarded_usage: Usage | None


class ModelTotals(Record):
    """How one model's provider held up, over all executions."""

    model: str
    provider: str
    usage: Usage
    error_rate: float | None
    """Failed calls, retries included, per call that was answered or failed."""
    trials: int
    provider_faults: int


RunState = Literal["running", "finished", "cancelled", "stopped", "interrupted"]


class RunSummary(Record):
    run_id: str
    created_at: datetime
    state: RunState
    reason: str | None
    """Why a run stopped early."""
    imported: bool = False
    agents: tuple[AgentInfo, ...]
    totals: Totals


class Run(RunSummary):
    max_cost_usd: float | None
    models: tuple[ModelTotals, ...]
    warnings: tuple[str, ...]
    trials: tuple[Trial, ...]


class TaskStatus(Record):
    """A task's stored versions, oldest first, and every trial of them."""

    task: str
    versions: tuple[TaskVersion, ...]
    trials: tuple[Trial, ...]
    gate: TaskGates | None = None
    """The latest evidence, and whether it still holds."""
    defects: tuple[Defect, ...] = ()
    pipeline: PipelineStatus | None = None


class RegradedTrial(Record):
    trial_id: str
    task: Text
    agent: Text
    old_reward: float | None
    reward: float | None
    flipped: bool
    """Both are measured, and only one is a pass."""
    reason: Text | None


class Regrading(Record):
    run_id: str
    trials: tuple[RegradedTrial, ...]
    warnings: tuple[Text, ...]


class DoctorCheck(Record):
    """One line of `doctor`."""

    name: str
    status: Literal["pass", "warn", "fail", "not_measured"]
    detail: Text
    remedy: str | None = None


class Diagnosis(Record):
    ok: bool
    home: Text
    runtimes: dict[str, tuple[DoctorCheck, ...]]


class GcResult(Record):
    """What `gc` removed, or with `dry_run`, would. `warnings` says what it had to leave."""

    dry_run: bool
    artifacts: int
    artifact_bytes: int
    layers: int
    """Of `local`'s images."""
    engine_images: int
    warnings: tuple[Text, ...]


class Upload(Record):
    tasks: tuple[TaskVersion, ...]
    warnings: tuple[Text, ...]


class Progress(Record):
    """Where a run stands, with the trial that has just finished or the warning that has just been raised."""

    run_id: str
    planned: int
    finished: int
    gradeable: int
    passed: int
    trial_id: str | None = None
    task: str | None = None
    verdict: Verdict | None = None
    warning: Text | None = None
