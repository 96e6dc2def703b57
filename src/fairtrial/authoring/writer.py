"""An agent in our own sandbox that writes a task's instruction, tests or solution, and repairs it."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fairtrial.audits.judge import frozen
from fairtrial.authoring.blueprint import DRAFT, TaskBlueprint
from fairtrial.authoring.codebase import File, Tree, is_byproduct, is_test, write_tree
from fairtrial.errors import FairtrialError
from fairtrial.sandbox.values import FileEntry
from fairtrial.trial.grading.changes import FileChange
from fairtrial.trial.grading.diff import render_diff
from fairtrial.trial.submission import read_saved

BRIEF = ".brief"
INSTRUCTION = f"{BRIEF}/instruction.md"
Runner = Callable[[Path], Path]
"""Runs the agent on a task's folder, and gives its submission."""
_SETTINGS = b'[metadata.fairtrial]\nreward = "exit-code"\nkeep = ["*"]\n\n[agent]\ntimeout_sec = 3600\n'
_SHORTEST_LINE, _MOST_LINES = 20, 2


def diff_of(before: Tree, after: Tree) -> bytes:
    def entry(name: str, tree: Tree) -> FileEntry | None:
        return (
            FileEntry(name, "file", 0o755 if tree[name].runs else 0o644, content=tree[name].content)
            if name in tree
            else None
        )

    names = (each for each in sorted(before.keys() | after.keys()) if before.get(each) != after.get(each))
    return render_diff([FileChange(each, entry(each, before), entry(each, after)) for each in names], "/")


def rewritten(blueprint: TaskBlueprint, run: Runner, feature: str | None, complaint: str | None) -> TaskBlueprint:
    """The agent sees the solved code. Only with a `feature` to write are its changes to that code kept."""
    brief = {
        INSTRUCTION: File(blueprint.instruction.encode()),
        f"{BRIEF}/solution.diff": File(
            diff_of(*({n: e for n, e in t.items() if not is_test(n)} for t in (blueprint.starter, blueprint.solved)))
        ),
    }
    values = {"command": blueprint.command, "feature": feature, "complaint": complaint, "brief": f"/app/{BRIEF}"}
    task = {
        "task.toml": File(_SETTINGS),
        "instruction.md": File(frozen.render("author", **values).encode()),
        "environment/Dockerfile": blueprint.dockerfile,
        "tests/test.sh": File(f"#!/bin/sh\ntest -s /app/{INSTRUCTION}\n".encode(), runs=True),
        **{f"environment/app/{name}": each for name, each in (blueprint.solved | brief).items()},
    }
    with tempfile.TemporaryDirectory() as scratch:
        write_tree(task, folder := Path(scratch, f"authoring-{blueprint.name}"))
        put, remove = read_saved(run(folder))
    written: dict[str, File | None] = {each.removeprefix("/app/"): None for each in remove if each.startswith("/app/")}
    written |= {
        e.path[5:]: File(e.read(), bool(e.mode & 0o100)) for e in put if e.kind == "file" and e.path.startswith("/app/")
    }
    instruction = (written.get(INSTRUCTION) or brief[INSTRUCTION]).content.decode(errors="replace")
    kept = {
        n: e for n, e in written.items() if not n.startswith(BRIEF) and not is_byproduct(n) and (feature or is_test(n))
    }
    solved = {name: each for name, each in (blueprint.solved | kept).items() if each}
    if not instruction.strip():
        raise FairtrialError("the authoring agent left the instruction empty")
    return replace(blueprint, solved=solved, instruction=instruction)


def instruction_complaint(blueprint: TaskBlueprint) -> str | None:
    if DRAFT in blueprint.instruction:
        return f"{INSTRUCTION} is still the draft; rewrite it, without its first line"
    old = b"\n".join(each.content for name, each in blueprint.starter.items() if name in blueprint.changes)
    lines = {line.strip() for each in blueprint.changes.values() if each for line in each.content.split(b"\n")}
    told = blueprint.instruction.encode()
    given = [
        e
        for e in lines
        if len(e) >= _SHORTEST_LINE
        and e in told
        and e not in old
        and not e.startswith((b"def ", b"function ", b"export ", b"public ", b"class ", b"*"))
    ]
    return f"the instruction gives away {len(given)} lines of the solution" if len(given) > _MOST_LINES else None
