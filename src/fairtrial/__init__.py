"""Run coding agents on tasks, sealed, and get numbers that can be believed.

What is listed here is the whole public API. It loads on first use, so that the command line starts quickly.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairtrial.agents.plugin import AgentContext, CommandResult
    from fairtrial.api import cancel, doctor, list_runs, list_tasks, pull, resume, run, setup, status, upload
    from fairtrial.errors import FairtrialError, InputError
    from fairtrial.records.provenance import TaskVersion
    from fairtrial.records.run import Diagnosis, Progress, Run, RunSummary, TaskStatus, Trial, Upload

__all__ = [
    "AgentContext",
    "CommandResult",
    "Diagnosis",
    "FairtrialError",
    "InputError",
    "Progress",
    "Run",
    "RunSummary",
    "TaskStatus",
    "TaskVersion",
    "Trial",
    "Upload",
    "cancel",
    "doctor",
    "list_runs",
    "list_tasks",
    "pull",
    "resume",
    "run",
    "setup",
    "status",
    "upload",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'fairtrial' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module("fairtrial.api"), name)

    def __dir__() -> list[str]:
        return list(__all__)
