"""Translates between fairtrial's outcomes and the phases and exception types in Harbor's and pier's results."""

import re

from fairtrial.records.trial import Fault, StopReason

PHASES = {
    "setup": "environment_setup",
    "agent_setup": "agent_setup",
    "agent": "agent_execution",
    "verifier": "verifier",
}
"""Maps fairtrial's name for each phase of a trial to Harbor's, in the order in which the phases run."""
# Matches the names of the exceptions that model providers' clients raise, such as APIError and RateLimitError.
_PROVIDER = (
    r".*A(pi|PI)[A-Z]\w*|Timeout|(RateLimit|InternalServer|ServiceUnavailable|NetworkConnection|BadRequest|BadGateway"
    r"|UnprocessableEntity|UnsupportedParams|BudgetExceeded|(Agent)?Authentication|(Model)?NotFound|PermissionDenied)Error"
)
_EXCEPTIONS: list[tuple[str, StopReason | None, Fault | None]] = [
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


def classify_exception(exception: str) -> tuple[StopReason | None, Fault | None]:
    """Return the stop reason and the fault that one of Harbor's exception types stands for.

    The fault is None if the agent's own behaviour ended the trial, so that a reward given afterwards is fair. An
    unknown exception counts as a fault of the infrastructure.
    """
    name = exception.rpartition(".")[2]
    for pattern, stop_reason, fault in _EXCEPTIONS:
        if re.fullmatch(pattern, name):
            return stop_reason, fault
    return StopReason.ERROR, Fault.INFRA


def exception_for(stop_reason: StopReason | None, fault: Fault | None) -> str | None:
    """Return the Harbor exception type that is closest to a trial's outcome, or None if the outcome needs none."""
    if fault in _BY_FAULT and stop_reason != StopReason.CANCELLED:
        return _BY_FAULT[fault]
    if stop_reason is None:
        return None
    return _BY_STOP.get(stop_reason)
