"""How a Python project is installed and tested, with pytest or with Django's runner."""

import posixpath
import re
import shlex
from typing import Any

from fairtrial.languages.base import ProjectFiles
from fairtrial.languages.project_files import read_settings, table_at
from fairtrial.languages.projects.python_requirements import PythonRequirements, package_name, read_ini
from fairtrial.languages.projects.workflows import plain_test_commands

_LARGE_CODEBASE_BYTES = 1 << 20
# Python checks such bytecode against its source's content, so it is never stale. The step fails where there is no code
# yet, which keeps it out of the layers that tasks share.
_COMPILE = (
    "find . -name '*.py' | grep -q . &&"
    " (python3 -m compileall -qq -x '/(tests?|docs?|examples?)/' --invalidation-mode checked-hash . || true)"
)
TEST_CALL = r"\b(pytest|unittest|tox|nox|make test)\b|(manage\.py|django(-admin)?) test\b"
_PIP_INSTALL = "python3 -m pip install --no-cache-dir"
# Each of pytest's plugins, with what shows in the settings or the command that it is needed.
_PLUGINS = {
    "pytest-asyncio": r"asyncio[-_]mode",
    "pytest-benchmark": r"--benchmark-",
    "pytest-cov": r"--(no-)?cov\b",
    "pytest-django": r"(?i:django_settings_module)|--ds\b|--reuse-db|--no-?migrations",
    "pytest-env": r"(?m:^env =)",
    "pytest-rerunfailures": r"--reruns",
    "pytest-socket": r"--disable-socket",
    "pytest-timeout": r"--timeout|(?m:^timeout =)",
    "pytest-xdist": r"\s-n ?(auto|logical|\d)|--numprocesses|--dist\b",
}
# Options that would fail a right solution for its coverage or its style, or would stop before every test has run.
_UNWANTED_OPTION = re.compile(
    r"(?<!\S)(--cov(-(report|config|fail-under|context))?([= ]('[^']*'|[^-\s]\S*))?|--(no-)?cov-[\w-]+|--maxfail[= ]\d+"
    r"|-x|--exitfirst|--(flake8|black|mypy|ruff|ruff-format|pylint|isort|pycodestyle|pydocstyle))(?!\S)"
)
_DJANGO_TEST = re.compile(r"(manage\.py|django-admin(\.py)?|-m django) test(?!\S)")


def _pytest_settings(files: ProjectFiles) -> dict[str, str]:
    in_pyproject = table_at(read_settings(files, "pyproject.toml"), "tool", "pytest")
    settings: dict[str, Any] = (
        read_settings(files, "pytest.toml").get("pytest")
        or read_ini(files, "pytest.ini", "pytest")
        or in_pyproject.get("ini_options", in_pyproject)
        or read_ini(files, "tox.ini", "pytest")
        or read_ini(files, "setup.cfg", "tool:pytest")
    )
    return {
        key: shlex.join(map(str, value)) if isinstance(value, list) else " ".join(str(value).split())
        for key, value in settings.items()
    }


def _plugins(files: ProjectFiles, test_command: str) -> list[str]:
    settings = _pytest_settings(files)
    text = "\n".join([test_command, *(f"{key} = {value}" for key, value in settings.items())])
    required = settings.get("required_plugins", "").replace("'", "").split()
    return [*required, *(plugin for plugin, sign in _PLUGINS.items() if re.search(sign, text))]


def guess_test_command(files: ProjectFiles) -> str:
    packages = {package_name(line) for line in (*PythonRequirements(files).for_tests(), *_plugins(files, ""))}
    django_command = _django_command(files)
    if django_command and "pytest-django" not in packages:
        return django_command
    command = ["python3", "-m", "pytest"]
    options = _pytest_settings(files).get("addopts", "")
    if _UNWANTED_OPTION.search(options):
        command += ["-o", f"addopts={' '.join(_UNWANTED_OPTION.sub('', options).split())}"]
    if "pytest-benchmark" in packages:
        command.append("--benchmark-disable")
    return shlex.join(command)


def _django_command(files: ProjectFiles) -> str | None:
    if "manage.py" in files:
        return "python3 manage.py test"
    tox = files.get("tox.ini", b"").decode(errors="replace")
    named = re.search(r"(?:--settings[= ]|DJANGO_SETTINGS_MODULE ?= ?)([\w.]+)", tox)
    if named:
        return f"python3 -m django test --settings={named[1]}"
    for module in ("tests.settings", "tests.test_settings", "test_settings"):
        if b"INSTALLED_APPS" in files.get(f"{module.replace('.', '/')}.py", b""):
            return f"python3 -m django test --settings={module}"
    for command in plain_test_commands(files, TEST_CALL):
        script = re.search(r"([\w/-]*manage\.py) test\b", command)
        settings = re.search(r"--settings[= ]([\w.]+)", command)
        option = f" --settings={settings[1]}" if settings else ""
        if script and script[1] in files:
            return f"python3 {script[1]} test {posixpath.dirname(script[1])}{option}"
        if settings and _DJANGO_TEST.search(command):
            return f"python3 -m django test{option}"
    return None


def grading_command(command: str, _: ProjectFiles) -> str:
    """Have Django's runner name each test, and hold back what the tests print."""
    return _DJANGO_TEST.sub(r"\g<0> --verbosity 2 --buffer --noinput", command)


def package_steps(files: ProjectFiles, test_command: str) -> list[str]:
    project = PythonRequirements(files)
    requirements = project.for_tests()
    names = {project.name, *map(package_name, requirements)}
    if "pytest" in test_command:
        requirements += [plugin for plugin in _plugins(files, test_command) if package_name(plugin) not in names]
    if _DJANGO_TEST.search(test_command) and "django" not in names:
        requirements.append("django")
    commands = []
    if requirements:
        commands.append(f"{_PIP_INSTALL} {shlex.join(requirements)}")
    if "pytest" in test_command:
        commands.append(f"(python3 -m pip show -q pytest 2>/dev/null || {_PIP_INSTALL} pytest==8.3.5)")
    if not commands:
        return []
    if project.name:
        # A dependency may bring in a release of the project, which is the answer. No layer may keep that.
        commands.append(f"python3 -E -m pip uninstall -y {project.name}")
    return [" && ".join(commands)]


def install_steps(files: ProjectFiles, test_command: str) -> list[str]:
    """Link the starter code, to give it metadata, commands and a version file. Many projects' tests need none.

    A large codebase is compiled too, since each grading would otherwise compile all that it imports.
    """
    steps = []
    if PythonRequirements(files).name:
        link = f"SETUPTOOLS_SCM_PRETEND_VERSION=999 PDM_BUILD_SCM_VERSION=999 {_PIP_INSTALL} --no-deps -e ."
        steps.append(f"{link} || echo 'The project is only on PYTHONPATH.'")
    if sum(len(text) for path, text in files.items() if path.endswith(".py")) > _LARGE_CODEBASE_BYTES:
        steps.append(_COMPILE)
    return steps


def environment(files: ProjectFiles) -> str:
    # If src is a package, its modules must not hide others of the same name.
    if "src/__init__.py" not in files and any(path.startswith("src/") for path in files):
        return "PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=/app/src:/app"
    return "PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=/app"


def runner_files(files: ProjectFiles) -> list[str]:
    modules = [f"{folder}{name}.py" for folder in ("", "src/") for name in ("sitecustomize", "pytest", "unittest")]
    return [
        *modules,
        "pytest.ini",
        ".pytest.ini",
        "pytest.toml",
        ".pytest.toml",
        "pyproject.toml",
        "setup.cfg",
        "tox.ini",
    ]
