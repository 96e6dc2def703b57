"""Sets up the hooks that record test results, for each language that has them. `recording.py` reads what they write."""

import re
from functools import cache
from importlib.resources import files

from fairtrial.languages.base import RecorderRequest, ReporterSetup

_RUNS_PYTHON_TESTS = re.compile(r"py\.?test|unittest|django|\b(tox|nox|make)\b|(manage|test\w*)\.py|run[-_]?tests")
_APPLIES_PATCH = re.compile(r"\bpatch\b|\.diff\b|\bgit .*\bapply\b")
_INSTALLS_PYTHON = re.compile(r"\b(uvx?|conda|mamba|pyenv)\b|\bapt(-get)? .*python3")
_RUNS_NODE = re.compile(r"\b(node|npm|npx|yarn|pnpm|jest|mocha|vitest)\b")
_RUNS_PHPUNIT = re.compile(r"phpunit|\bcomposer\b")


@cache
def _source_of(name: str) -> str:
    return (files(__package__) / "hooks" / name).read_text(encoding="utf-8")


def _hooks(request: RecorderRequest, *names: str) -> dict[str, str]:
    """Return the text of some files in `hooks/`, by name, with the sandbox's paths filled in."""
    paths = {"@RECORDING@": request.recording, "@HOOKS@": request.hooks_folder, "@SCRATCH@": request.scratch_folder}
    return {name: re.sub("|".join(paths), lambda match: paths[match[0]], _source_of(name)) for name in names}


def python_recorder(request: RecorderRequest) -> ReporterSetup | None:
    """Record pytest and unittest, in every Python that the sandbox has, or that the verifier installs."""
    # A patched file may use any runner, though neither the scripts nor the patch's own lines name it.
    runs_patched_file = "python" in request.verifier_text.lower() and _APPLIES_PATCH.search(request.verifier_text)
    if not runs_patched_file and not _RUNS_PYTHON_TESTS.search(request.verifier_text):
        return None
    env = {}
    # A script may mean something by an empty PYTHONPATH: in `PYTHONPATH=src:$PYTHONPATH`, it adds the current folder.
    can_set_path = request.env.get("PYTHONPATH") or "PYTHONPATH" not in request.verifier_text
    if can_set_path and _INSTALLS_PYTHON.search(request.verifier_text):
        env["PYTHONPATH"] = ":".join(filter(None, [request.hooks_folder, request.env.get("PYTHONPATH")]))
    hooks = _hooks(request, "sitecustomize.py", "python_recorder.py", "install_python.sh")
    root_script = hooks.pop("install_python.sh")
    return ReporterSetup(env, hooks, root_script)


def node_recorder(request: RecorderRequest) -> ReporterSetup | None:
    """Record node:test, Jest, Mocha and Vitest."""
    has_default_options = re.search(r"\{NODE_OPTIONS:?[-=][^}]", request.verifier_text)  # Ours would displace them.
    if has_default_options or not _RUNS_NODE.search(request.verifier_text):
        return None
    options = f"--require={request.hooks_folder}/node_recorder.cjs {request.env.get('NODE_OPTIONS', '')}"
    return ReporterSetup({"NODE_OPTIONS": options.strip()}, _hooks(request, "node_recorder.cjs", "vitest_recorder.mjs"))


def php_recorder(request: RecorderRequest) -> ReporterSetup | None:
    """Record PHPUnit."""
    if not _RUNS_PHPUNIT.search(request.verifier_text):
        return None
    hooks = _hooks(request, "phpunit_recorder.php")
    hooks["recorder.ini"] = f"auto_prepend_file={request.hooks_folder}/phpunit_recorder.php\n"
    # An empty entry in this list means PHP's default folder. That is read after ours, so the task's settings win.
    ini_folders = f"{request.hooks_folder}:{request.env.get('PHP_INI_SCAN_DIR', '')}"
    return ReporterSetup({"PHP_INI_SCAN_DIR": ini_folders}, hooks)
