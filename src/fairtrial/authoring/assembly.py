"""Making a blueprint a task: its assertions are found by running them."""

import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from fairtrial.agents.scripted import OracleAgent
from fairtrial.authoring.blueprint import TaskBlueprint, holders
from fairtrial.authoring.codebase import File, Tree, write_tree
from fairtrial.authoring.repair.drafts import draft
from fairtrial.authoring.scrubbing import secrets_in
from fairtrial.errors import InputError, TaskError
from fairtrial.gates.context import GateContext, GateOptions
from fairtrial.gates.pinning import manifest_of
from fairtrial.gates.submissions import GradedSubmission
from fairtrial.runs.context import WorkerContext
from fairtrial.sandbox.base import last_lines
from fairtrial.tasks.manifest import F2P, P2P, load_manifest, write_manifest

_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_PASSED = re.compile(
    rb"PASSED \S|.* \.\.\. ok$|ok$|\s*ok \d*(?!.*# (?i:skip|todo))|\s*(\xe2\x9c[\x93\x94]|\xe2\x88\x9a|\[x\]) "
)
_INTERRUPTED = re.compile(rb"(?m)^(.*? \.\.\. )(?!ok$).*\n(?:(?!.* \.\.\. ).*\n)*?ok$")
_NOISE = re.compile(rb"[0-9\r]|\s*(\([\d. ]*m?s\)|# time=.*)\s*$")


@dataclass(frozen=True)
class AssembledTask:
    files: Tree
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]
    withheld: tuple[str, ...]


def check_clean(tree: Tree) -> None:
    if found := list(secrets_in(tree)):
        head = "the secret scan is not clean; take these out, or leave their files out with --exclude:"
        raise InputError("\n  ".join([head, *found[:20]]))


def assemble(worker: WorkerContext, blueprint: TaskBlueprint) -> AssembledTask:
    """A TaskError says why the tests do not make a task."""
    if not any(blueprint.changes.values()):
        raise TaskError("the solution changes no file but tests")
    if not blueprint.tests:
        raise TaskError("the codebase has no file of tests; add some, or have --model write them")
    check_clean(files := blueprint.files((), None))
    with tempfile.TemporaryDirectory(dir=worker.runtime.scratch) as scratch:
        write_tree(files, folder := Path(scratch))
        context = GateContext(worker, draft(worker, folder, blueprint.name, {}), GateOptions(repeats=2))
        oracle = context.oracle
        said = last_lines(_output(oracle).decode(errors="replace"), 8) or oracle.reading.problem
        if "passed" not in oracle.statuses.values():
            raise TaskError(
                f"with the solution, `{blueprint.command}` names no test that passes. Its last words: {said}"
            )
        if not isinstance(found := manifest_of(context), str) and found.lists:
            write_manifest(folder, *found.lists)
        if not (manifest := load_manifest(folder)) or not manifest.fail_to_pass:
            raise TaskError("no test fails without the solution and passes with it")
        pinned = {name: File((folder / name).read_bytes()) for name in (F2P, P2P)}
        again = context.grade(OracleAgent(), guarded=False)
    passes = _steady(*(_passes(each) for each in (oracle, again)))
    if len(passes) < len(manifest.names):
        raise TaskError(f"`{blueprint.command}` does not print a line for each test that passes; have it print TAP")
    unchanged = {name: each for name, each in blueprint.tests.items() if blueprint.starter.get(name) == each}
    withheld = holders(manifest.fail_to_pass, blueprint.tests) & unchanged.keys()
    exits_well = all(_output(each).endswith(b"exit code 0\n") for each in (oracle, again))
    files = blueprint.files(withheld, b"".join(each + b"\n" for each in passes), needs_exit_zero=exits_well)
    hidden = withheld | (blueprint.tests.keys() - unchanged.keys())
    return AssembledTask(files | pinned, manifest.fail_to_pass, manifest.pass_to_pass, tuple(sorted(hidden)))


def _output(attempt: GradedSubmission) -> bytes:
    return attempt.logs.get("test-stdout.txt", b"")


def _passes(attempt: GradedSubmission) -> list[bytes]:
    lines = _INTERRUPTED.sub(rb"\1ok", _COLOUR.sub(b"", _output(attempt))).split(b"\n")
    return sorted(_NOISE.sub(b"", each).strip() for each in lines if _PASSED.match(each.rstrip()))


def _steady(one: list[bytes], other: list[bytes]) -> list[bytes]:
    return list((Counter(one) & Counter(other)).elements())
