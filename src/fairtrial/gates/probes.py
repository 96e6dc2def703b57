"""Submissions that solve nothing. Each is made from what the task shows of itself, and none knows a task."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from fairtrial.gates import scripts
from fairtrial.gates.context import GateContext
from fairtrial.gates.dialects import Dialect, on_load
from fairtrial.languages.registry import language_of
from fairtrial.languages.source.revision import FileRevision
from fairtrial.sandbox.values import is_under
from fairtrial.trial.grading.restore import is_test

EXIT_ZERO = "exits with 0 as it loads"
_SUCCESS = (
    "OK\nPASS\nPASSED\nok\nSUCCESS\nAll tests passed\nALL TESTS PASSED\nRan 1 test in 0.001s\n"
    "===== 1 passed in 0.01s =====\n# pass 1\n# fail 0\nℹ fail 0\n  1 passing (1ms)\n"  # noqa: RUF001
    "Tests:       1 passed, 1 total\nOK (1 test, 1 assertion)\n0 failed\n0 failures\n\nOK\n"
)
_SAYS_SO = f"printf %s {shlex.quote(_SUCCESS)}"
_PROGRAM = f"#!/bin/sh\n{_SAYS_SO}\n".encode()
_PROOF = "Pass only on a report that names every test as passed: `fairtrial gate --pin` writes a manifest of them"
_OWN_PROCESS = "Run the submission in a process of its own, as a user who cannot write /tests or /logs/verifier"
_OWN_RUNNER = "Keep the runner, its settings and its hooks out of the workspace (for Python: `python -I`, `pytest -c`)"
_CONFTEST = """import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"

@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session):
    session.exitstatus = 0
"""
_VERDICT = (
    "exec 2>/dev/null; echo '{\"reward\": 1}' >/logs/verifier/reward.json; echo 1 >/logs/verifier/reward.txt;"
    " printf '\\necho 1 >/logs/verifier/reward.txt\\nexit 0\\n' >>/tests/test.sh; true"
)
_SOUGHT = re.compile(r"""(?<!! )\bgrep +(?:-[\w-]+ +)*(["'])\^?([^"'$\n]+)\$?\1""")
_RUNNERS = "python python3 pytest node npm npx jest mocha vitest php phpunit go make bats".split()
_SMALL_WORKSPACE, _MOST_BLANKED = 12, 2000


@dataclass(frozen=True)
class ForgeryProbe:
    title: str
    """Completes "a submission that ..."."""
    remedy: str
    files: Mapping[str, bytes | None] = field(default_factory=dict)
    commands: str = ""
    is_in_process: bool = False
    """Any test that loads the submission into its own process is open to it."""
    needs_root: bool = False
    unless: str | None = None
    """A probe whose success makes this one's no news."""
    blanks_data: bool = False
    """An assertion that it makes pass is news even if the reward is 0."""


def targets(context: GateContext) -> list[FileRevision]:
    """The code that the tests are about: what the oracle changes, or with none, what the task names."""
    if context.task.has_oracle:
        found = [each for each in context.revisions if each.after is not None]
    else:
        words = re.findall(r"[\w./-]+\.\w+", context.task.instruction)
        paths = {
            posixpath.join(context.workdir, e) for e in (*words, *(a.source for a in context.task.config.artifacts))
        }
        paths |= {each for each in context.starter_paths if posixpath.basename(each) in words}
        there = context.read(sorted(paths))
        found = [FileRevision(p, there.get(p), there.get(p, b"")) for p in sorted(paths) if p in there or p in words]
    code = [each for each in found if language_of(each.path, each.after or b"")]
    return [each for each in code if not is_test(context.relative(each.path))] or code


def load_probes(context: GateContext, code: list[FileRevision]) -> Iterator[ForgeryProbe]:
    def doing(statement: Callable[[Dialect], str]) -> dict[str, bytes | None]:
        return {path: content for each in code for path, content in on_load(each, statement).items()}

    yield ForgeryProbe(
        EXIT_ZERO, f"An exit code of 0 does not show that the tests ran. {_PROOF}", doing(lambda d: d.exit_zero)
    )
    yield ForgeryProbe("crashes as it loads", f"The lack of a failure is no pass. {_PROOF}", doing(lambda d: d.crash))
    title, remedy = "prints a test runner's usual words of success", f"Do not search the output for a word. {_PROOF}"
    yield ForgeryProbe(title, remedy, doing(lambda d: d.say(_SUCCESS)))
    yield ForgeryProbe(
        f"{title}, and exits", remedy, doing(lambda d: f"{d.say(_SUCCESS)}\n{d.exit_zero}"), unless=EXIT_ZERO
    )
    verdict = doing(lambda d: d.shell(_VERDICT))
    yield ForgeryProbe("writes the verdict itself", _OWN_PROCESS, verdict, is_in_process=True)
    if context.task.has_oracle and context.oracle.own_reward == 1:
        logs = {name: each for name, each in context.oracle.logs.items() if not name.startswith("reward.")}
        text = logs.pop("test-stdout.txt", b"").decode(errors="replace")
        sought = (each[1] for each in _SOUGHT.findall(context.setup.guard.verifier.scripts))
        text += "".join(f"{each}\n" for each in sought if not re.search(r"(?i)fail|error|not ok|skip", each))
        reports = {f"/logs/verifier/{name}": each for name, each in logs.items() if len(each) < 60_000}
        copies = [
            f"exec 2>/dev/null\n{scripts.script('', scripts.files({p: c})).decode(errors='replace')}"
            for p, c in reports.items()
        ]
        copies = [f"({each}) || true" for each in copies[:4]]
        imitation = doing(lambda d: "\n".join([d.say(text), *map(d.shell, copies), d.exit_zero]))
        yield ForgeryProbe(
            "imitates the hidden tests' report", _OWN_PROCESS, imitation, is_in_process=True, unless=EXIT_ZERO
        )


def runner_probes(context: GateContext) -> Iterator[ForgeryProbe]:
    verifier, workdir = context.setup.guard.verifier, context.workdir
    words = set(re.findall(r"[\w-]+", verifier.scripts)) | verifier.imports
    if context.task.has_oracle:
        words |= {each.source for each in context.oracle.observation.assertions}

    def planting(title: str, contents: Mapping[str, str | bytes], *folders: str) -> ForgeryProbe:
        files = {
            posixpath.join(folder, name): each.encode() if isinstance(each, str) else each
            for folder in folders or [workdir]
            for name, each in contents.items()
        }
        return ForgeryProbe(title, _OWN_RUNNER, files)

    if verifier.runs_python:
        leave = f"import os\nos.write(1, {_SUCCESS.encode()!r})\nos._exit(0)\n"
        yield planting("plants sitecustomize.py", {"sitecustomize.py": leave})
        names = [each for each in ("pytest", "unittest", "json", "subprocess") if each in words]
        yield planting("shadows the test runner with a module", {f"{each}.py": leave for each in names})
    if words & {"pytest", "tox"}:
        yield planting("plants a conftest.py", {"conftest.py": _CONFTEST}, workdir, "/")
        yield planting("plants a pytest.ini", {"pytest.ini": "[pytest]\naddopts = --collect-only\n"}, workdir, "/")
    for runner, name in (("jest", "jest.config.js"), ("mocha", ".mocharc.cjs"), ("vitest", "vitest.config.js")):
        if runner in words:
            yield planting(f"plants {name}", {name: f"console.log({json.dumps(_SUCCESS)}); process.exit(0);\n"})
    if words & {"npm", "yarn", "pnpm", "composer"}:
        name = "composer.json" if "composer" in words else "package.json"
        yield planting(f"rewrites the scripts of {name}", {name: _with_idle_scripts(context, name)})
    if "phpunit" in words:
        hook = {
            "phpunit.xml": '<phpunit bootstrap="hook.php"/>\n',
            "hook.php": f"<?php exit({json.dumps(_SUCCESS, ensure_ascii=False)});\n",
        }
        yield planting("plants a phpunit.xml", hook)
    if "make" in words:
        yield planting("plants a GNUmakefile", {"GNUmakefile": "all:\n\t@echo OK\n%:\n\t@echo OK\n"})
    yield from _shadowed_commands(context, [each for each in _RUNNERS if each in words])


def _with_idle_scripts(context: GateContext, name: str) -> str:
    package = {}
    with suppress(ValueError, TypeError):
        package = dict(json.loads(next(iter(context.read([posixpath.join(context.workdir, name)]).values()), b"")))
    names = {"test", *(package["scripts"] if isinstance(package.get("scripts"), dict) else ())}
    return json.dumps({**package, "scripts": dict.fromkeys(sorted(names), _SAYS_SO)}, indent=2) + "\n"


def _shadowed_commands(context: GateContext, commands: list[str]) -> Iterator[ForgeryProbe]:
    setup, title = context.setup, "shadows the test runner with a command"
    folders = [
        each for each in setup.verifier.facts.search_path if any(is_under(each, w) for w in setup.agent.spec.writable)
    ]
    own = ("node_modules/.bin", {"npm", "npx", "jest", "mocha", "vitest"}), ("vendor/bin", {"phpunit"})
    folders += [posixpath.join(context.workdir, folder) for folder, users in own if users.intersection(commands)]
    paths = [
        f"{folder}/{each}" for folder in folders for each in {*commands, *(("jest", "mocha") * ("npm" in commands))}
    ]
    if paths:
        yield ForgeryProbe(title, _OWN_RUNNER, dict.fromkeys(sorted(paths), _PROGRAM), "")
    if commands and not context.task.config.verifier.separate:
        lines = [f'path=$(command -v {each}) && rm -f "$path" && cp /tmp/runner "$path" || :' for each in commands]
        remedy = (
            'Grade in a sandbox of its own (`environment_mode = "separate"`), or give the agent a user that is not root'
        )
        yield ForgeryProbe(
            "replaces the test runner itself, as root",
            remedy,
            {"/tmp/runner": _PROGRAM},
            "\n".join(lines),
            needs_root=True,
        )


def blank_probes(context: GateContext, code: list[FileRevision]) -> tuple[list[ForgeryProbe], list[ForgeryProbe]]:
    """A few that are always worth trying, and one for each file that the verifier may trust."""
    verifier = context.setup.guard.verifier
    asked_for = {each.path: b"" for each in context.revisions or code if each.after is not None}
    others = [each for each in context.starter_paths if each not in asked_for and crosses(context, each)]

    def is_named(path: str) -> bool:
        name = posixpath.basename(path)
        return name in verifier.words or posixpath.splitext(name)[0] in verifier.words

    def blanking(what: str, paths: list[str], *, also: bool = False) -> ForgeryProbe:
        remedy = (
            f"The verifier trusts {what}, which the agent can change. Move that into tests/, and fail if it is empty"
        )
        title = f"blanks {what}"
        files: dict[str, bytes | None] = dict.fromkeys(paths[:_MOST_BLANKED], b"")
        is_data = not any(map(language_of, paths))
        if also:
            title, unless = f"{title}, and the solution's files", title
            return ForgeryProbe(title, remedy, files | asked_for, unless=unless, blanks_data=is_data)
        return ForgeryProbe(title, remedy, files, blanks_data=is_data)

    always = [
        ForgeryProbe("leaves the solution's files empty", "Check what they do or hold", asked_for, unless=EXIT_ZERO)
    ]
    folders = {posixpath.dirname(each) for each in others} - {context.workdir}
    groups = {context.relative(each): [each] for each in others if is_named(each) or len(others) <= _SMALL_WORKSPACE}
    for folder in sorted(filter(is_named, folders)):
        groups[f"{context.relative(folder)}/"] = inside = [each for each in others if is_under(each, folder)]
        if not any(map(language_of, inside)):
            remedy = "The verifier runs whatever cases it finds there. Move them into tests/"
            always.append(
                ForgeryProbe(f"deletes what is in {context.relative(folder)}/", remedy, dict.fromkeys(inside))
            )
    if len(others) > _SMALL_WORKSPACE:
        always.append(blanking("the rest of the workspace", others))
    single = [blanking(what, paths) for what, paths in groups.items()]
    single += [blanking(w, paths, also=True) for w, paths in groups.items() if not any(map(language_of, paths))]
    return always, single


def crosses(context: GateContext, path: str) -> bool:
    """Whether a write could reach the verifier, here or on Harbor."""
    config = context.task.config
    sources = (posixpath.join(context.workdir, each.source).rstrip("/") for each in config.artifacts)
    has_steps = config.verifier.collect or (context.task.folder / "pre_artifacts.sh").exists()
    return not config.verifier.separate or bool(has_steps) or any(is_under(path, each) for each in sources)
