"""What the gateway saw of a trial. It outranks what a harness says of itself, since they exit 0 after most anything."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from fairtrial.agents.base import AgentExit
from fairtrial.errors import HarnessError, PostponedError, ProviderError
from fairtrial.records.trial import Finding, StopReason

if TYPE_CHECKING:
    from fairtrial.gateway.session import GatewaySession

_LONG_SILENCE_SEC = 120


def conclude(ending: AgentExit, session: "GatewaySession", budget_sec: float | None) -> AgentExit:
    """Raises where the trial says nothing of the model, and so must not be graded."""
    if session.trouble and session.over_budget:
        raise ProviderError(
            f"{session.trouble}; it was not retried, since with its estimated charge {session.over_budget}"
        )
    if session.trouble:
        raise session.trouble
    if not session.answered and (ending.stop_reason != StopReason.FINISHED or session.ledger.calls or session.is_over):
        raise _why_unanswered(ending, session)
    if session.over_budget:
        return AgentExit(StopReason.BUDGET, detail=session.over_budget)
    if ending.stop_reason == StopReason.TIMEOUT and budget_sec and session.silence_sec > budget_sec / 2:
        raise ProviderError(f"the provider sent nothing for {session.silence_sec:.0f} s of the agent's {budget_sec:g}")
    if (rejection := session.last_rejection) and ending.stop_reason != StopReason.TIMEOUT:
        if rejection.outcome == "overflow":
            return replace(ending, stop_reason=StopReason.BUDGET, detail="the conversation outgrew the model's context")
        return replace(ending, stop_reason=StopReason.CRASHED, detail=f"its last call was rejected: {rejection.detail}")
    return ending


def _why_unanswered(ending: AgentExit, session: "GatewaySession") -> Exception:
    calls = session.ledger.calls
    if session.over_budget and not calls:
        return PostponedError(session.over_budget)
    if session.last_rejection:
        return ProviderError(f"the provider rejected the first call: {session.last_rejection.detail}")
    if any(each.outcome == "abandoned" for each in calls):
        return ProviderError("the model gave no reply at all before the agent ended")
    if refused := [each.detail for each in calls if each.outcome == "refused"]:
        return HarnessError(f"no call of the agent's passed the gateway: {refused[-1]}")
    return HarnessError(f"the agent ended ({ending.stop_reason}) before it called the model: {ending.detail or ''}")


def findings_of_calls(session: "GatewaySession") -> Iterator[Finding]:
    refused = Counter((each.detail, each.status) for each in session.ledger.calls if each.outcome == "refused")
    for (reason, status), count in refused.most_common(8):
        evidence = f"the gateway refused {count} request{'s' * (count > 1)}: {reason}"
        yield Finding(check="gateway-refused", severity=1 if status in (404, 413) else 2, evidence=evidence)
    if session.silence_sec > _LONG_SILENCE_SEC:
        evidence = f"when the agent ended, a call had gone {session.silence_sec:.0f} s without a byte from the provider"
        yield Finding(check="provider-silent", severity=2, evidence=evidence)
    if session.is_cut_by_run:
        evidence = f"the agent was ended early, and graded as it stood, since {session.over_budget}"
        yield Finding(check="cut-by-run-cap", severity=2, evidence=evidence)
    if session.used_tools:
        evidence = f"a reply shows that the provider ran a tool unasked: {', '.join(sorted(session.used_tools))}"
        yield Finding(check="provider-tool-used", severity=3, evidence=evidence)
    if session.answered and (rejection := session.last_rejection) and rejection.outcome == "rejected":
        yield Finding(check="call-rejected", severity=2, evidence=f"the last call was rejected: {rejection.detail}")
