"""Writing a new task's Dockerfile and test command, from what its language's toolchain says that it needs."""

import base64
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile

from fairtrial.authoring.codebase import File, Tree
from fairtrial.authoring.test_files import BY_NAME, TestFiles
from fairtrial.errors import InputError, TaskError
from fairtrial.languages.base import ProjectFiles, Toolchain
from fairtrial.languages.project_files import read_settings
from fairtrial.languages.registry import all_languages, all_runners, list_titles

_MAX_INLINE_BYTES = 40_000
_INSTALL_GIT = (
    "RUN command -v git || apk add --no-cache git 2>/dev/null || (apt-get update"
    " && apt-get install -y --no-install-recommends git ca-certificates && rm -rf /var/lib/apt/lists/*)"
)
_PLAIN_PATH = re.compile(r"[\w./@+-]+")
_SEPARATOR = re.compile(r"(\s*(?:;|&&|\|\||\n)\s*)")


def _toolchain_of(name: str) -> Toolchain:
    for language in all_languages():
        if language.name == name and language.toolchain:
            return language.toolchain
    raise InputError(f"a task can be made from {list_titles(lambda language: language.toolchain)}, but not from {name}")


def _all_toolchains() -> list[Toolchain]:
    by_identity = {id(language.toolchain): language.toolchain for language in all_languages()}
    return [toolchain for toolchain in by_identity.values() if toolchain]


def _contents(tree: Tree) -> ProjectFiles:
    return {path: file.content for path, file in tree.items()}


def with_tests_moved_out(tree: Tree) -> Tree:
    """Return a codebase in which the tests that were inside source files have files of their own."""
    tree = dict(tree)
    for toolchain in _all_toolchains():
        if toolchain.move_tests_out:
            tree |= {path: File(content) for path, content in toolchain.move_tests_out(_contents(tree)).items()}
    return tree


def guess_command(tree: Tree, language: str, test_files: TestFiles = BY_NAME) -> str | None:
    """Return the command that probably runs a codebase's tests, or None if there are no tests or no good guess."""
    if not any(path in test_files for path in tree):
        return None
    return _toolchain_of(language).guess_test_command(_contents(tree))


@dataclass(frozen=True)
class BuildSteps:
    """What a task's image is built from. Each step is a RUN line."""

    image: str
    package_steps: tuple[str, ...]
    """The steps that read no file, and so always come before the code."""
    environment: str
    setup_steps: tuple[str, ...]
    date_lines: tuple[str, ...] = ()
    """The lines that make the steps choose the versions of a past date."""

    def dockerfile(self, early_steps: Collection[str] = (), sources: Collection[str] = ()) -> str:
        """Return the Dockerfile, with the code copied in before the first set-up step that is not in `early_steps`.

        The early steps see only the manifests among the starter's `sources`, and those that they name. So a layer is
        shared only by tasks that start with the same such files, and it cannot hold an answer.
        """
        early = list(takewhile(lambda step: step in early_steps, self.setup_steps))
        lines = [f"FROM {self.image}", _INSTALL_GIT, "WORKDIR /app", *self.date_lines, *self.package_steps]
        if self.environment:
            lines.append(f"ENV {self.environment}")
        if early:
            needed = {path.removeprefix("./") for path in _PLAIN_PATH.findall(" ".join(early))}
            needed.update(name for toolchain in _all_toolchains() for name in toolchain.manifests)
            lines += [
                f"COPY {json.dumps([f'app/{path}', f'./{path}'])}" for path in sorted(needed.intersection(sources))
            ]
        lines += [*early, "COPY app/ ./", *self.setup_steps[len(early) :]]
        return "".join(f"{line}\n" for line in lines)


def build_steps(
    tree: Tree, solved: Tree, language: str, command: str, image: str | None, setup: Sequence[str] | None
) -> BuildSteps:
    """Work out a task's image. `image` and the `setup` commands, if given, replace the language's defaults.

    Only the starter code, `tree`, is copied in, so no layer holds the answer. What `solved` needs is installed too.
    """
    toolchain = _toolchain_of(language)
    files = _contents(tree)
    for used in (toolchain, *_other_toolchains(toolchain, command)):
        refusal = used.refusal(files, _contents(solved), command) if used.refusal else None
        if refusal:
            raise TaskError(refusal)
    packages = []
    if setup is None:
        packages = _package_steps(toolchain, tree, solved, command)
        setup = _install_steps(toolchain, tree, solved, command)
        for other in _other_toolchains(toolchain, command):
            setup.append(other.add_to_debian)
            setup += _package_steps(other, tree, solved, command) + _install_steps(other, tree, solved, command)
    return BuildSteps(
        image=image or toolchain.image,
        package_steps=tuple(map(_run_line, packages)),
        environment=toolchain.environment(files) if toolchain.environment else "",
        setup_steps=tuple(_run_line(step) for step in setup if step),
    )


def _run_line(step: str) -> str:
    if "\n" in step:
        return f"RUN {json.dumps(['sh', '-c', step])}"
    return f"RUN {step}"


def _package_steps(toolchain: Toolchain, starter: Tree, solved: Tree, command: str) -> list[str]:
    """Return the steps that install packages by name: the starter's, and then the solution's if they differ."""
    if not toolchain.package_steps:
        return []
    steps = [step for tree in (starter, solved) for step in toolchain.package_steps(_contents(tree), command)]
    return list(dict.fromkeys(steps))


def _install_steps(toolchain: Toolchain, starter: Tree, solved: Tree, command: str) -> list[str]:
    """Return the steps that install the starter's dependencies, and then any that the solution adds.

    A step that reads a manifest gets the solution's version of it for just that step, so that no layer has it.
    """
    steps = toolchain.install_steps(_contents(starter), command)
    changed = [name for name in toolchain.manifests if name in solved and solved[name] != starter.get(name)]
    # A large lock file does not fit in a command, so it counts as empty and the install goes by the other manifests.
    too_large = {name: File(b"") for name in changed if len(solved[name].content) >= _MAX_INLINE_BYTES}
    later = solved | too_large
    later_steps = toolchain.install_steps(_contents(later), command) if changed else []
    if not later_steps:
        return steps
    swap_in = []
    swap_back = []
    for name in changed:
        if name in starter:
            swap_in.append(f"mv {name} /tmp/{name}")
        if name not in too_large:
            swap_in.append(f"echo {base64.b64encode(solved[name].content).decode()} | base64 -d >{name}")
        swap_back.append(f"mv /tmp/{name} {name}" if name in starter else f"rm -f {name}")
    return [*steps, " && ".join([*swap_in, *(f"({step})" for step in later_steps), *swap_back])]


def _other_toolchains(main: Toolchain, command: str) -> list[Toolchain]:
    """Return the toolchains, other than the main one, whose programs a test command starts."""
    others = [toolchain for toolchain in _all_toolchains() if toolchain is not main]
    return [other for other in others if other.programs and re.search(rf"(?<![\w.-])({other.programs})(\s|$)", command)]


def runner_files(tree: Tree, language: str, command: str) -> set[str]:
    """Return the paths, existing or not, with which a submission could control the test runners."""
    main = _toolchain_of(language)
    paths: set[str] = set()
    for toolchain in (main, *_other_toolchains(main, command)):
        if toolchain.runner_files:
            paths.update(toolchain.runner_files(_contents(tree)))
    return paths


def grading_note(language: str) -> str:
    """Return what an instruction must say about how its language is graded, or "" if nothing."""
    return _toolchain_of(language).grading_note


def files_to_withhold(test_name: str, tests: ProjectFiles) -> set[str]:
    """Return the files that hiding a test takes, if some language has a rule of its own that finds them."""
    rules = [toolchain.files_to_withhold for toolchain in _all_toolchains() if toolchain.files_to_withhold]
    return {path for rule in rules for path in rule(test_name, tests)}


def verbose_command(command: str, tree: Tree) -> str:
    """Return a test command with each of its runners told to name every test that passes."""
    files = _contents(tree)
    exports: dict[str, None] = {}
    pieces = _SEPARATOR.split(command)
    for index in range(0, len(pieces), 2):
        script = _package_script(pieces[index], tree)
        runner_command = pieces[index] if script is None else script
        # Some runners are made verbose by an environment variable.
        own = [runner.naming_export(runner_command) for runner in all_runners() if runner.naming_export]
        exports.update(dict.fromkeys(filter(None, own)))
        if not any(own):
            pieces[index] = _with_naming_options(pieces[index], script)
        for toolchain in _all_toolchains():
            if toolchain.grading_command:
                pieces[index] = toolchain.grading_command(pieces[index], files)
    first = [toolchain.before_tests(files, command) for toolchain in _all_toolchains() if toolchain.before_tests]
    return "; ".join([*exports, *filter(None, first), "".join(pieces)])


def _with_naming_options(command: str, script: str | None) -> str:
    """Return one runner's command with the options that name every test. `script` is what `npm test` would run."""
    for runner in all_runners():
        name = re.escape(runner.name)
        if not runner.naming_options or not re.search(rf"\b{name}\b", command if script is None else script):
            continue
        if script is not None:
            return f"{command.rstrip()} -- {runner.naming_options}"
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
