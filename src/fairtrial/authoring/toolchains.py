"""What a language's projects need: an image, their dependencies, and a runner that names each test."""

import json
import re
import shlex
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fairtrial.authoring.codebase import Tree, is_test

_IMAGES = {"python": "python:3.12-slim", "php": "php:8.3-cli"}
_NODE = "node:22-slim"
_PYTEST = "pytest==8.3.5"
_COMPOSER = (
    "command -v composer >/dev/null || { apt-get update && apt-get install -y --no-install-recommends unzip"
    " && curl -fsSL https://getcomposer.org/download/2.8.8/composer.phar -o /usr/local/bin/composer"
    " && chmod +x /usr/local/bin/composer; }"
)


def _manifest(tree: Tree, name: str) -> dict[str, Any]:
    with suppress(KeyError, ValueError, TypeError):
        return dict((tomllib.loads if name.endswith(".toml") else json.loads)(tree[name].content.decode("utf-8-sig")))
    return {}


def guess_command(tree: Tree, language: str) -> str | None:
    if not any(map(is_test, tree)):
        return None
    if language == "php":
        return "vendor/bin/phpunit" if any(each.startswith("phpunit") for each in tree) else None
    if language == "python":
        return "python3 -m pytest"
    scripts = " ".join(
        str(v) for k, v in (_manifest(tree, "package.json").get("scripts") or {}).items() if k.startswith("test")
    )
    runner = re.search(r"\b(jest|mocha|vitest)\b", scripts)
    return (
        f"npx {runner[1]}{' run' * (runner[1] == 'vitest')}"
        if runner
        else "node --test"
        if "--test" in scripts or not scripts
        else "npm test"
    )


def dockerfile(tree: Tree, language: str, command: str, image: str | None, setup: Sequence[str] | None) -> str:
    """Only the starter code is ever copied in, so no layer holds the answer."""
    lines = [f"FROM {image or _IMAGES.get(language, _NODE)}", "WORKDIR /app", "COPY app/ ./"]
    if language == "python":
        lines.append(
            f"ENV PYTHONDONTWRITEBYTECODE=1 PYTHONPATH={'/app/src:' * any(e.startswith('src/') for e in tree)}/app"
        )
    steps = _dependencies(tree, language, command) if setup is None else setup
    return "".join(
        f"{each}\n"
        for each in (*lines, *(f"RUN {json.dumps(['sh', '-c', e])}" if "\n" in e else f"RUN {e}" for e in steps if e))
    )


def _dependencies(tree: Tree, language: str, command: str) -> list[str]:
    if language == "python":
        project, pip = _manifest(tree, "pyproject.toml").get("project", {}), "python3 -m pip install --no-cache-dir"
        wanted = shlex.join(project.get("dependencies", ()))
        listed = (
            "requirements.txt" in tree
            and not wanted
            and not re.search(rb"(?m)^(-e\s*)?\.", tree["requirements.txt"].content)
        )
        steps = [f"python3 -c 'import pytest' 2>/dev/null || {pip} {_PYTEST}"] * ("pytest" in command)
        return steps + [f"{pip} {wanted}"] * bool(wanted) + [f"{pip} -r requirements.txt"] * listed
    if language == "php":
        manifest = _manifest(tree, "composer.json")
        packages = [
            e
            for e in (*manifest.get("require", ()), *(manifest.get("require-dev", ()) if "vendor/" in command else ()))
            if "/" in e
        ]
        uses_autoload = any(b"vendor/autoload.php" in each.content for each in tree.values())
        install = "composer install --no-interaction --no-scripts" if packages else "composer dump-autoload"
        return [_COMPOSER, install] if manifest and (packages or uses_autoload) else []
    manifest = _manifest(tree, "package.json")
    needs_tools = not command.startswith("node ") or "--import" in command or "--loader" in command
    if not (manifest.get("dependencies") or (needs_tools and manifest.get("devDependencies"))):
        return []
    return [
        f"npm {'ci' if 'package-lock.json' in tree else 'install'} --ignore-scripts --no-audit"
        + " --omit=dev" * (not needs_tools)
    ]


def naming(command: str, tree: Tree) -> str:
    """The command, with its runner told to name every test that passes."""
    script = re.fullmatch(r"(?:npm|yarn|pnpm|composer) (?:run )?([\w:-]+)", command.strip())
    manifest = _manifest(tree, "composer.json" if command.startswith("composer") else "package.json")
    inner = str((manifest.get("scripts") or {}).get(script[1], "")) if script else command
    if re.search(r"\bnode\b.*\s--test\b", inner) and "--test-reporter" not in inner:
        return f'export NODE_OPTIONS="--test-reporter=tap ${{NODE_OPTIONS:-}}"; {command}'
    if re.search(r"\bpy\.?test\b", inner):
        return f'export PYTEST_ADDOPTS="-rpfExX -p no:cacheprovider --continue-on-collection-errors"; {command}'
    flags = {
        "unittest": "-v -b",
        "jest": "--verbose",
        "mocha": "--reporter spec",
        "vitest": "--reporter=tap-flat",
        "phpunit": "--testdox --colors=never --do-not-cache-result --log-junit /logs/verifier/junit.xml",
    }
    if not (runner := next((each for each in flags if re.search(rf"\b{each}\b", inner)), None)):
        return command
    if script:
        return f"{command.strip()} -- {flags[runner]}"
    return re.sub(
        rf"(?<!\S)(\S*/|@)?{runner}( discover| run)?(?!\S)",
        lambda match: f"{match[0]} {flags[runner]}",
        command,
        count=1,
    )
