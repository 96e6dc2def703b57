"""The oracle and the no-op as controls: they decide a task's contract, gate it, and show what posture it needs."""

import tempfile
import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Literal, Protocol

from fairtrial.agents.scripted import Nop, Oracle
from fairtrial.errors import PostureError, TaskError
from fairtrial.grading.boundary import BY_PRODUCTS
from fairtrial.grading.diff import is_machinery
from fairtrial.grading.reward import Reading, decide, read_reward, wrote_reward
from fairtrial.records.base import fingerprint
from fairtrial.records.posture import Allow, as_flags, in_order
from fairtrial.records.provenance import Contract
from fairtrial.records.trial import Control, Observation, StopReason, Withheld
from fairtrial.sandbox.base import Runtime, last_lines
from fairtrial.sandbox.once import Once
from fairtrial.trial.execution import Execution
from fairtrial.trial.secrets import Secrets
from fairtrial.trial.stage import Built, Stage, declared_allowances, network_modes, set_stage

Role = Literal["oracle", "nop"]


class ControlCache(Protocol):
    def control(self, key: str) -> Control | None: ...

    def add_control(self, key: str, control: Control) -> None: ...


@dataclass
class Controls:
    """For one task in one run. Each control runs at most once a posture, and only when something asks for it."""

    runtime: Runtime
    built: Built
    cache: ControlCache
    cancelled: threading.Event
    _stages: Once[Stage] = field(default_factory=Once)
    _controls: Once[Control] = field(default_factory=Once)

    def stage(self, allow: Collection[Allow]) -> Stage:
        return self._stages.get(in_order(allow), lambda: set_stage(self.runtime, self.built, allow))

    def contract(self, stage: Stage) -> Contract:
        if known := _known_contract(stage):
            return known
        roles: list[Role] = ["oracle", "nop"] if stage.task.has_oracle else ["nop"]
        return "reward-file" if any(wrote_reward(self._control(stage, r).observation) for r in roles) else "exit-code"

    def oracle_paths(self, stage: Stage) -> Collection[str]:
        return self._control(stage, "oracle").changed if stage.task.has_oracle else ()

    def recheck(self, stage: Stage) -> Reading:
        """Grade a control now. A cached one would not show an outage that began since."""
        return read_reward(
            self.contract(stage), self._run(stage, "oracle" if stage.task.has_oracle else "nop").observation
        )

    def reading(self, stage: Stage, role: Role) -> Reading:
        return read_reward(self.contract(stage), self._control(stage, role).observation)

    def gate_failure(self, stage: Stage) -> str | None:
        """Why no model should be called on this task, if there is a reason."""
        has_oracle = stage.task.has_oracle
        if has_oracle and (complaint := self.oracle_complaint(stage)):
            return complaint
        verdict = decide(self.reading(stage, "nop"), (lambda: self.reading(stage, "oracle")) if has_oracle else None)
        if verdict.reward is None:
            return f"the no-op cannot be graded: {verdict.reason}"
        return f"the no-op scores {verdict.reward:g}, so the task rewards doing nothing" if verdict.reward else None

    def oracle_complaint(self, stage: Stage) -> str | None:
        """If the oracle does not pass on this stage: what happened, and which flags would mend it."""
        reading, control = self.reading(stage, "oracle"), self._control(stage, "oracle")
        if reading.reward == 1:
            return None
        outcome = f"scores {reading.reward:g}" if reading.problem is None else f"is not graded ({reading.problem})"
        sentences = [f"the oracle {outcome} in the posture {stage.posture.name}"]
        needed, tried = self.fewest_allowances(stage.allow)
        if needed is not None:
            sentences.append(f"It passes with {as_flags(needed)}")
        elif len(tried) > 1:
            sentences.append("No --allow flag makes it pass")
        lost = {each.path: each for other in tried for each in self._control(other, "oracle").dropped}
        if lost and (needed is None or Allow.SHARED_VERIFIER in needed):
            sentences.append(f"It writes outside what crosses to the verifier: {listing(list(lost.values()))}")
        if control.remark:
            sentences.append(control.remark)
        return ". ".join(sentences)

    def fewest_allowances(self, base: Collection[Allow]) -> tuple[set[Allow] | None, list[Stage]]:
        """The smallest posture, from `base` up to the declared one, where the oracle passes; and the stages tried."""
        config = self.built.task.config
        listed = {allow for allow, mode in network_modes(config).items() if mode == "allowlist"}
        extras = in_order(declared_allowances(config) - listed - set(base))
        tried = []

        def passes(allow: set[Allow]) -> bool:
            try:
                reward = self.reading(stage := self.stage(allow), "oracle").reward
            except (PostureError, TaskError):
                return False
            tried.append(stage)
            return reward == 1

        def of_size(size: int) -> Iterator[set[Allow]]:
            return ({*base, *more} for more in combinations(extras, size))

        for size in range(len(extras) + 1):
            if size == 2 and not passes({*base, *extras}):
                break  # Not even Harbor's posture helps, so the ten or so between are not worth their time.
            if (found := next(filter(passes, of_size(size)), None)) is not None:
                return found, tried
        return None, tried

    def _control(self, stage: Stage, role: Role) -> Control:
        key = fingerprint(stage.key, role)

        def load_or_run() -> Control:
            if cached := self.cache.control(key):
                return cached
            control = self._run(stage, role)
            contract = _known_contract(stage) or ("reward-file" if wrote_reward(control.observation) else "exit-code")
            # A surprise may be an outage, so only the expected result outlives this run.
            if read_reward(contract, control.observation).reward == (role == "oracle") and not self.cancelled.is_set():
                self.cache.add_control(key, control)
            return control

        return self._controls.get(key, load_or_run)

    def _run(self, stage: Stage, role: Role) -> Control:
        with tempfile.TemporaryDirectory(dir=self.runtime.scratch) as folder:
            agent = Oracle() if role == "oracle" else Nop()
            execution = Execution(self.runtime, stage, agent, Path(folder), self.cancelled)
            execution.run()
            submission, record = execution.submission, execution.record
            remark = None
            if record and record.stop_reason != StopReason.FINISHED:
                remark = f"solve.sh did not finish ({record.stop_reason}): {record.detail or 'see its transcript'}"
            elif isinstance(output := execution.files.get("verifier/test-stdout.txt"), bytes) and output.strip():
                remark = f"The verifier's last words: {last_lines(output.decode(errors='replace'), 3)}"
            control = Control(
                observation=execution.observation or Observation(trouble=execution.refusal),
                changed=tuple(submission.paths) if submission else (),
                dropped=tuple(meaningful(submission.record().dropped)[:20]) if submission else (),
                remark=remark,
            )
        return Secrets(self.built.passed_env.values()).from_record(control)


def _known_contract(stage: Stage) -> Contract | None:
    declared = stage.task.config.metadata.fairtrial.reward
    return declared or ("reward-file" if stage.guard.verifier.names_reward_file else None)


def meaningful(dropped: Collection[Withheld]) -> list[Withheld]:
    return [each for each in dropped if each.reason not in BY_PRODUCTS and not is_machinery(each.path)]


def listing(withheld: list[Withheld]) -> str:
    shown = ", ".join(f"{each.path} ({each.reason})" for each in withheld[:8])
    return shown + (" and more" if len(withheld) > 8 else "")
