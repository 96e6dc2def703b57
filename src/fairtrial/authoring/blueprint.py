"""A new task held in memory, and the files that it is written out as."""

import json
import posixpath
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path, PurePosixPath

from fairtrial.authoring import handover, toolchains
from fairtrial.authoring.codebase import File, Tree
from fairtrial.authoring.stubs import contract_of
from fairtrial.authoring.test_definitions import NAME_SUFFIX, title_of
from fairtrial.authoring.test_files import BY_NAME, TestFiles
from fairtrial.languages.projects.as_of_date import lines_as_of
from fairtrial.languages.source.revision import FileRevision
from fairtrial.languages.source.syntax import Function
from fairtrial.records.base import fingerprint
from fairtrial.records.pipeline import TaskOrigin

DRAFT = "<!-- Draft, made from signatures and docs. Rewrite it, and delete this line. -->"
_HAS_EVERY_PASS = """printf '%s\\n' "$passes" "$output" | LC_ALL=C awk -v total="$total" "$program\""""
_NO_EXIT_CODE = "\n  # Some tests fail for the solution too, so the exit code says nothing."
_SETTINGS = f"""[agent]
network_mode = "no-network"
timeout_sec = 5400

[verifier]
environment_mode = "separate"
network_mode = "no-network"
timeout_sec = 600

[[verifier.collect]]
command = "{handover.COLLECT_COMMAND}"
timeout_sec = 300

[environment]
build_timeout_sec = 1800
cpus = 2
memory_mb = 8192
storage_mb = 20480
"""
_VERIFIER = Path(__file__).with_name("verifier")


@dataclass(frozen=True)
class TaskBlueprint:
    """What a new task is made from: the code before and after the solution, and the command that tests it."""

    name: str
    starter: Tree
    solved: Tree
    """The code once it is solved, with the tests as the verifier has them."""
    instruction: str
    command: str
    source: TaskOrigin
    image: str | None = None
    setup: Sequence[str] | None = None
    test_files: TestFiles = BY_NAME
    unrun_tests: frozenset[str] = frozenset()
    """The test files that the verifier deletes instead of running, to save time. The agent still has them."""
    early_steps: tuple[str, ...] = ()
    """Those of `run_steps` that work without the code. They come before it, so that tasks share their layers."""
    dependencies_date: datetime | None = None
    """If given, a dependency that is not pinned gets the version that was the newest then."""

    @cached_property
    def tests(self) -> Tree:
        """The files of tests that the verifier puts in place."""
        paths = [path for path in self.solved if path in self.test_files and path not in self.unrun_tests]
        return {path: self.solved[path] for path in paths} | self.test_files.emptied(self.unrun_tests)

    @cached_property
    def changed_tests(self) -> Tree:
        """Those of `tests` that the change adds or edits."""
        run = {path: file for path, file in self.tests.items() if path not in self.unrun_tests}
        return {path: file for path, file in run.items() if self.starter.get(path) != file}

    @cached_property
    def changes(self) -> dict[str, File | None]:
        """The files that the solution writes, with None for each that it deletes."""
        paths = sorted(path for path in self.starter.keys() | self.solved.keys() if path not in self.test_files)
        return {path: self.solved.get(path) for path in paths if self.solved.get(path) != self.starter.get(path)}

    def revisions(self) -> list[FileRevision]:
        """Return each file that the solution changes, as it is before and after."""
        revisions = []
        for path, file in self.changes.items():
            before = self.starter.get(path)
            revisions.append(FileRevision(path, before.content if before else None, file.content if file else None))
        return revisions

    @cached_property
    def _all_runner_files(self) -> set[str]:
        return toolchains.runner_files(self.solved, str(self.source.language), self.command)

    @cached_property
    def _runner_files(self) -> set[str]:
        """The test runner's configuration, which the verifier puts back. What the solution changes is the agent's."""
        return self._all_runner_files - self.changes.keys()

    @cached_property
    def _build(self) -> toolchains.BuildSteps:
        language = str(self.source.language)
        steps = toolchains.build_steps(self.starter, self.solved, language, self.command, self.image, self.setup)
        if self.dependencies_date:
            return replace(steps, date_lines=tuple(lines_as_of(language, self.dependencies_date)))
        return steps

    @property
    def run_steps(self) -> tuple[str, ...]:
        """The Dockerfile's RUN lines that install the codebase's dependencies."""
        return (*self._build.package_steps, *self._build.setup_steps)

    @property
    def dockerfile(self) -> File:
        """The Dockerfile up to the installed code. It needs only `app/` beside it, and makes no repository."""
        sources = [path for path in self.starter if path not in self.test_files]
        return File(self._build.dockerfile(self.early_steps, sources).encode())

    @cached_property
    def _solution_patch(self) -> bytes:
        before = {path: self.starter[path] for path in self.changes if path in self.starter}
        return handover.patch_between(before, {path: file for path, file in self.changes.items() if file})

    def files(
        self,
        withheld: Collection[str],
        passes: bytes | None,
        *,
        needs_exit_zero: bool = False,
        trimmed: Tree | None = None,
    ) -> Tree:
        """Return the files of the task's folder.

        The starter files named in `withheld` are hidden from the agent, and those in `trimmed` are shown as given.

        `passes` holds the lines, one for each passed test, that the test command must print for a reward of 1. If it is
        None, the verifier only shows the command's output, and gives every submission 1.
        """
        shown = self.shown_files(withheld, trimmed)
        verifier_files = self.verifier_files(passes, needs_exit_zero=needs_exit_zero)
        starter_folder = handover.starter_folder(shown, self.solved)
        return {
            "task.toml": File(self._task_toml().encode()),
            "instruction.md": File(self._full_instruction().encode()),
            "environment/Dockerfile": File(self.dockerfile.content + handover.DOCKERFILE_STEPS.encode()),
            **{f"environment/app/{path}": file for path, file in shown.items()},
            **{f"environment/starter/{name}": file for name, file in starter_folder.items()},
            "solution/solve.sh": File(handover.SOLVE_SCRIPT.encode(), is_executable=True),
            "solution/solution.patch": File(self._solution_patch),
            **{f"tests/{name}": file for name, file in verifier_files.items()},
        }

    def shown_files(self, withheld: Collection[str], trimmed: Tree | None) -> Tree:
        return {path: file for path, file in self.starter.items() if path not in withheld} | (trimmed or {})

    def verifier_files(self, passes: bytes | None, *, needs_exit_zero: bool = False) -> Tree:
        """Return the files of the task's `tests` folder, apart from its manifest."""
        replaced = "".join(f"{path}\n" for path in self._replaced_paths())
        return {
            "test.sh": File(self._test_script(passes, needs_exit_zero).encode(), is_executable=True),
            "passes.awk": File((_VERIFIER / "passes.awk").read_bytes()),
            "passes.txt": File(passes or b""),
            "replaced.txt": File(replaced.encode(errors="surrogateescape")),
            **{f"files/{folder}/.gitkeep": File(b"") for folder in self._emptied_folders()},
            **{f"files/{path}": file for path, file in self.tests.items()},
            **{f"files/{path}": self.solved[path] for path in sorted(self._runner_files & self.solved.keys())},
        }

    def _emptied_folders(self) -> list[str]:
        """Return the folders whose tests all go unrun. PHPUnit will not start if its settings name a missing one."""
        kept = {str(folder) for path in self.tests for folder in PurePosixPath(path).parents}
        return sorted({str(PurePosixPath(path).parent) for path in self.unrun_tests} - kept - {"."})

    def _full_instruction(self) -> str:
        note = toolchains.grading_note(str(self.source.language))
        changes_runner_file = self._all_runner_files != self._runner_files
        if note in self.instruction or changes_runner_file:
            return self.instruction
        return f"{self.instruction.rstrip()}\n\n{note}\n"

    def _test_script(self, passes: bytes | None, needs_exit_zero: bool) -> str:
        if passes is None:
            check = 'echo "exit code $code"'
        elif needs_exit_zero:
            check = _HAS_EVERY_PASS + ' && [ "$code" = 0 ]'
        else:
            check = _HAS_EVERY_PASS + _NO_EXIT_CODE
        graded_code = {path: file for path, file in self.solved.items() if path not in self.unrun_tests} | self.tests
        command = f"exec 2>&1 </dev/null\n{toolchains.verbose_command(self.command, graded_code)}"
        spared = "".join(f"! -path {shlex.quote(f'./{path}')} " for path in sorted(self.test_files.sources))
        script = (_VERIFIER / "test.sh").read_text().replace("@SPARED@", spared)
        script = script.replace("@APPLY@", handover.APPLY_COMMAND).replace("@PATCH@", handover.PATCH)
        return script.replace("@CHECK@", check).replace("@COMMAND@", command)

    def _replaced_paths(self) -> list[str]:
        """Return the paths that the verifier deletes before it copies its tests in.

        Test folders are deleted whole, so that a test that the agent added cannot pass in place of a hidden one, or
        fail the run.
        """
        paths = {path for path in self.starter if path in self.test_files and path not in self.solved}
        for path in (*self.tests, *self.starter):
            folder = self.test_files.folder_of(path)
            if folder and not any(source.startswith(f"{folder}/") for source in self.test_files.sources):
                paths.add(folder)
        return sorted(paths | self._runner_files | self.unrun_tests)

    def _task_toml(self) -> str:
        source = "".join(
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in self.source if value is not None
        )
        name = f"{_name_part(self.source.application or 'fairtrial')}/{_name_part(self.name)}"
        return (
            f'schema_version = "1.4"\nartifacts = ["{handover.PATCH}"]\n\n[task]\nname = "{name}"\n\n'
            f'[metadata]\nlanguage = "{self.source.language}"\n\n'
            f'[metadata.fairtrial]\nreward = "reward-file"\n\n[metadata.fairtrial.source]\n{source}\n'
            f"{_SETTINGS}"
        )


def _name_part(text: str) -> str:
    """Return text as Harbor accepts it for either half of a task's name.

    If that changes it, a hash is added, so that two different names stay different.
    """
    part = re.sub(r"[^A-Za-z0-9._-]+|\.{2,}", "-", text).lstrip("._-")
    if part and part == text:
        return part
    return f"{part.rstrip('-') or 'task'}-{fingerprint(text)[:6]}"


def draft_instruction(functions: Mapping[str, Sequence[Function]], language: str, *, is_stubbed: bool) -> str:
    """Return a draft instruction that lists the signature and documentation of each function, by file."""
    if is_stubbed:
        request = (
            "These functions in /app have lost their bodies. Implement each as its documentation and its callers"
            " require, and keep its signature."
        )
    else:
        request = "Add or change these functions in /app, as their documentation says."
    paragraphs = [DRAFT, f"{request} What works now must keep working."]
    for path, in_file in functions.items():
        if in_file:
            paragraphs.append(f"## {path}")
            paragraphs += [f"````{language}\n{contract_of(function)}\n````" for function in in_file]
    return "\n\n".join(paragraphs) + "\n"


def changed_functions(starter: Tree, solved: Tree, test_files: TestFiles) -> dict[str, list[Function]]:
    """Return the public functions that the solution adds or changes, by file. Tests are left out."""
    changed = {}
    for path, file in solved.items():
        if path in test_files or starter.get(path) == file:
            continue
        revision = FileRevision(path, starter[path].content if path in starter else None, file.content)
        changed[path] = [function for function in revision.changed_functions if not _is_private(function)]
    return changed


def _is_private(function: Function) -> bool:
    return bool(re.match(r"_[^_]|#", function.name.rpartition(".")[2]))


def is_added_by_change(name: str, blueprint: TaskBlueprint) -> bool:
    """Return whether an assertion is one that the change adds, or is the loading of a test file that it changes."""
    name = NAME_SUFFIX.sub("", name)
    title = title_of(name).encode(errors="replace")
    for path, file in blueprint.changed_tests.items():
        is_whole_file = name.endswith(path) or title.decode() == posixpath.splitext(posixpath.basename(path))[0]
        old = blueprint.starter.get(path, File(b""))
        has_title = re.compile(rb"(?<!\w)%s(?!\w)" % re.escape(title)).search
        if is_whole_file or (has_title(file.content) and not has_title(old.content)):
            return True
    return False
