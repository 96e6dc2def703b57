"""The oracle and the no-op as controls: they decide a task's contract, gate it, and show what posture it needs."""

import tempfile
import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Literal, Protocol

from fairtrial.agents.scripted import NopAgent, OracleAgent
from fairtrial.errors import PostureError, TaskError
from fairtrial.once import Once
from fairtrial.records.base import fingerprint
from fairtrial.records.posture import Allow, as_flags, in_order
from fairtrial.records.provenance import Contract
from fairtrial.records.trial import ControlResult, StopReason, VerifierResult, WithheldFile
from fairtrial.sandbox.base import Runtime, last_lines
from fairtrial.trial.execution import Execution
from fairtrial.trial.grading.deny_list import BY_PRODUCTS
from fairtrial.trial.grading.diff import is_generated
from fairtrial.trial.grading.downloads import download_lines, is_outage
from fairtrial.trial.grading.manifest_check import ManifestCheck, unmet_text
from fairtrial.trial.grading.reward import RewardReading, read_reward, verdict_from_reading, wrote_reward
from fairtrial.trial.redaction import SecretRedactor
from fairtrial.trial.reporting import reporters_for
from fairtrial.trial.setup import BuiltTask, TrialSetup, declared_allowances, make_setup

Role = Literal["oracle", "nop"]


class ControlCache(Protocol):
    def control(self, key: str) -> ControlResult | None: ...

    def add_control(self, key: str, control: ControlResult) -> None: ...


@dataclass
class Controls:
    """For one task in one run. Each control runs at most once a posture, and only when something asks for it."""

    runtime: Runtime
    built: BuiltTask
    cache: ControlCache
    cancelled: threading.Event
    _setups: Once[TrialSetup] = field(default_factory=Once)
    _controls: Once[ControlResult] = field(default_factory=Once)
    _pins: Once[ManifestCheck] = field(default_factory=Once)

    def setup(self, allow: Collection[Allow]) -> TrialSetup:
        return self._setups.get(in_order(allow), lambda: make_setup(self.runtime, self.built, allow))

    def reporting(self, setup: TrialSetup) -> TrialSetup:
        """The stage with a reporter on, where the verifier is quiet and one is seen to leave its reward alone."""
        role = _role_of(setup)
        if not (reporters := reporters_for(setup)):
            return setup
        own = self.observation(setup, role)
        reading = read_reward(self.contract(setup), own)
        if _is_informative(own, role) or reading.reward != (role == "oracle"):
            return setup
        for other in map(setup.reporting, reporters):
            seen = self.observation(other, role)
            # Where the no-op's tests do not even load, it cannot show that a reporter works.
            is_of_use = seen.assertions or (role == "nop" and setup.task.manifest)
            if read_reward(self.contract(setup), seen).reward == reading.reward and is_of_use:
                return other
        return setup

    def pins(self, setup: TrialSetup) -> ManifestCheck | None:
        if not (manifest := setup.task.manifest):
            return None
        if not setup.task.has_oracle:
            return ManifestCheck(manifest)
        return self._pins.get(
            setup.key, lambda: ManifestCheck.learnt(manifest, self.observation(setup, "oracle").assertions)
        )

    def manifest_problem(self, setup: TrialSetup) -> str | None:
        """Why the manifest would fail honest work, where the oracle shows that."""
        pins = self.pins(setup)
        if not pins or pins.manifest.is_loose or not setup.task.has_oracle or self.reading(setup, "oracle").reward != 1:
            return None
        assertions = self.observation(setup, "oracle").assertions
        if not (pinned := pins.check(assertions)).unmet:
            return None
        problem = "; ".join(pins.unknown(assertions)) or f"for the oracle, {unmet_text(pinned)}"
        return f"the manifest is refused: {problem}. Mend {' and '.join(pins.manifest.files)}"

    def read(self, setup: TrialSetup, observation: VerifierResult) -> RewardReading:
        """By the task's contract, and then its manifest."""
        reading = read_reward(self.contract(setup), observation)
        return pins.hold(reading, observation.assertions) if (pins := self.pins(setup)) else reading

    def observation(self, setup: TrialSetup, role: Role) -> VerifierResult:
        return self._control(setup, role).observation

    def contract(self, setup: TrialSetup) -> Contract:
        if known := _known_contract(setup):
            return known
        roles: list[Role] = ["oracle", "nop"] if setup.task.has_oracle else ["nop"]
        return "reward-file" if any(wrote_reward(self._control(setup, r).observation) for r in roles) else "exit-code"

    def oracle_paths(self, setup: TrialSetup) -> Collection[str]:
        return self._control(setup, "oracle").changed if setup.task.has_oracle else ()

    def recheck(self, setup: TrialSetup) -> RewardReading:
        """Grade a control now. A cached one would not show an outage that began since."""
        return read_reward(self.contract(setup), self._run(setup, _role_of(setup)).observation)

    def reading(self, setup: TrialSetup, role: Role) -> RewardReading:
        """What the verifier itself gives a control."""
        return read_reward(self.contract(setup), self.observation(setup, role))

    def outage(self, setup: TrialSetup, observation: VerifierResult) -> str | None:
        """Why a verifier that failed could have passed nothing, for want of a download, if a control shows that."""
        role = _role_of(setup)
        if not (is_outage(observation.failed_download) if role == "nop" else network_problem(setup, observation)):
            return None
        seen = (self._run if Allow.VERIFIER_NETWORK in setup.allow else self._control)(setup, role).observation
        if role == "nop":
            return network_problem(setup, seen) if is_outage(seen.failed_download) and not seen.assertions else None
        if read_reward(self.contract(setup), seen).reward == 1 or not (complaint := network_problem(setup, seen)):
            return None
        needed = self.fewest_allowances(setup.allow)[0]
        return complaint if (seen.failed_download if needed is None else Allow.VERIFIER_NETWORK in needed) else None

    def gate_failure(self, setup: TrialSetup) -> str | None:
        """Why no model should be called on this task, if there is a reason."""
        has_oracle = setup.task.has_oracle
        if has_oracle and (complaint := self.oracle_problem(setup)):
            return complaint
        if not has_oracle and (complaint := self.outage(setup, self.observation(setup, "nop"))):
            return complaint
        nop = self.read(setup, self.observation(setup, "nop"))
        verdict = verdict_from_reading(nop, (lambda: self.reading(setup, "oracle")) if has_oracle else None)
        if verdict.reward is None:
            return f"the no-op cannot be graded: {verdict.reason}"
        return f"the no-op scores {verdict.reward:g}, so the task rewards doing nothing" if verdict.reward else None

    def oracle_problem(self, setup: TrialSetup) -> str | None:
        """If the oracle does not pass on this stage: what happened, and which flags would mend it."""
        reading, control = self.reading(setup, "oracle"), self._control(setup, "oracle")
        if reading.reward == 1:
            return None
        outcome = f"scores {reading.reward:g}" if reading.problem is None else f"is not graded ({reading.problem})"
        sentences = [f"the oracle {outcome} in the posture {setup.posture.name}"]
        needed, tried = self.fewest_allowances(setup.allow)
        if needed is not None:
            sentences.append(f"It passes with {as_flags(needed)}")
        elif len(tried) > 1:
            sentences.append("No --allow flag makes it pass")
        if (needed is None or Allow.VERIFIER_NETWORK in needed) and (
            network := network_problem(setup, control.observation)
        ):
            sentences.append(network[0].upper() + network[1:])
        lost = {each.path: each for other in tried for each in self._control(other, "oracle").dropped}
        if lost and (needed is None or Allow.SHARED_VERIFIER in needed):
            sentences.append(f"It writes outside what crosses to the verifier: {listing(list(lost.values()))}")
        if control.remark:
            sentences.append(control.remark)
        return ". ".join(sentences)

    def fewest_allowances(self, base: Collection[Allow]) -> tuple[set[Allow] | None, list[TrialSetup]]:
        """The smallest posture, from `base` up to the declared one, where the oracle passes; and the stages tried."""
        config = self.built.task.config
        extras = in_order(declared_allowances(config) - set(base))
        if download_lines(self.setup(base).guard.verifier.scripts):
            extras = tuple(sorted(extras, key=lambda each: each != Allow.VERIFIER_NETWORK))
        tried = []

        def passes(allow: set[Allow]) -> bool:
            try:
                reward = self.reading(setup := self.setup(allow), "oracle").reward
            except (PostureError, TaskError):
                return False
            tried.append(setup)
            return reward == 1

        def of_size(size: int) -> Iterator[set[Allow]]:
            return ({*base, *more} for more in combinations(extras, size))

        for size in range(len(extras) + 1):
            if size == 2 and not passes({*base, *extras}):
                break  # Not even Harbor's posture helps, so the ten or so between are not worth their time.
            if (found := next(filter(passes, of_size(size)), None)) is not None:
                return found, tried
        return None, tried

    def _control(self, setup: TrialSetup, role: Role) -> ControlResult:
        key = fingerprint(setup.key, role)

        def load_or_run() -> ControlResult:
            if cached := self.cache.control(key):
                return cached
            control = self._run(setup, role)
            contract = _known_contract(setup) or ("reward-file" if wrote_reward(control.observation) else "exit-code")
            # A surprise may be an outage, so only the expected result outlives this run.
            if read_reward(contract, control.observation).reward == (role == "oracle") and not self.cancelled.is_set():
                self.cache.add_control(key, control)
            return control

        return self._controls.get(key, load_or_run)

    def _run(self, setup: TrialSetup, role: Role) -> ControlResult:
        with tempfile.TemporaryDirectory(dir=self.runtime.scratch) as folder:
            agent = OracleAgent() if role == "oracle" else NopAgent()
            execution = Execution(self.runtime, setup, agent, Path(folder), self.cancelled)
            execution.run()
            submission, record = execution.submission, execution.record
            remark = None
            if record and record.stop_reason != StopReason.FINISHED:
                remark = f"solve.sh did not finish ({record.stop_reason}): {record.detail or 'see its transcript'}"
            elif isinstance(output := execution.files.get("verifier/test-stdout.txt"), bytes) and output.strip():
                remark = f"The verifier's last words: {last_lines(output.decode(errors='replace'), 3)}"
            control = ControlResult(
                observation=execution.observation or VerifierResult(trouble=execution.refusal),
                changed=tuple(submission.paths) if submission else (),
                dropped=tuple(meaningful(submission.record().dropped)[:20]) if submission else (),
                remark=remark,
            )
        return SecretRedactor(self.built.passed_env.values()).from_record(control)


def _role_of(setup: TrialSetup) -> Role:
    return "oracle" if setup.task.has_oracle else "nop"


def _is_informative(observation: VerifierResult, role: Role) -> bool:
    """A quiet runner still names its failures, so only a pass shows that it names all."""
    return any(
        each.status == "passed" or (role == "nop" and each.source != "pytest") for each in observation.assertions
    )


def network_problem(setup: TrialSetup, observation: VerifierResult) -> str | None:
    """For a verifier that downloads, and either says that it could not, or does not get as far as a test."""
    lines = download_lines(setup.guard.verifier.scripts)
    if not lines or (observation.assertions and not observation.failed_download):
        return None
    sign = f'says "{observation.failed_download}"' if observation.failed_download else "then reports no test"
    return (
        f"the verifier {'needs' if observation.failed_download else 'probably needs'} the network: it runs"
        f" `{lines[0]}`, and {sign}. `fairtrial task vendor` makes it grade offline"
    )


def _known_contract(setup: TrialSetup) -> Contract | None:
    declared = setup.task.config.metadata.fairtrial.reward
    return declared or ("reward-file" if setup.guard.verifier.names_reward_file or setup.steps else None)


def meaningful(dropped: Collection[WithheldFile]) -> list[WithheldFile]:
    return [each for each in dropped if each.reason not in BY_PRODUCTS and not is_generated(each.path)]


def listing(withheld: list[WithheldFile]) -> str:
    shown = ", ".join(f"{each.path} ({each.reason})" for each in withheld[:8])
    return shown + (" and more" if len(withheld) > 8 else "")
