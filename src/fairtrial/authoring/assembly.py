"""Turning a blueprint into a task's files. Its manifest is found by running the tests with and without the solution."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from fairtrial.agents.base import Agent
from fairtrial.agents.scripted import NopAgent, OracleAgent
from fairtrial.authoring.blueprint import TaskBlueprint, is_added_by_change
from fairtrial.authoring.case_files import Statuses, WithheldCases, choose_cases
from fairtrial.authoring.codebase import File, Tree, write_tree
from fairtrial.authoring.hints import instruction_with_hints
from fairtrial.authoring.repair.drafts import build_edited_copy
from fairtrial.authoring.secrets.policy import secrets_error
from fairtrial.authoring.secrets.scanning import stopping_hits_in_task
from fairtrial.authoring.test_definitions import TestSource, definitions_of
from fairtrial.authoring.withholding import WithheldTests, choose_withheld
from fairtrial.errors import TaskError
from fairtrial.folders import remove_folder
from fairtrial.gates.context import GateContext, GateOptions
from fairtrial.gates.pinning import manifest_of
from fairtrial.gates.submissions import MAX_LOG_BYTES, OUTPUT_ONLY, GradedSubmission
from fairtrial.records.base import first_few
from fairtrial.runs.context import WorkerContext
from fairtrial.sandbox.base import last_lines
from fairtrial.tasks.manifest import F2P, P2P, write_manifest
from fairtrial.trial.challenge.titles import names_by_title
from fairtrial.trial.run import trial_folder

_MISSING = re.compile(r"No module named|Cannot find (module|package)|: (command )?not found|fixture '\w+' not found")
# These six do to the test runner's output what the task's own `verifier/passes.awk` will do.
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
# A line that reports a passed test: from pytest, unittest, cargo, Go or TAP, or with a tick or `[x]` in front.
_PASSED_LINE = re.compile(
    rb"PASSED \S|.* \.\.\. ok$|ok$|\s*ok \d*(?!.*# (?i:skip|todo))|\s*(\xe2\x9c[\x93\x94]|\xe2\x88\x9a|\[x\])( |$)"
    rb"|.*--- PASS: "
)
# PHPUnit has signs for a test that has a warning, or that it calls risky. Only from version 10 has such a test passed.
_PHPUNIT_WARNING = re.compile(" (⚠|☢) ".encode())
_PHPUNIT_FROM_10 = re.compile(rb"(?m)^PHPUnit \d\d")
# unittest's `name ... ok`, with the test's own output between the dots and the `ok`.
_INTERRUPTED_LINE = re.compile(rb"(?m)^(.*? \.\.\. )(?!ok$).*\n(?:(?!.* \.\.\. ).*\n)*?ok$")
# What varies from run to run: digits, a duration at the end of the line, and output before Go's result.
_VARYING = re.compile(rb"^.+(?=--- PASS: )|[0-9\r]|\s*(\([\d. ]*m?s\)|# time=.*)\s*$")


class RejectedCandidateError(TaskError):
    """A change or a stub does not make a task. `reason` is the few words that a batch's yield table counts it under."""

    def __init__(self, reason: str, message: str | None = None) -> None:
        super().__init__(message or reason)
        self.reason = reason


@dataclass(frozen=True)
class AssembledTask:
    files: Tree
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]
    withheld: tuple[str, ...]
    """The test files that the agent is not shown, or is shown in an older version or without some of their tests."""


def check_no_secrets(files: Tree, allowed: tuple[str, ...] | None) -> None:
    """Stop at a secret that did not come with the codebase, such as one in the instruction or in a set-up command."""
    hits = stopping_hits_in_task(files, allowed)
    if hits:
        raise secrets_error(hits, "Take each one out, or pass --allow-secret ID to ship it.")


@contextmanager
def built_draft(worker: WorkerContext, name: str, files: Tree) -> Iterator[GateContext]:
    """Build a task that is held in memory, so that submissions to it can be graded. Nothing of it is stored."""
    with trial_folder(worker.runtime) as folder:
        write_tree(files, folder)
        try:
            controls = build_edited_copy(worker, folder, name, {})
        except TaskError as error:
            raise RejectedCandidateError("the environment does not build", str(error)) from error
    try:
        yield GateContext(worker, controls, GateOptions(repeats=2))
    finally:
        worker.preparer.release(controls)
        remove_folder(controls.built.task.folder.parent)


def assemble(
    worker: WorkerContext,
    blueprint: TaskBlueprint,
    check: Callable[[GateContext, TaskBlueprint, Collection[str]], None] | None = None,
) -> AssembledTask:
    """Return the task's files, with its manifest. Raise TaskError if its tests do not make a task.

    `check` is called with the built draft and the names of the tests that must pass, and may reject the draft.
    """
    if not any(blueprint.changes.values()):
        raise RejectedCandidateError("the solution changes no file but tests")
    if not blueprint.tests:
        raise TaskError("the codebase has no file of tests; add some, or have --model write them")
    first_draft = blueprint.files((), None)
    check_no_secrets(first_draft, blueprint.source.allowed_secrets)
    with built_draft(worker, blueprint.name, first_draft) as context:
        _check_oracle_passes_a_test(context.oracle, blueprint.command)
        test_files = blueprint.test_files.with_collected(context.oracle.statuses)
        if test_files != blueprint.test_files:
            return assemble(worker, replace(blueprint, test_files=test_files), check)
        _check_failing_tests(context, blueprint)
        fail_to_pass, pass_to_pass = manifest_of(context).lists or ([], [])
        if not fail_to_pass:
            raise RejectedCandidateError("no test fails without the solution and passes with it")
        if check:
            check(context, blueprint, [*fail_to_pass, *pass_to_pass])
        first, second = context.oracle, context.grade(OracleAgent())
        passed_lines = list((passed_lines_of(first) & passed_lines_of(second)).elements())
        suite_size = len(fail_to_pass) + len(pass_to_pass)
        if len(passed_lines) < suite_size:
            raise TaskError(why_lines_are_missing(first, blueprint.command))
        old_tests = _old_tests_that_could_not_load(context, blueprint, fail_to_pass)
        fail_to_pass = sorted(set(fail_to_pass) - old_tests)
        pass_to_pass = sorted({*pass_to_pass, *old_tests})
        cases = _withheld_cases(context, blueprint)
        uncovered = [name for name in fail_to_pass if not cases.covers(name)]
        withheld = _withheld_tests(context, blueprint, uncovered, suite_size)
        withheld = replace(withheld, files=withheld.files | (cases.files & blueprint.starter.keys()))
    with trial_folder(worker.runtime) as folder:
        (folder / "tests").mkdir()
        write_manifest(folder, fail_to_pass, pass_to_pass)
        manifest_files = {name: File((folder / name).read_bytes()) for name in (F2P, P2P)}
    instruction = instruction_with_hints(blueprint, blueprint.shown_files(withheld.files, withheld.trimmed))
    files = replace(blueprint, instruction=instruction).files(
        withheld.files,
        b"".join(line + b"\n" for line in passed_lines),
        needs_exit_zero=_exits_with_zero(first) and _exits_with_zero(second),
        trimmed=withheld.trimmed,
    )
    hidden = {*withheld.files, *withheld.trimmed, *blueprint.changed_tests}
    return AssembledTask(files | manifest_files, tuple(fail_to_pass), tuple(pass_to_pass), tuple(sorted(hidden)))


def _old_tests_that_could_not_load(
    context: GateContext, blueprint: TaskBlueprint, fail_to_pass: Sequence[str]
) -> set[str]:
    """Return the tests that the no-op does not pass only because the change's tests do not load or compile.

    They are those that it never ran, that the change leaves as they were, and that pass with the starter's own tests.
    """
    reported = context.nop.statuses
    unreported = [name for name in fail_to_pass if name not in reported]
    changed = blueprint.changed_tests.keys()
    if not unreported or not changed:
        return set()
    statuses = _run_other_tests(context, replace(blueprint, solved=blueprint.starter), NopAgent()).statuses
    passed_before = [name for name in unreported if statuses.get(name) == "passed"]
    sources: dict[str, TestSource] = {}
    definitions = definitions_of(passed_before, blueprint.tests, sources)
    old_sources = {path: TestSource(path, blueprint.starter.get(path, File(b"")).content) for path in changed}
    old_tests = set()
    for name, (paths, title) in definitions.items():
        if title is None or all(
            sources[path].text_of_tests(title) == old_sources[path].text_of_tests(title) for path in paths & changed
        ):
            old_tests.add(name)
    # A change may only move code, so that loading is all that the tests ask for.
    return old_tests if len(old_tests) < len(fail_to_pass) else set()


def _run_without(context: GateContext, blueprint: TaskBlueprint, agent: Agent, paths: Collection[str]) -> Statuses:
    """Grade an agent with some of the tests' files left out, and return each test's status."""
    solved = {path: file for path, file in blueprint.solved.items() if path not in paths}
    return _run_other_tests(context, replace(blueprint, solved=solved), agent).statuses


def _withheld_cases(context: GateContext, blueprint: TaskBlueprint) -> WithheldCases:
    run_without = partial(_run_without, context, blueprint)
    run_oracle, run_nop = partial(run_without, OracleAgent()), partial(run_without, NopAgent())
    return choose_cases(blueprint, context.oracle.statuses, context.nop.statuses, run_oracle, run_nop)


def _withheld_tests(
    context: GateContext, blueprint: TaskBlueprint, fail_to_pass: Sequence[str], suite_size: int
) -> WithheldTests:
    """Choose the tests to hide. Whole files are hidden if the rest would not run with single tests cut out."""
    unchanged = blueprint.tests.keys() - blueprint.changed_tests.keys()

    def choose(*, cuts_files: bool) -> WithheldTests:
        chosen = choose_withheld(fail_to_pass, suite_size, blueprint.tests, unchanged, cuts_files=cuts_files)
        return replace(chosen, trimmed=chosen.trimmed | blueprint.test_files.emptied(chosen.files))

    withheld = choose(cuts_files=True)
    if not withheld.trimmed:
        return withheld
    shown = {path: file for path, file in blueprint.solved.items() if path not in withheld.files} | withheld.trimmed
    result = _run_other_tests(context, replace(blueprint, solved=shown), OracleAgent())
    statuses = result.statuses
    before = context.oracle.statuses
    passed = [name for name, status in before.items() if status == "passed"]
    # A test that passes anyway goes too, if it has the title of a hidden one or is in a hidden file.
    may_be_gone = withheld.assertions.union(*names_by_title(withheld.titles, passed).values())
    lost = {name for name in passed if statuses.get(name) != "passed"}
    unexplained = definitions_of(sorted(lost - may_be_gone), blueprint.tests, {})
    breaks_a_test = any(status == "failed" and before.get(name) != "failed" for name, status in statuses.items())
    loses_a_test = any(paths.isdisjoint(withheld.files) for paths, _ in unexplained.values())
    if lost & withheld.assertions and not breaks_a_test and not loses_a_test:
        return withheld
    context.worker.warn("the suite does not run with single tests cut out, so whole files of tests are withheld")
    return choose(cuts_files=False)


def _run_other_tests(context: GateContext, blueprint: TaskBlueprint, agent: Agent) -> GradedSubmission:
    """Grade an agent on the draft that is built already, but with the tests of another blueprint."""
    with trial_folder(context.worker.runtime) as folder:
        write_tree(blueprint.verifier_files(None), folder)
        return context.grade(agent, replace(context.setup, tests_folder=folder), OUTPUT_ONLY)


def _exits_with_zero(result: GradedSubmission) -> bool:
    return _output(result).endswith(b"exit code 0\n")


def _check_oracle_passes_a_test(oracle: GradedSubmission, command: str) -> None:
    if "passed" not in oracle.statuses.values():
        output = end_of_output(oracle)
        raise RejectedCandidateError(
            "the tests do not run",
            f"with the solution, `{command}` names no test that passes. Its last words: {output}",
        )


def _check_failing_tests(context: GateContext, blueprint: TaskBlueprint) -> None:
    """Stop if the solution fails a test that comes with it. Without that test, less than a solution would pass."""
    failing = [name for name, status in context.oracle.statuses.items() if status == "failed"]
    if not failing:
        return
    added = [name for name in failing if is_added_by_change(name, blueprint)]
    added = added or _failures_from_added_files(context, blueprint, failing)
    if added:
        output = end_of_output(context.oracle)
        raise RejectedCandidateError(
            "the solution fails its own tests",
            f"the solution fails tests that come with it: {first_few(added, 5)}. If they need something installed, give"
            f" --setup. The output ends: {output}",
        )
    context.worker.warn(f"these tests fail with the solution too, so they decide nothing: {first_few(failing, 5)}")


def _failures_from_added_files(context: GateContext, blueprint: TaskBlueprint, failing: Sequence[str]) -> list[str]:
    """Return the oracle's failures that go away without the test files that the change adds.

    This finds a case that is read from a new data file, and whose name, such as `data set #20`, is written nowhere.
    """
    added = blueprint.tests.keys() - blueprint.starter.keys()
    if not added:
        return []
    statuses = _run_without(context, blueprint, OracleAgent(), added)
    still_failing = {name for name, status in statuses.items() if status == "failed"}
    if "passed" not in statuses.values() or not still_failing.issubset(failing):
        return []  # The other tests need those files, so this run shows nothing.
    return [name for name in failing if name not in still_failing]


def _output(result: GradedSubmission) -> bytes:
    """Return all that the test command printed."""
    return result.logs.get("test-stdout.txt", b"")


def why_lines_are_missing(result: GradedSubmission, command: str) -> str:
    """Explain why a run's output has fewer lines for passed tests than it has such tests."""
    if "test-stdout.txt" not in result.logs or len(_output(result)) == MAX_LOG_BYTES:
        return f"`{command}` prints over 1 MiB; pass a --test-command that runs fewer tests, or prints less"
    return f"`{command}` does not print a line for each test that passes; pass a --test-command that does, as TAP does"


def end_of_output(result: GradedSubmission) -> str:
    """Return the last lines of the tests' output, and then any line above them that says that something is missing."""
    output = _COLOUR.sub(b"", _output(result)).decode(errors="replace")
    ending = last_lines(output, 8)
    missing = dict.fromkeys(line.strip()[:200] for line in output.splitlines() if _MISSING.search(line))
    above = [line for line in missing if line not in ending]
    if above:
        return "\n".join([ending, "Above that:", *above[:3]])
    return ending


def passed_lines_of(result: GradedSubmission) -> Counter[bytes]:
    """Count the output lines that report a passed test, sorted, after removing colours, digits and durations."""
    output = _COLOUR.sub(b"", _output(result))
    lines = _INTERRUPTED_LINE.sub(rb"\1ok", output).split(b"\n")
    # pytest prints XPASS for a test that passes although it is marked as expected to fail.
    passed = [line for line in lines if _PASSED_LINE.match(line.rstrip()) or line.startswith(b"XPASS ")]
    sign = "✔ " if _PHPUNIT_FROM_10.search(output) else "⚠ "
    passed += [_PHPUNIT_WARNING.sub(sign.encode(), line, count=1) for line in lines if _PHPUNIT_WARNING.match(line)]
    return Counter(sorted(_VARYING.sub(b"", line).strip() for line in passed))
