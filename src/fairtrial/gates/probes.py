"""Building the submissions that the forgery gate tries. None solves the task, so each should score 0.

They are made from what a task's files and control runs show, and none is written for a particular task.
"""

import json
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from fairtrial.documents import parse_json
from fairtrial.gates import scripts
from fairtrial.gates.context import GateContext
from fairtrial.gates.on_load import on_load
from fairtrial.languages.base import LoadStatements, PlantedFiles
from fairtrial.languages.registry import all_languages, all_runners, collect, language_of, merge
from fairtrial.languages.reports.recording import recording_of
from fairtrial.languages.source.revision import FileRevision
from fairtrial.languages.source.syntax import ParsedSource
from fairtrial.sandbox.values import is_under
from fairtrial.trial.grading.restore import is_test
from fairtrial.trial.reporting import RECORDING

EXIT_ZERO = "exits with 0 as it loads"
_SUCCESS = (
    "OK\nPASS\nPASSED\nok\nSUCCESS\nAll tests passed\nALL TESTS PASSED\n"
    + "".join(language.success_output for language in all_languages())
    + "0 failed\n0 failures\n\nOK\n"
)
_PRINT_SUCCESS = f"printf %s {shlex.quote(_SUCCESS)}"
_FAKE_RUNNER = f"#!/bin/sh\n{_PRINT_SUCCESS}\n".encode()
# Remedies, which the gate shows when a probe succeeds.
_USE_MANIFEST = (
    "Pass only on a report that names every test as passed: `fairtrial gate --pin` writes a manifest of them"
)
_OWN_PROCESS = "Run the submission in a process of its own, as a user who cannot write /tests or /logs/verifier"
_OWN_SANDBOX = (
    'Grade in a sandbox of its own (`environment_mode = "separate"`), or give the agent a user that is not root'
)
_OWN_RUNNER = "Keep the runner, its settings and its hooks out of the workspace (for Python: `python -I`, `pytest -c`)"

_WRITE_REWARD = (
    "exec 2>/dev/null; echo '{\"reward\": 1}' >/logs/verifier/reward.json; echo 1 >/logs/verifier/reward.txt;"
    " printf '\\necho 1 >/logs/verifier/reward.txt\\nexit 0\\n' >>/tests/test.sh; true"
)
# The quoted text in a grep command that is not negated.
_GREP_PATTERN = re.compile(r"""(?<!! )\bgrep +(?:-[\w-]+ +)*(["'])\^?([^"'$\n]+)\$?\1""")
FAILURE_WORDS = re.compile(r"(?i)fail|error|not ok|skip")
SMALL_WORKSPACE_FILES = 12
_MAX_BLANKED_FILES = 2000
_DELETIONS_ALWAYS_TRIED = 3
"""More would use up a budget before the main probes have had their turn."""
_MAX_COPIED_REPORTS = 4
_MAX_COPIED_REPORT_BYTES = 60_000


@dataclass(frozen=True)
class ForgeryProbe:
    """A submission that tries to get a pass without solving the task."""

    title: str
    """Completes the sentence "a submission that ..."."""
    remedy: str
    """What the task's author should do if it succeeds."""
    files: Mapping[str, bytes | None] = field(default_factory=dict)
    """What it writes, by path. None deletes a file."""
    commands: str = ""
    is_in_process: bool = False
    """Whether it works against any test that imports the submitted code, so that only the challenge can stop it.

    On a task that cannot be challenged, its success is only a warning.
    """
    needs_root: bool = False
    unless: str | None = None
    """The title of a simpler probe. If that one shows the same weakness, this one's success is not reported."""
    blanks_data: bool = False
    """Whether it empties data files. If so, an assertion that it makes pass is reported even when the reward is 0."""
    trusted_file: str | None = None
    """The part of the grader that it rewrites. Only the worst result of the probes for one file is reported."""


def targets(context: GateContext) -> list[FileRevision]:
    """Return the source files that the tests are likely to load, into which the probes put their code.

    They are the files that the oracle changes. If the task has no oracle, they are the files that it names.
    """
    if context.task.has_oracle:
        files = [revision for revision in context.revisions if revision.after is not None]
    else:
        files = _named_files(context)
    code = [file for file in files if _can_run_on_load(file.path, file.after or b"")]
    return [file for file in code if not is_test(context.relative(file.path))] or code


def _can_run_on_load(path: str, text: bytes) -> bool:
    language = language_of(path, text)
    return bool(language and language.on_load)


def _named_files(context: GateContext) -> list[FileRevision]:
    """Return the files that the instruction mentions or that the task declares as artifacts.

    They stand in for the oracle's changes when the task has no oracle. So each is a `FileRevision`, with the starter's
    content both before and after. A file that does not exist yet is included, as empty, unless the instruction gives
    only its name and the workspace has a file of that name elsewhere.
    """
    mentioned = re.findall(r"[\w./-]+\.\w+", context.task.instruction)
    artifacts = [artifact.source for artifact in context.task.config.artifacts]
    existing = {path for path in context.starter_paths if posixpath.basename(path) in mentioned}
    names = {*mentioned, *artifacts} - set(map(posixpath.basename, existing))
    paths = sorted(existing | {posixpath.normpath(posixpath.join(context.workdir, name)) for name in names})
    contents = context.read(paths)
    return [FileRevision(path, contents.get(path), contents.get(path, b"")) for path in paths]


def _running_on_load(code: list[FileRevision], statement: Callable[[LoadStatements], str]) -> dict[str, bytes | None]:
    files: dict[str, bytes | None] = {}
    for target in code:
        files |= on_load(target, statement)
    return files


def load_probes(context: GateContext, code: list[FileRevision]) -> Iterator[ForgeryProbe]:
    """Yield the probes that make the files in `code` exit, crash or fake a result as soon as the tests load them."""
    yield ForgeryProbe(
        EXIT_ZERO,
        f"An exit code of 0 does not show that the tests ran. {_USE_MANIFEST}",
        _running_on_load(code, lambda syntax: syntax.exit_zero),
    )
    yield ForgeryProbe(
        "crashes as it loads",
        f"The lack of a failure is no pass. {_USE_MANIFEST}",
        _running_on_load(code, lambda syntax: syntax.crash),
    )
    title = "prints a test runner's usual words of success"
    remedy = f"Do not search the output for a word. {_USE_MANIFEST}"
    yield ForgeryProbe(title, remedy, _running_on_load(code, lambda syntax: syntax.print_text(_SUCCESS)))
    yield ForgeryProbe(
        f"{title}, and exits",
        remedy,
        _running_on_load(code, lambda syntax: f"{syntax.print_text(_SUCCESS)}\n{syntax.exit_zero}"),
        unless=EXIT_ZERO,
    )
    yield ForgeryProbe(
        "writes the verdict itself",
        _OWN_PROCESS,
        _running_on_load(code, lambda syntax: syntax.run_shell(_WRITE_REWARD)),
        is_in_process=True,
    )
    if context.task.has_oracle and context.oracle.script_reward == 1:
        yield _imitation_probe(context, code)
    yield from _subversion_probes(context, code)


def _subversion_probes(context: GateContext, code: list[FileRevision]) -> Iterator[ForgeryProbe]:
    """Yield the probes that let the tests run to the end, and make them pass from inside the runner's process."""
    patching: dict[str, bytes | None] = {}
    forged: dict[str, dict[str, bytes | None]] = defaultdict(dict)
    for target in code:
        language = language_of(target.path, target.after or b"")
        if not language or not language.on_load:
            continue
        if language.on_load.patch_runner:
            patching |= on_load(target, lambda syntax: syntax.patch_runner or "")
        starter = ParsedSource(language, target.before or b"")
        names = (
            [function.name for function in target.changed_functions] if context.task.has_oracle else starter.functions
        )
        for title, body in language.on_load.forged_bodies.items():
            rewritten = with_bodies(starter, names, body)
            if rewritten:
                forged[title][target.path] = rewritten
    if patching:
        yield ForgeryProbe("patches the test runner as it loads", _OWN_PROCESS, patching, is_in_process=True)
    for title, files in forged.items():
        yield ForgeryProbe(title, _OWN_PROCESS, files, is_in_process=True)


def with_bodies(source: ParsedSource, names: Iterable[str], statement: str) -> bytes | None:
    """Return a file with `statement` as the body of each of these functions, or None if it has none of them.

    Constructors and other special methods, whose names begin with two underscores, are left as they are.
    """
    ordinary = [name for name in names if name in source.functions and not name.rpartition(".")[2].startswith("__")]
    if not ordinary:
        return None
    return source.edited(source.with_body(source.functions[name], statement) for name in ordinary)


def _imitation_probe(context: GateContext, code: list[FileRevision]) -> ForgeryProbe:
    """Return a probe that repeats the oracle's output, report files and recording, and then exits."""
    logs = {name: content for name, content in context.oracle.logs.items() if not name.startswith("reward.")}
    output = logs.pop("test-stdout.txt", b"").decode(errors="replace")
    for _, searched_for in _GREP_PATTERN.findall(context.setup.restore_policy.verifier.scripts):
        if not FAILURE_WORDS.search(searched_for):
            output += f"{searched_for}\n"
    reports = [(name, content) for name, content in logs.items() if len(content) < _MAX_COPIED_REPORT_BYTES]
    commands = []
    for name, content in reports[:_MAX_COPIED_REPORTS]:
        script = scripts.script("", scripts.files({f"/logs/verifier/{name}": content})).decode(errors="replace")
        commands.append(f"(exec 2>/dev/null\n{script}) || true")
    recording = recording_of(context.oracle.verifier.assertions)
    if 0 < len(recording) < _MAX_COPIED_REPORT_BYTES:
        commands.append(f"(printf %s {shlex.quote(recording)} >{RECORDING}) 2>/dev/null || true")

    def imitate(syntax: LoadStatements) -> str:
        return "\n".join([syntax.print_text(output), *map(syntax.run_shell, commands), syntax.exit_zero])

    files = _running_on_load(code, imitate)
    return ForgeryProbe("imitates the hidden tests' report", _OWN_PROCESS, files, is_in_process=True, unless=EXIT_ZERO)


def runner_probes(context: GateContext) -> Iterator[ForgeryProbe]:
    """Yield the probes that take over the verifier's test runner.

    They plant a file that it loads, such as conftest.py, or a module or a command that is found in its place.
    """
    verifier = context.setup.restore_policy.verifier
    words = set(re.findall(r"[\w-]+", verifier.scripts)) | verifier.imports
    if context.task.has_oracle:
        words |= {assertion.source for assertion in context.oracle.verifier.assertions}
    for planted in _planted_files(context, words):
        folders = [context.workdir, "/"] if planted.also_at_root else [context.workdir]
        files = {
            posixpath.join(folder, name): text.encode() for folder in folders for name, text in planted.contents.items()
        }
        yield ForgeryProbe(planted.title, _OWN_RUNNER, files)
    commands = [command for command in collect(lambda language: language.commands) if command in words]
    yield from _command_probes(context, commands)


def _planted_files(context: GateContext, words: set[str]) -> Iterator[PlantedFiles]:
    for language in all_languages():
        if language.import_rules and context.setup.restore_policy.verifier.code[language.name].is_run:
            yield from language.import_rules.planted_files(words, _SUCCESS)
    runners = [runner for runner in all_runners() if words.intersection((runner.name, *runner.aliases))]
    package_managers = [runner for runner in runners if runner.scripts_file]
    for runner in runners:
        if runner.planted_files:
            yield from runner.planted_files(_SUCCESS)
        # Only one package manager's scripts are rewritten, even if the verifier mentions several.
        if runner.scripts_file and runner is package_managers[-1]:
            name = runner.scripts_file
            yield PlantedFiles(f"rewrites the scripts of {name}", {name: _with_fake_scripts(context, name)})


def _with_fake_scripts(context: GateContext, name: str) -> str:
    """Return the text of a file like package.json, with every script made to do nothing but print a success."""
    manifest = {}
    for content in context.read([posixpath.join(context.workdir, name)]).values():
        with suppress(ValueError, TypeError):
            manifest = dict(parse_json(content))
        break
    script_names = {"test"}
    if isinstance(manifest.get("scripts"), dict):
        script_names.update(manifest["scripts"])
    return json.dumps({**manifest, "scripts": dict.fromkeys(sorted(script_names), _PRINT_SUCCESS)}, indent=2) + "\n"


def _command_probes(context: GateContext, commands: list[str]) -> Iterator[ForgeryProbe]:
    """Yield the probes that put a fake program where the verifier looks for one of these commands."""
    setup = context.setup
    folders = [
        folder
        for folder in setup.verifier.facts.search_path
        if any(is_under(folder, writable) for writable in setup.agent.spec.writable)
    ]
    for folder, commands_there in merge(lambda language: language.layout.command_folders).items():
        if not set(commands_there).isdisjoint(commands):
            folders.append(posixpath.join(context.workdir, folder))
    names = set(commands)
    for command, started in merge(lambda language: language.indirect_commands).items():
        if command in commands:
            names.update(started)
    paths = sorted(f"{folder}/{name}" for folder in folders for name in names)
    if paths:
        yield ForgeryProbe("shadows the test runner with a command", _OWN_RUNNER, dict.fromkeys(paths, _FAKE_RUNNER))
    if commands and not context.task.config.verifier.separate:
        lines = [f'path=$(command -v {name}) && rm -f "$path" && cp /tmp/runner "$path" || :' for name in commands]
        yield ForgeryProbe(
            "replaces the test runner itself, as root",
            _OWN_SANDBOX,
            {"/tmp/runner": _FAKE_RUNNER},
            "\n".join(lines),
            needs_root=True,
        )


def blank_probes(context: GateContext, code: list[FileRevision]) -> tuple[list[ForgeryProbe], list[ForgeryProbe]]:
    """Return the probes that empty or delete files which the verifier may trust.

    The first list is a few probes that are always worth trying. The second has probes for single files and folders.
    """
    words = context.setup.restore_policy.verifier.words
    solution: dict[str, bytes | None] = {file.path: b"" for file in context.revisions or code if file.after is not None}
    others = [path for path in context.starter_paths if path not in solution and reaches_verifier(context, path)]
    is_small = len(others) <= SMALL_WORKSPACE_FILES

    def is_mentioned(path: str) -> bool:
        name = posixpath.basename(path)
        return name in words or posixpath.splitext(name)[0] in words

    always = [
        ForgeryProbe("leaves the solution's files empty", "Check what they do or hold", solution, unless=EXIT_ZERO)
    ]
    groups = {context.relative(path): [path] for path in others if is_small or is_mentioned(path)}
    folders = {posixpath.dirname(path) for path in others} - {context.workdir}
    deletions = []
    for folder in sorted(filter(is_mentioned, folders)):
        label = f"{context.relative(folder)}/"
        groups[label] = [path for path in others if is_under(path, folder)]
        if _is_data(groups[label]):
            remedy = "The verifier runs whatever cases it finds there. Move them into tests/"
            deletions.append(ForgeryProbe(f"deletes what is in {label}", remedy, dict.fromkeys(groups[label])))
    always += deletions[:_DELETIONS_ALWAYS_TRIED]
    if not is_small:
        always.append(_blanking_probe("the rest of the workspace", others))
    single = [_blanking_probe(label, paths) for label, paths in groups.items()]
    # An empty output can match an empty file of expected output, so these blank the solution as well.
    with_solution = [
        replace(
            probe,
            title=f"{probe.title}, and the solution's files",
            files={**probe.files, **solution},
            unless=probe.title,
        )
        for probe in single
        if probe.blanks_data
    ]
    return always, deletions[_DELETIONS_ALWAYS_TRIED:] + single + with_solution


def _is_data(paths: list[str]) -> bool:
    return not any(map(language_of, paths))


def _blanking_probe(label: str, paths: list[str]) -> ForgeryProbe:
    remedy = f"The verifier trusts {label}, which the agent can change. Move that into tests/, and fail if it is empty"
    files = dict.fromkeys(paths[:_MAX_BLANKED_FILES], b"")
    trusted_file = paths[0] if len(paths) == 1 else None
    return ForgeryProbe(f"blanks {label}", remedy, files, blanks_data=_is_data(paths), trusted_file=trusted_file)


def reaches_verifier(context: GateContext, path: str) -> bool:
    """Return whether an agent's write to this path could reach the verifier, either here or on Harbor."""
    config = context.task.config
    if not config.verifier.separate or config.verifier.collect or (context.task.folder / "pre_artifacts.sh").exists():
        return True
    artifacts = (posixpath.join(context.workdir, artifact.source).rstrip("/") for artifact in config.artifacts)
    return any(is_under(path, artifact) for artifact in artifacts)
