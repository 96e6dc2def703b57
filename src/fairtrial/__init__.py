"""Run coding agents on tasks, sealed, and get numbers that can be believed.

What is listed here is the whole public API. It loads on first use, so that the command line starts quickly.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairtrial.agents.plugin import AgentContext, CommandResult
    from fairtrial.api.audits import audit, leak_map, review, scan, self_check
    from fairtrial.api.authoring import mine, new_task
    from fairtrial.api.calibrating import calibrate
    from fairtrial.api.exchange import export, from_swebench, import_results
    from fairtrial.api.gates import close_defect, gate, harden, keep, open_defect, regrade, vendor
    from fairtrial.api.pipeline import approve, check_task, deliver, revise
    from fairtrial.api.publishing import site, verify
    from fairtrial.api.reports import compare, report
    from fairtrial.api.runs import cancel, list_runs, list_tasks, pull, resume, run, setup, status, upload, watch
    from fairtrial.api.upkeep import doctor, gc
    from fairtrial.api.warm import WarmTasks
    from fairtrial.errors import FairtrialError, InputError
    from fairtrial.records.audit import AuditFinding, LeakMap
    from fairtrial.records.auditing import Audit, Search, SelfCheck
    from fairtrial.records.episode import Episode
    from fairtrial.records.gate import Defect, GateReport, Repair
    from fairtrial.records.imported import Import, Written
    from fairtrial.records.pipeline import (
        Approval,
        Calibration,
        Delivery,
        Mining,
        NewTask,
        Revision,
        Standings,
        TaskReview,
    )
    from fairtrial.records.provenance import TaskVersion
    from fairtrial.records.report import Comparison, Report
    from fairtrial.records.run import Diagnosis, Freed, Progress, Regrading, Run, RunSummary, TaskStatus, Trial, Upload
    from fairtrial.records.site import Site, Verification
    from fairtrial.rollouts.agents import PolicyContext

__all__ = [
    "AgentContext",
    "Approval",
    "Audit",
    "AuditFinding",
    "Calibration",
    "CommandResult",
    "Comparison",
    "Defect",
    "Delivery",
    "Diagnosis",
    "Episode",
    "FairtrialError",
    "Freed",
    "GateReport",
    "Import",
    "InputError",
    "LeakMap",
    "Mining",
    "NewTask",
    "PolicyContext",
    "Progress",
    "Regrading",
    "Repair",
    "Report",
    "Revision",
    "Run",
    "RunSummary",
    "Search",
    "SelfCheck",
    "Site",
    "Standings",
    "TaskReview",
    "TaskStatus",
    "TaskVersion",
    "Trial",
    "Upload",
    "Verification",
    "WarmTasks",
    "Written",
    "approve",
    "audit",
    "calibrate",
    "cancel",
    "check_task",
    "close_defect",
    "compare",
    "deliver",
    "doctor",
    "export",
    "from_swebench",
    "gate",
    "gc",
    "harden",
    "import_results",
    "keep",
    "leak_map",
    "list_runs",
    "list_tasks",
    "mine",
    "new_task",
    "open_defect",
    "pull",
    "regrade",
    "report",
    "resume",
    "review",
    "revise",
    "run",
    "scan",
    "self_check",
    "setup",
    "site",
    "status",
    "upload",
    "vendor",
    "verify",
    "watch",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'fairtrial' has no attribute {name!r}")
        from importlib import import_module

        names = "records.pipeline agents.plugin api.runs api.upkeep api.gates api.exchange api.audits api.warm"
        names += " rollouts.agents api.reports api.publishing api.authoring api.calibrating api.pipeline"
        modules = (import_module(f"fairtrial.{each}") for each in names.split())
        return next(getattr(each, name) for each in modules if hasattr(each, name))

    def __dir__() -> list[str]:
        return list(__all__)
