"""Where a result came from."""

from typing import Literal

from fairtrial.records.base import Record, Text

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


class AgentInfo(Record):
    name: Text
    version: str
    digest: str | None
    """SHA-256 of the script or the source that acts."""
    scripted: bool
    model: str | None = None
    provider: str | None = None
    base_url: str | None = None

    @property
    def title(self) -> str:
        return f"{self.name} (scripted)" if self.scripted else f"{self.name} {self.model}"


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
    image: ImageInfo | None = None
    verifier_image: ImageInfo | None = None
    """Set where the task declares a separate verifier."""
    contract: Contract | None = None
    timeouts: Timeouts | None = None
    gate: Literal["passed", "failed", "no_oracle", "ungated"] | None = None
    """The oracle and no-op checks made before a model is called; None for a scripted agent."""
    passed_env: tuple[str, ...] = ()
    fairtrial_version: str
    fairtrial_commit: str | None
