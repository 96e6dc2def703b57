"""A task before it is a folder: the code before and after, and how it is tested."""

import json
import posixpath
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fairtrial.authoring import toolchains
from fairtrial.authoring.codebase import File, Tree, is_test
from fairtrial.authoring.stubs import contract_of
from fairtrial.languages.source.revision import FileRevision
from fairtrial.languages.source.syntax import Function
from fairtrial.records.pipeline import TaskOrigin

DRAFT = "<!-- Draft, made from signatures and docs. Rewrite it, and delete this line. -->"
_HAS_EVERY_PASS = """printf '%s\\n' "$passes" "$output" | LC_ALL=C awk -v total="$total" "$program\""""
_NO_EXIT_CODE = "\n  # Some tests fail for the solution too, so the exit code says nothing."
_VERIFIER = Path(__file__).with_name("verifier")


@dataclass(frozen=True)
class TaskBlueprint:
    name: str
    starter: Tree
    solved: Tree
    """With the tests as the verifier has them."""
    instruction: str
    command: str
    source: TaskOrigin
    image: str | None = None
    setup: Sequence[str] | None = None

    @cached_property
    def tests(self) -> Tree:
        return {name: each for name, each in self.solved.items() if is_test(name)}

    @cached_property
    def changes(self) -> dict[str, File | None]:
        """The solution. None removes a file."""
        names = sorted(each for each in self.starter.keys() | self.solved.keys() if not is_test(each))
        return {name: self.solved.get(name) for name in names if self.solved.get(name) != self.starter.get(name)}

    @property
    def dockerfile(self) -> File:
        return File(
            toolchains.dockerfile(
                self.starter, str(self.source.language), self.command, self.image, self.setup
            ).encode()
        )

    def files(self, withheld: Collection[str], passes: bytes | None, *, needs_exit_zero: bool = False) -> Tree:
        """With no `passes`, the verifier only shows what the runner prints, and gives 1 to anything."""
        script = (_VERIFIER / "test.sh").read_text()
        check = _HAS_EVERY_PASS + (' && [ "$code" = 0 ]' if needs_exit_zero else _NO_EXIT_CODE)
        script = script.replace("@CHECK@", 'echo "exit code $code"' if passes is None else check)
        script = script.replace("@COMMAND@", f"exec 2>&1 </dev/null\n{toolchains.naming(self.command, self.solved)}")
        removals = "".join(f"rm -f {shlex.quote(f'/app/{name}')}\n" for name, each in self.changes.items() if not each)
        return {
            "task.toml": File(self._settings().encode()),
            "instruction.md": File(self.instruction.encode()),
            "environment/Dockerfile": self.dockerfile,
            **{f"environment/app/{name}": each for name, each in self.starter.items() if name not in withheld},
            "solution/solve.sh": File(
                f"#!/bin/sh\nset -e\n{removals}cp -R /solution/files/. /app/\n".encode(), runs=True
            ),
            **{f"solution/files/{name}": each for name, each in self.changes.items() if each},
            "tests/test.sh": File(script.encode(), runs=True),
            "tests/passes.awk": File((_VERIFIER / "passes.awk").read_bytes()),
            "tests/passes.txt": File(passes or b""),
            "tests/replaced.txt": File(
                "".join(f"{each}\n" for each in self._replaced()).encode(errors="surrogateescape")
            ),
            **{f"tests/files/{name}": each for name, each in self.tests.items()},
        }

    def _replaced(self) -> list[str]:
        """Folders of tests go whole, so that a test of the agent's cannot stand in for one, or fail the run."""
        folders = (re.match(r"(.*?/)??(tests?|__tests__|specs?)(?=/)", each) for each in (*self.tests, *self.starter))
        gone = (each for each in self.starter if is_test(each) and each not in self.solved)
        return sorted({*(each[0] for each in folders if each), *gone})

    def _settings(self) -> str:
        source = "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in self.source if v is not None)
        return (
            f'schema_version = "1.4"\n\n[metadata]\nlanguage = "{self.source.language}"\n\n'
            f'[metadata.fairtrial]\nreward = "reward-file"\n\n[metadata.fairtrial.source]\n{source}\n'
            "[agent]\ntimeout_sec = 1800\n\n[verifier]\ntimeout_sec = 600\n\n[environment]\nbuild_timeout_sec = 1800\n"
        )


def drafted(functions: Mapping[str, Sequence[Function]], language: str, *, is_stubbed: bool) -> str:
    opening = (
        "These functions in /app have lost their bodies. Implement each as its documentation and its callers require,"
        " and keep its signature."
        if is_stubbed
        else "Add or change these functions in /app, as their documentation says."
    )
    parts = [
        f"## {path}\n\n" + "\n\n".join(f"````{language}\n{contract_of(each)}\n````" for each in listed)
        for path, listed in functions.items()
        if listed
    ]
    return "\n\n".join([DRAFT, f"{opening} What works now must keep working.", *parts]) + "\n"


def changed_functions(starter: Tree, solved: Tree) -> dict[str, list[Function]]:
    """Those that callers can see."""
    revisions = (
        FileRevision(name, starter[name].content if name in starter else None, file.content)
        for name, file in solved.items()
        if not is_test(name) and starter.get(name) != file
    )
    return {
        each.path: [f for f in each.changed_functions if not re.match(r"_[^_]|#", f.name.rpartition(".")[2])]
        for each in revisions
    }


def holders(names: Sequence[str], tests: Tree) -> set[str]:
    """The files of tests that define these assertions. If one cannot be traced, all that could."""
    code = {path: each.content for path, each in tests.items() if not path.endswith(("conftest.py", "__init__.py"))}
    found: set[str] = set()
    for name in names:
        plain = re.sub(r"(\[.*| with data set .*| #\d+)$", "", name)
        stems = set(re.findall(r"\w+", plain.rpartition(".")[0])) if " > " not in plain else set()
        title = re.split(r"::| > ", plain)[-1] if re.search("::| ", plain) else plain.rpartition(".")[2]
        own = {e for e in code if plain.startswith((f"{e}::", f"{e} > "))}
        own = own or {e for e in code if posixpath.basename(e).partition(".")[0] in stems and title.encode() in code[e]}
        if not own and not re.match(r"\S+\.py::", plain):  # A doctest is in the code, and part of its contract.
            own = {e for e in code if title.encode() in code[e]} or set(code)
        found |= own
    return found
