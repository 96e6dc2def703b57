"""Where a result came from."""

from typing import Literal

from fairtrial.records.base import Record, Text
from fairtrial.records.ledger import Effort, Protocol

Contract = Literal["reward-file", "exit-code"]


class TaskVersion(Record):
    """One immutable version of a task."""

    name: Text
    hash: str
    task_checksum: str | None
    """Harbor's hash of the folder; None where a link leads out of it, so that Harbor's would cover other files."""
    archive: str
    dataset: Text | None = None
    revision: str | None = None
    grader: str | None = None
    """Whose parsers and rules the verifier applies, such as `swebench 5.0.2`."""


class ModelSettings(Record):
    """What the gateway sets on a trial's calls, and holds it to. None is the harness's own setting, or no limit."""

    temperature: float | None = None
    effort: Effort | None = None
    max_turns: int | None = None
    max_cost_usd: float | None = None


class AgentInfo(Record):
    name: Text
    version: str | None
    digest: str | None
    """SHA-256 of the script, the source or the installed files that act."""
    scripted: bool
    model: str | None = None
    provider: str | None = None
    base_url: str | None = None
    protocol: Protocol | None = None
    settings: ModelSettings | None = None
    subscription: bool = False

    @property
    def title(self) -> str:
        if self.scripted:
            return f"{self.name} (scripted)"
        settings = self.settings or ModelSettings()
        temperature = None if settings.temperature is None else f"t={settings.temperature:g}"
        return " ".join(filter(None, (self.name, self.model, settings.effort, temperature)))


class ImageInfo(Record):
    digest: str
    """The engine's id of the built image, or for one built on the host's folders, the hash of its steps."""
    declared: tuple[str, ...]
    """The images that the task names; none in the plain layout."""
    mapped: dict[str, str] = {}
    substitute: bool = False
    """The host's system folders stood in for the declared image."""


class Timeouts(Record):
    agent_sec: float | None
    verifier_sec: float


class Provenance(Record):
    task: TaskVersion
    agent: AgentInfo
    runtime: str
    node: str | None = None
    """The start of the id of the Ray node that it ran on."""
    image: ImageInfo | None = None
    verifier_image: ImageInfo | None = None
    """Set where the task declares a separate verifier."""
    service_images: dict[str, ImageInfo] = {}
    contract: Contract | None = None
    timeouts: Timeouts | None = None
    gate: Literal["passed", "failed", "no_oracle", "ungated"] | None = None
    """The oracle and no-op checks made before a model is called; None for a scripted agent."""
    passed_env: tuple[str, ...] = ()
    fairtrial_version: str
    fairtrial_commit: str | None
