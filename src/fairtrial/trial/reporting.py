"""Collecting a verifier's assertions, and making a quiet test runner name its tests without editing the task."""

import re
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from fairtrial.errors import TooLargeError
from fairtrial.languages.base import ReporterRequest
from fairtrial.languages.registry import all_languages, all_runners, any_runner
from fairtrial.languages.reports.reading import read_assertions
from fairtrial.records.assertion import Assertion, Reporter
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.logs import MAX_LOG_BYTES, MAX_LOG_FILES
from fairtrial.sandbox.values import HARNESS_FOLDER, ROOT, FileEntry, Spool, is_under
from fairtrial.trial.setup import TrialSetup

_HOOKS_FOLDER = f"{HARNESS_FOLDER}/reporters"
_REPORTS_FOLDER = f"{HARNESS_FOLDER}/reports"
_KNOWN_RUNNER = re.compile(any_runner(lambda runner: runner.invocation))
_VERBOSE_OPTION = re.compile(
    rf"\s(-v+|--verbose(?!=false)|--ctrf|{any_runner(lambda runner: runner.verbose_options)})\b"
)


def reporters_for(setup: TrialSetup) -> list[Reporter]:
    """Return the reporters to try, in order, on a verifier whose output names no test."""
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


def turn_on_reporter(sandbox: Sandbox, setup: TrialSetup, env: Mapping[str, str]) -> dict[str, str]:
    """Install the task's chosen reporter in the verifier's sandbox, and return `env` with the variables that use it."""
    if not setup.reporter:
        return dict(env)
    verifier = setup.restore_policy.verifier
    request = ReporterRequest(setup.reporter, _HOOKS_FOLDER, _REPORTS_FOLDER, env, verifier.scripts, verifier.words)
    reporters = [language.turn_on_reporter(request) for language in all_languages() if language.turn_on_reporter]
    entries = [
        FileEntry(HARNESS_FOLDER, "dir", 0o755),
        FileEntry(_HOOKS_FOLDER, "dir", 0o755),
        FileEntry(_REPORTS_FOLDER, "dir", 0o1777),
    ]
    for reporter in reporters:
        for name, text in reporter.files.items():
            entries.append(FileEntry(f"{_HOOKS_FOLDER}/{name}", "file", content=text.encode()))
    sandbox.write(entries, [_HOOKS_FOLDER, _REPORTS_FOLDER])
    reporting_env = dict(env)
    for reporter in reporters:
        if reporter.root_script:
            sandbox.exec(setup.verifier.shell_command(reporter.root_script, user=ROOT))
        reporting_env.update(reporter.env)
    return reporting_env


def find_assertions(
    sandbox: Sandbox, setup: TrialSetup, logs: Iterable[bytes | Path], folder: Path
) -> tuple[Assertion, ...]:
    """Read the assertions in the verifier's `logs`, and in any reports that were written outside its log folder.

    Those reports are copied out of the sandbox into a temporary folder under `folder`.
    """
    reports = list(setup.restore_policy.verifier.reports)
    if setup.task.manifest:
        reports += setup.task.manifest.reports
    paths = [path for path in reports if path.startswith("/") and not is_under(path, "/logs/verifier")]
    if setup.reporter:
        paths.append(_REPORTS_FOLDER)
    contents = [log if isinstance(log, bytes) else log.read_bytes() for log in logs]
    if paths:
        spool = Spool(tempfile.mkdtemp(dir=folder), MAX_LOG_BYTES, MAX_LOG_FILES, strict=False)
        with suppress(TooLargeError):
            contents += [entry.read() for entry in sandbox.read(paths, spool, deep=True) if entry.content]
    return read_assertions(content for content in contents if b"\0" not in content[:4])
