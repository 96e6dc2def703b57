"""Has a verifier's test runners report each test, without editing the task, and collects what they report."""

import re
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fairtrial.errors import TooLargeError
from fairtrial.languages.base import RecorderRequest, ReporterRequest, ReporterSetup, TestRunner
from fairtrial.languages.registry import all_languages, all_runners, any_runner, collect
from fairtrial.languages.reports.reading import VerifierResults, read_results
from fairtrial.records.assertion import Reporter, ResultGap
from fairtrial.sandbox.base import DEFAULT_PATH, Sandbox
from fairtrial.sandbox.logs import LEFT_OUT, MAX_LOG_BYTES, MAX_LOG_FILES
from fairtrial.sandbox.values import (
    HARNESS_FOLDER,
    MAX_OUTPUT_BYTES,
    ROOT,
    Command,
    FileEntry,
    OutputCut,
    Spool,
    is_under,
)
from fairtrial.trial.setup import TrialSetup

_HOOKS_FOLDER = f"{HARNESS_FOLDER}/reporters"
_REPORTS_FOLDER = f"{HARNESS_FOLDER}/reports"
_SCRATCH_FOLDER = f"{HARNESS_FOLDER}/scratch"
RECORDING = f"{HARNESS_FOLDER}/recording"
_START_MARKER = f"{HARNESS_FOLDER}/started"
_LOG_FOLDER = "/logs/verifier"
_MAX_LOGS_READ_IN_PLACE = 8
_KNOWN_RUNNER = re.compile(any_runner(lambda runner: runner.invocation))
_VERBOSE_OPTION = re.compile(
    rf"\s(-v+|--verbose(?!=false)|--ctrf|{any_runner(lambda runner: runner.verbose_options)})\b"
)
# Lists the files that match the pattern $1, and were written after the file $0. A submission can choose when its files
# seem to have been modified, but not when they changed. BusyBox cannot compare the latter.
_FIND_NEW_FILES = """
find "$PWD" -type f -path "$1" -cnewer "$0" -print0 2>/dev/null ||
  find "$PWD" -type f -path "$1" -newer "$0" -print0 2>/dev/null
"""


def recorders_for(setup: TrialSetup) -> list[ReporterSetup]:
    """Return the recorders that the verifier's sandbox gets: one for each language whose runners it may start.

    A verifier that has its runner write a report needs none. One that shares a sandbox with the agent's next step gets
    none, because they would stay there.
    """
    writes_report = any(path.endswith((".xml", ".json")) for path in _declared_reports(setup))
    if not setup.uses_recorders or writes_report or (setup.task.step and setup.has_shared_verifier):
        return []
    verifier = setup.restore_policy.verifier
    text = f"{verifier.scripts}\n{' '.join(sorted(verifier.words))}"
    if not verifier.scripts:  # They are in its own image, and may start any runner.
        text = " ".join(runner.name for runner in all_runners())
    env = {**setup.verifier.env, **setup.verifier_env}
    request = RecorderRequest(_HOOKS_FOLDER, RECORDING, _SCRATCH_FOLDER, env, text)
    recorders = [language.recorder(request) for language in all_languages() if language.recorder]
    return [recorder for recorder in recorders if recorder]


def reporters_for(setup: TrialSetup) -> list[Reporter]:
    """Return the reporters to try, in order, on a verifier that names no test even with its recorders."""
    verifier = setup.restore_policy.verifier
    text = f"{verifier.scripts} {' '.join(verifier.imports)}"
    if setup.steps or (verifier.scripts and not _KNOWN_RUNNER.search(text)):
        return []
    if any(runner.has_junit_reporter and runner.name in text for runner in all_runners()):
        return ["verbose", "junit"]
    return ["verbose"]


def looks_quiet(setup: TrialSetup) -> bool:
    """Return whether the verifier's scripts lack any option that makes a runner name each test, such as `pytest -v`.

    If they have such an option and the task has no manifest, the option is assumed to work, which saves a control run.
    """
    return not _VERBOSE_OPTION.search(setup.restore_policy.verifier.scripts)


def prepare_reporting(sandbox: Sandbox, setup: TrialSetup, script: str) -> Command:
    """Install the recorders, and the task's reporter if it has one. Return the command that runs `script` with them."""
    command = setup.verifier.shell_command(script)
    hooks = recorders_for(setup)
    reporting_env = {**command.env, **setup.verifier_env}
    for hook in hooks:
        reporting_env.update(hook.env)
    if setup.reporter:
        verifier = setup.restore_policy.verifier
        request = ReporterRequest(
            setup.reporter, _HOOKS_FOLDER, _REPORTS_FOLDER, dict(reporting_env), verifier.scripts, verifier.words
        )
        hooks += [language.turn_on_reporter(request) for language in all_languages() if language.turn_on_reporter]
    if _report_patterns(setup):
        hooks.append(ReporterSetup({}, root_script=f": >{_START_MARKER}"))
    if not hooks:
        return replace(command, env=reporting_env)
    entries = [
        FileEntry(_HOOKS_FOLDER, "dir", 0o755),
        FileEntry(_REPORTS_FOLDER, "dir", 0o1777),
        FileEntry(_SCRATCH_FOLDER, "dir", 0o1777),
        FileEntry(RECORDING, "file", 0o666, content=b""),
    ]
    stale = [entry.path for entry in entries]
    for hook in hooks:
        for name, text in hook.files.items():
            entries.append(FileEntry(f"{_HOOKS_FOLDER}/{name}", "file", content=text.encode()))
    sandbox.write([FileEntry(HARNESS_FOLDER, "dir", 0o755), *entries], stale)
    set_up = ""
    for hook in hooks:
        if hook.root_script and command.user.uid == ROOT.uid:  # This saves starting another command in each trial.
            set_up += f"(\n{hook.root_script}\n) >/dev/null 2>&1\n"
        elif hook.root_script:
            sandbox.exec(setup.verifier.shell_command(hook.root_script, user=ROOT))
        reporting_env.update(hook.env)
    if set_up:  # With `exec`, no process keeps the set-up in its command line, where `pgrep -f python` would match it.
        command = setup.verifier.shell_command(f"{set_up}exec {script}")
    return replace(command, env=reporting_env)


def result_marks(setup: TrialSetup) -> tuple[str, ...]:
    """Return the marks of the lines that must be kept when the verifier's output is too long to keep whole."""
    return tuple(mark for runner in _likely_runners(setup) for mark in runner.result_marks)


def find_results(
    sandbox: Sandbox, setup: TrialSetup, logs: Mapping[str, bytes | Path], cut: OutputCut | None, folder: Path
) -> VerifierResults:
    """Read the results in the recording, in the verifier's `logs`, and in reports outside its log folder.

    `logs` includes the verifier's output, and `cut` says what was dropped from that. Other files are copied out of the
    sandbox into a folder under `folder`.
    """
    contents = [log if isinstance(log, bytes) else log.read_bytes() for log in logs.values()]
    gaps = []
    if cut:
        reason = f"the verifier's output is past the limit of {MAX_OUTPUT_BYTES >> 20} MiB"
        gaps.append(_console_gap(setup, cut, reason))
    if f"verifier/{LEFT_OUT}" in logs:
        contents += _read_left_out_logs(sandbox, setup, logs, gaps)

    paths = [path for path in _declared_reports(setup) if path.startswith("/") and not is_under(path, _LOG_FOLDER)]
    paths += _new_reports(sandbox, setup)
    if setup.reporter:
        paths.append(_REPORTS_FOLDER)
    try:
        contents += _read_files(sandbox, paths, folder)
    except TooLargeError:
        gaps.append(ResultGap(channel="report", reason="the verifier's reports are past their limit"))
    recording = b""
    if recorders_for(setup):
        with suppress(
            TooLargeError
        ):  # Printing adds nothing to it, so something other than a recorder wrote that much.
            recording = b"".join(_read_files(sandbox, [RECORDING], folder))

    texts = [content for content in contents if b"\0" not in content[:4]]
    results = read_results(
        texts, recording, {runner.name: _sources_for(runner, setup) for runner in _named_runners(setup)}
    )
    return replace(results, gaps=(*dict.fromkeys(gaps), *results.gaps))


def _console_gap(setup: TrialSetup, cut: OutputCut, reason: str) -> ResultGap:
    """Return the gap that cutting some output leaves. It spares the runners whose marked lines were all kept."""
    spared = []
    if cut == "unmarked":
        spared = [runner.name for runner in _likely_runners(setup) if runner.result_marks]
    sources = tuple(runner.name for runner in all_runners() if runner.name not in spared)
    return ResultGap(channel="console", reason=reason, sources=sources)


def _read_left_out_logs(
    sandbox: Sandbox, setup: TrialSetup, logs: Mapping[str, bytes | Path], gaps: list[ResultGap]
) -> list[bytes]:
    """Read the logs that were not copied out as if the verifier had printed them. Add to `gaps` for what that drops.

    No amount of printing makes a folder hold too many files. So if it does, only the files that the verifier's scripts
    name are read, and the others are no gap.
    """
    reports = _declared_reports(setup)
    named = [path for path in (*reports, *sorted(setup.restore_policy.verifier.writes)) if is_under(path, _LOG_FOLDER)]
    try:
        entries = sandbox.read([_LOG_FOLDER], Spool("/", -1, MAX_LOG_FILES, strict=False), deep=True)
    except TooLargeError:
        entries = sandbox.read(named, Spool.names_only())
    files = [entry.path for entry in entries if entry.kind == "file"]
    paths = [path for path in dict.fromkeys(files) if path.removeprefix("/logs/") not in logs]
    paths.sort(key=lambda path: path not in named)

    reason = "the verifier's log folder is past its limit"
    contents: list[bytes] = []
    for path in paths:
        cut: OutputCut | None = "marked"
        if len(contents) < _MAX_LOGS_READ_IN_PLACE:
            command = Command(("cat", path), env={"PATH": DEFAULT_PATH}, timeout_sec=setup.verifier.timeout_sec)
            printed = sandbox.exec(replace(command, marks=result_marks(setup)))
            contents.append(printed.output)
            if printed.code == 0:
                cut = printed.cut
        if cut:
            gaps.append(_console_gap(setup, cut, reason))
            if not reports or any(is_under(path, report) for report in reports):
                gaps.append(ResultGap(channel="report", reason=reason))
    return contents


def _read_files(sandbox: Sandbox, paths: list[str], folder: Path) -> list[bytes]:
    if not paths:
        return []
    spool = Spool(tempfile.mkdtemp(dir=folder), MAX_LOG_BYTES, MAX_LOG_FILES)
    return [entry.read() for entry in sandbox.read(paths, spool, deep=True) if entry.content]


def _declared_reports(setup: TrialSetup) -> list[str]:
    """Return the paths at which the verifier's scripts or its manifest say that a runner writes a report."""
    reports = list(setup.restore_policy.verifier.reports)
    if setup.task.manifest:
        reports += setup.task.manifest.reports
    return reports


def _named_runners(setup: TrialSetup) -> Iterable[TestRunner]:
    """Return the runners that the verifier's scripts start, or that its own code imports."""
    verifier = setup.restore_policy.verifier
    text = f"{verifier.scripts} {' '.join(verifier.imports)}"
    return [runner for runner in all_runners() if runner.invocation and re.search(runner.invocation, text)]


def _likely_runners(setup: TrialSetup) -> Iterable[TestRunner]:
    """Return the runners that the verifier names, or all of them if it names none."""
    return _named_runners(setup) or all_runners()


def _sources_for(runner: TestRunner, setup: TrialSetup) -> list[str]:
    """Return the text of the hidden tests in a runner's language, if its results have to be inferred from that."""
    if not runner.infer_results:
        return []
    suffixes = collect(lambda language: language.suffixes if runner in language.runners else ())
    paths = [path for path in sorted(setup.tests_folder.rglob("*")) if path.suffix in suffixes and path.is_file()]
    return [path.read_bytes().decode(errors="replace") for path in paths]


def _report_patterns(setup: TrialSetup) -> list[str]:
    """Return patterns for the reports that the verifier's runners write into the workspace unasked."""
    if setup.task.manifest and setup.task.manifest.reports:
        return []
    return [runner.report_pattern for runner in _named_runners(setup) if runner.report_pattern]


def _new_reports(sandbox: Sandbox, setup: TrialSetup) -> list[str]:
    """Return the reports that were written into the workspace in this run, and not those that the agent left there."""
    paths = []
    for pattern in _report_patterns(setup):
        command = setup.verifier.shell_command(_FIND_NEW_FILES, _START_MARKER, pattern, user=ROOT)
        found = sandbox.exec(replace(command, env={"PATH": DEFAULT_PATH}))
        paths += found.output.decode(errors="surrogateescape").split("\0")[:-1]
    return sorted(set(paths))
