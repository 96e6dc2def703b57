"""Storing one execution's records and files. Everything that is stored passes here, and loses its secrets."""

import lzma
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from fairtrial.records.ledger import Call
from fairtrial.records.trial import AgentRecord, TrialResult, Verdict
from fairtrial.store.store import PlannedTrial, Store
from fairtrial.trial.execution import Execution
from fairtrial.trial.model_calls import findings_of_calls
from fairtrial.trial.redaction import SecretRedactor

LEDGER = "ledger.jsonl"
SUBMISSION = "submission.tar"
# Each request repeats the one before, so the window must hold a whole one.
_COMPRESSION = [{"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": 4 << 20}]


@dataclass
class TrialRecorder:
    store: Store
    secrets: SecretRedactor
    trial: PlannedTrial
    number: int
    _is_started: bool = False
    _agent: AgentRecord | None = None

    def start(self) -> None:
        if not self._is_started:
            self.store.add_record(self.trial.id, self.number, "started", {})
            self._is_started = True

    def add_call(self, call: Call) -> None:
        self.store.add_call(self.trial, self.number, self.secrets.from_record(call))

    def add_agent(self, record: AgentRecord, ledger: Path | None) -> None:
        def compress(out: IO[bytes]) -> None:
            assert ledger
            with ledger.open("rb") as lines, lzma.open(out, "wb", filters=_COMPRESSION) as packed:
                packed.writelines(map(self.secrets.from_bytes, lines))

        digest = self.store.artifacts.put_written(compress) if ledger else None
        self._agent = self.secrets.from_record(record.model_copy(update={"ledger": digest}))
        self.store.add_record(self.trial.id, self.number, "agent", self._agent)

    def discard(self, reason: str) -> None:
        if self._is_started:
            self.store.add_record(self.trial.id, self.number, "discarded", {"reason": reason})

    def finish(self, result: TrialResult, execution: Execution | None, seconds: float) -> TrialResult:
        if execution:
            result = with_files(self.store, self.secrets, result, execution, seconds, self._agent)
        result = self.secrets.from_record(result)
        self.start()
        self.store.add_record(self.trial.id, self.number, "result", result)
        return result


def with_files(
    store: Store,
    secrets: SecretRedactor,
    result: TrialResult,
    execution: Execution,
    seconds: float,
    agent: AgentRecord | None,
) -> TrialResult:
    """The result with all that the execution knows. Its files are stored."""
    files = {LEDGER: agent.ledger} if agent and agent.ledger else {}
    for name, content in execution.files.items():
        if secrets and name != SUBMISSION:  # Its members were cleaned one by one.
            content = secrets.from_bytes(content if isinstance(content, bytes) else content.read_bytes())
        files[secrets.from_text(name)] = store.artifacts.put(content)
    return result.model_copy(
        update={
            "posture": execution.posture,
            "verdict": with_calls(result.verdict, execution),
            "agent": agent,
            "submission": execution.submission and execution.submission.record(),
            "verifier_exit_code": execution.observation and execution.observation.exit_code,
            "timings_sec": {**execution.timings_sec, "total": round(seconds, 4)},
            "files": files,
        }
    )


def with_calls(verdict: Verdict, execution: Execution) -> Verdict:
    seen = findings_of_calls(execution.line.session) if execution.line else ()
    return verdict.model_copy(update={"findings": (*verdict.findings, *seen)})
