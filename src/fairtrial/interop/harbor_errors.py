"""What the phases and exceptions in Harbor's and pier's results are to us."""

import re

from fairtrial.records.trial import Fault, StopReason

PHASES = {
    "setup": "environment_setup",
    "agent_setup": "agent_setup",
    "agent": "agent_execution",
    "verifier": "verifier",
}
"""Their names by ours, in order."""
_PROVIDER = (
    r".*A(pi|PI)[A-Z]\w*|Timeout|(RateLimit|InternalServer|ServiceUnavailable|NetworkConnection|BadRequest|BadGateway"
    r"|UnprocessableEntity|UnsupportedParams|BudgetExceeded|(Agent)?Authentication|(Model)?NotFound|PermissionDenied)Error"
)
_MEANINGS: list[tuple[str, StopReason | None, Fault | None]] = [
    ("(Agent)?TimeoutError", StopReason.TIMEOUT, None),
    ("(Context(Window|Length)|Output(Token|Length))ExceededError", StopReason.BUDGET, None),
    ("AgentSafetyRefusalError|ContentPolicyViolationError", StopReason.FINISHED, None),
    ("NonZeroAgentExitCodeError", StopReason.CRASHED, None),
    ("SandboxLikelyOutOfMemoryError|MemoryLimitExceededError", StopReason.RESOURCE_LIMIT, Fault.INFRA),
    ("CancelledError|KeyboardInterrupt", StopReason.CANCELLED, Fault.INFRA),
    (r"Verifier\w+Error|RewardFile\w+Error", StopReason.FINISHED, Fault.TASK),
    ("AddTestsDirError|DownloadVerifierDirError", StopReason.FINISHED, Fault.INFRA),
    (_PROVIDER, StopReason.ERROR, Fault.PROVIDER),
]
_BY_FAULT = {Fault.TASK: "VerifierOutputParseError", Fault.PROVIDER: "ApiError", Fault.INFRA: "RuntimeRequestError"}
_BY_STOP = {
    StopReason.TIMEOUT: "AgentTimeoutError",
    StopReason.CRASHED: "NonZeroAgentExitCodeError",
    StopReason.CANCELLED: "CancelledError",
}


def meaning(exception: str) -> tuple[StopReason | None, Fault | None]:
    """With no fault, the agent ended by its own doing, and a reward that follows is a fair one."""
    name = exception.rpartition(".")[2]
    return next(((s, f) for pattern, s, f in _MEANINGS if re.fullmatch(pattern, name)), (StopReason.ERROR, Fault.INFRA))


def exception_for(stop_reason: StopReason | None, fault: Fault | None) -> str | None:
    """The nearest of Harbor's."""
    if fault in _BY_FAULT and stop_reason != StopReason.CANCELLED:
        return _BY_FAULT[fault]
    return _BY_STOP.get(stop_reason) if stop_reason else None
