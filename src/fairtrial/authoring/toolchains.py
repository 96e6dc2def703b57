"""Writing a new task's Dockerfile and test command, from what its language's toolchain says that it needs."""

import json
import re
from collections.abc import Sequence

from fairtrial.authoring.codebase import Tree, is_test
from fairtrial.errors import InputError
from fairtrial.languages.base import ProjectFiles, Toolchain
from fairtrial.languages.project_files import read_settings
from fairtrial.languages.registry import all_languages, all_runners, list_titles


def _toolchain_of(name: str) -> Toolchain:
    for language in all_languages():
        if language.name == name and language.toolchain:
            return language.toolchain
    raise InputError(f"a task can be made from {list_titles(lambda language: language.toolchain)}, but not from {name}")


def _contents(tree: Tree) -> ProjectFiles:
    return {path: file.content for path, file in tree.items()}


def guess_command(tree: Tree, language: str) -> str | None:
    """Return the command that probably runs a codebase's tests, or None if there are no tests or no good guess."""
    if not any(map(is_test, tree)):
        return None
    return _toolchain_of(language).guess_test_command(_contents(tree))


def dockerfile(tree: Tree, language: str, command: str, image: str | None, setup: Sequence[str] | None) -> str:
    """Return a task's Dockerfile. `image` and the `setup` commands, if given, replace the language's defaults.

    Only the starter code is ever copied in, so no layer holds the answer.
    """
    toolchain = _toolchain_of(language)
    files = _contents(tree)
    lines = [f"FROM {image or toolchain.image}", "WORKDIR /app", "COPY app/ ./"]
    if toolchain.environment:
        lines.append(f"ENV {toolchain.environment(files)}")
    if setup is None:
        setup = toolchain.install_steps(files, command)
    for step in setup:
        if "\n" in step:
            lines.append(f"RUN {json.dumps(['sh', '-c', step])}")
        elif step:
            lines.append(f"RUN {step}")
    return "".join(f"{line}\n" for line in lines)


def verbose_command(command: str, tree: Tree) -> str:
    """Return a test command with its runner told to name every test that passes."""
    script = _package_script(command, tree)
    runner_command = command if script is None else script
    # Some runners are made verbose by an environment variable. If the command has several, the last registered wins.
    for runner in reversed(all_runners()):
        export = runner.naming_export(runner_command) if runner.naming_export else None
        if export:
            return f"{export}; {command}"
    for runner in all_runners():
        name = re.escape(runner.name)
        if not runner.naming_options or not re.search(rf"\b{name}\b", runner_command):
            continue
        if script is not None:
            return f"{command.strip()} -- {runner.naming_options}"
        # The runner as a word of its own, with any folder before it and any subcommand after it.
        call = re.search(rf"(?<!\S)(\S*/|@)?{name}( discover| run)?(?!\S)", command)
        if not call:
            return command
        return f"{command[: call.end()]} {runner.naming_options}{command[call.end() :]}"
    return command


def _package_script(command: str, tree: Tree) -> str | None:
    """Return the text of the script that a command such as `npm test` runs, or None for any other kind of command."""
    match = re.fullmatch(r"(\S+) (?:run )?([\w:-]+)", command.strip())
    if not match:
        return None
    program, script_name = match.groups()
    for runner in all_runners():
        if runner.scripts_file and program in (runner.name, *runner.aliases):
            scripts = read_settings(_contents(tree), runner.scripts_file).get("scripts") or {}
            return str(scripts.get(script_name, ""))
    return None
