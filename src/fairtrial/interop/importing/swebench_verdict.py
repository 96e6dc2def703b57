"""Reads an instance's verdict from the files that SWE-bench's evaluation wrote for it."""

from collections.abc import Mapping
from pathlib import Path

from fairtrial.interop.importing.found import ImportSource, get_nested
from fairtrial.records.assertion import AssertionCount, ManifestResult, UnmetAssertion
from fairtrial.records.trial import Fault, Finding, Verdict

TEST_LOG = "test_output.txt"
REPORT = "report.json"
RUN_LOG = "run_instance.log"
PATCH = "patch.diff"
_AGENT_FAULTS = {">>>>> Patch Apply Failed": "the patch does not apply", "Test timed out after": "the tests timed out"}
"""Maps each run log message that blames the patch for a missing report to the reason that the verdict gives."""
_MAX_UNMET = 1000


def read_verdict(source: ImportSource, logs: Mapping[str, Path], patch: str | None) -> Verdict:
    """Return the verdict in an instance's report.

    With no report, the reward is 0 if the patch was empty, did not apply or made the tests time out. Otherwise it is
    not measured.
    """
    report = None
    if REPORT in logs:
        reports_by_instance = source.read_json(logs[REPORT]) or {}
        report = next(iter(reports_by_instance.values()), None)
    if get_nested(report, "infra_failure"):
        reason = f"swebench reports {get_nested(report, 'infra_failure_reason')}"
        return Verdict(reward=None, fault=Fault.INFRA, reason=reason)
    resolved = get_nested(report, "resolved")
    if isinstance(resolved, bool):
        pinned = _manifest_result(get_nested(report, "tests_status"))
        return Verdict(reward=resolved, pinned=pinned, assertions=_total_assertions(pinned) if pinned else None)

    run_log = ""
    if RUN_LOG in logs:
        run_log = source.read_text(logs[RUN_LOG]) or ""
    if patch is not None and not patch.strip():
        return Verdict(reward=0, fault=Fault.AGENT, reason="the patch is empty")
    for marker, reason in _AGENT_FAULTS.items():
        if marker in run_log:
            return Verdict(reward=0, fault=Fault.AGENT, reason=reason)
    return Verdict(reward=None, fault=Fault.INFRA, reason="its evaluation left no report")


def reconcile(verdict: Verdict, log_reward: float | None) -> Verdict:
    """Combine the report's verdict with the reward that parsing the test log again gives.

    If they disagree, the report wins and gets a finding, because another version of swebench may parse differently.
    With no report, the log can show a pass but not a failure, because it may have been cut short.
    """
    if log_reward is None or log_reward == verdict.reward:
        return verdict
    if verdict.reward is None:
        return Verdict(reward=1) if log_reward else verdict
    evidence = f"its report gives {verdict.reward:g}, and its test log {log_reward:g}"
    finding = Finding(check="report-disagrees", severity=3 if verdict.reward else 2, evidence=evidence)
    return verdict.model_copy(update={"findings": (finding,)})


def _manifest_result(tests_status: object) -> ManifestResult | None:
    """Convert a report's `tests_status`, which lists the successes and failures of each kind of test."""
    if not tests_status:
        return None
    counts = {}
    unmet = []
    for kind in ("FAIL_TO_PASS", "PASS_TO_PASS"):
        passed = get_nested(tests_status, kind, "success") or []
        failed = get_nested(tests_status, kind, "failure") or []
        counts[kind] = AssertionCount(passed=len(passed), total=len(passed) + len(failed))
        unmet += [UnmetAssertion(name=str(name), status="failed") for name in failed]
    return ManifestResult(
        fail_to_pass=counts["FAIL_TO_PASS"], pass_to_pass=counts["PASS_TO_PASS"], unmet=tuple(unmet[:_MAX_UNMET])
    )


def _total_assertions(pinned: ManifestResult) -> AssertionCount:
    return AssertionCount(
        passed=pinned.fail_to_pass.passed + pinned.pass_to_pass.passed,
        total=pinned.fail_to_pass.total + pinned.pass_to_pass.total,
    )
