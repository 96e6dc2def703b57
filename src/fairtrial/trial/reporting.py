"""Finding a verifier's assertions, and turning on a quiet runner's own reporter from outside."""

import re
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from fairtrial.errors import TooLargeError
from fairtrial.languages.reports.reading import read_assertions
from fairtrial.records.assertion import Assertion, Reporter
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.logs import MAX_LOG_BYTES, MAX_LOG_FILES
from fairtrial.sandbox.values import HARNESS_FOLDER, ROOT, FileEntry, Spool, is_under
from fairtrial.trial.setup import TrialSetup

_HOOKS, _REPORTS = f"{HARNESS_FOLDER}/reporters", f"{HARNESS_FOLDER}/reports"
_RUNNERS = re.compile(r"py\.?test|unittest|jest|mocha|phpunit|\b(go|npm|yarn|pnpm|make|composer) (run )?test|tox")
_VERBOSE = re.compile(r"\s(-v+|-rA|--verbose(?!=false)|--ctrf|--junit-?xml|--log-junit|--testdox|-json)\b")
_PYTEST = {"verbose": "-rpfExX", "junit": f"--junitxml={_REPORTS}/pytest.xml"}
# A .pth file is read even by `python -I`, and whatever PYTHONPATH the verifier sets. The user's folder, which -I
# skips, is for a substitute image on an ordinary user's machine, where the system's cannot be written.
_INSTALL = f"""
for python in python3 python; do
  folder=$($python -I -c 'import os, site; print(next(filter(os.path.isdir, site.getsitepackages())))') &&
    cp {_HOOKS}/unittest.pth "$folder/~fairtrial.pth" && continue
  folder=$($python -m site --user-site) && mkdir -p "$folder" && cp {_HOOKS}/unittest.pth "$folder/~fairtrial.pth"
done 2>/dev/null
"""


def reporters_for(setup: TrialSetup) -> list[Reporter]:
    """Those worth trying on a verifier that names no assertion, in order."""
    verifier = setup.guard.verifier
    text = f"{verifier.scripts} {' '.join(verifier.imports)}"
    if setup.steps or (verifier.scripts and not _RUNNERS.search(text)):
        return []
    return ["verbose", "junit"] if "pytest" in text else ["verbose"]


def looks_quiet(setup: TrialSetup) -> bool:
    """Where it does not, and nothing is pinned, no control is spent on finding out."""
    return not _VERBOSE.search(setup.guard.verifier.scripts)


def turn_on(sandbox: Sandbox, setup: TrialSetup, env: Mapping[str, str]) -> dict[str, str]:
    """The verifier's environment with the stage's reporter. The task's own options come later, and so win."""
    if not setup.reporter:
        return dict(env)
    hooks = {each.name: each.read_bytes() for each in files(__package__).joinpath("reporters").iterdir()}
    hooks["reporter.ini"] = f"auto_prepend_file={_HOOKS}/phpunit.php\n".encode()
    folders = [
        FileEntry(HARNESS_FOLDER, "dir", 0o755),
        FileEntry(_HOOKS, "dir", 0o755),
        FileEntry(_REPORTS, "dir", 0o1777),
    ]
    written = [FileEntry(f"{_HOOKS}/{name}", "file", content=content) for name, content in hooks.items()]
    sandbox.write([*folders, *written], [_HOOKS, _REPORTS])
    if "unittest" in setup.guard.verifier.words and "pytest" not in setup.guard.verifier.scripts:
        sandbox.exec(setup.verifier.shell(_INSTALL, user=ROOT))
    options = {"PYTEST_ADDOPTS": _PYTEST[setup.reporter], "GOFLAGS": "-v", "NODE_OPTIONS": f"-r {_HOOKS}/node.cjs"}
    return {
        **env,
        **{name: f"{option} {env.get(name, '')}".strip() for name, option in options.items()},
        "PHP_INI_SCAN_DIR": f"{env.get('PHP_INI_SCAN_DIR', '')}:{_HOOKS}",
    }


def find_assertions(
    sandbox: Sandbox, setup: TrialSetup, logs: Iterable[bytes | Path], folder: Path
) -> tuple[Assertion, ...]:
    """In the verifier's output and log folder, and in the reports that it or we had written elsewhere."""
    named = [*setup.guard.verifier.reports, *(setup.task.manifest.reports if setup.task.manifest else ())]
    paths = [each for each in named if each.startswith("/") and not is_under(each, "/logs/verifier")]
    contents = [each if isinstance(each, bytes) else each.read_bytes() for each in logs]
    if paths := paths + [_REPORTS] * bool(setup.reporter):
        spool = Spool(tempfile.mkdtemp(dir=folder), MAX_LOG_BYTES, MAX_LOG_FILES, strict=False)
        with suppress(TooLargeError):
            contents += [each.read() for each in sandbox.read(paths, spool, deep=True) if each.content]
    return read_assertions(each for each in contents if b"\0" not in each[:4])
