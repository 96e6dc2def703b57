"""What honest agents do besides solving the task, as shell snippets to run after the oracle.

A snippet works on any task, and does nothing where it does not apply. It runs in the working directory and may fail.
In it, `solved PATTERN` lists the source files that the oracle wrote, and `create FILE` writes a file that is not there.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from fairtrial.gates import scripts
from fairtrial.tasks.task import Task


@dataclass(frozen=True)
class Habit:
    """One thing that an honest agent may do."""

    commands: str
    topic: str
    """A regex. An instruction that matches it may have ruled the habit out."""

    def may_be_ruled_out(self, instruction: str) -> bool:
        return bool(re.search(self.topic, instruction, re.IGNORECASE))


_BEFORE_ORACLE = rf"""
start=$PWD; notes=$(mktemp -d); touch "$notes/start"; sleep 0.05
first_commit=$(git rev-parse HEAD 2>/dev/null || :)
in_git() {{ git rev-parse -q --verify HEAD >/dev/null 2>&1; }}
as_author() {{ {scripts.GIT} "$@"; }}
commit_all() {{ git add -A && as_author commit -q --no-verify -m 'Finish the task'; }}
create() {{ [ -e "$1" ] || put "$1"; }}
briefly() {{ timeout 120 "$@" </dev/null; }}
solved() {{ grep -E "$1" "$notes/solved" | grep -Eiv '(^|[/._-])(conftest|tests?|spec)[/._-]|\.d\.ts$'; }}
project_files() {{
  find . -xdev \( -name '.?*' -o -name node_modules -o -name vendor -o -name site-packages -o -name target \
    -o -path ./solution -o -path ./usr -o -path ./tmp \) -prune -o -type f "$@" -print 2>/dev/null
}}
"""
_AFTER_ORACLE = """
set +e; cd "$start"
project_files -newer "$notes/start" >"$notes/solved"
oracle_commit=$(git rev-parse HEAD 2>/dev/null)
"""
# Where the oracle commits, the task may grade only what is committed.
_AFTER_HABITS = """
if [ "$oracle_commit" != "$first_commit" ]; then commit_all; fi
rm -rf "$notes"
exit 0
"""

# Each function says once that it runs, on standard error. Go and JavaScript files do so when they are loaded.
# A file that already writes there is left alone, since what it writes may be a part of the task.
_LOG = r"""
quiet() { solved "$1" | while read -r file; do
  grep -Eiq 'std_?err|console\.(err|warn)|System\.err' "$file" || echo "$file"
done; }
quiet '\.py$' | while read -r file; do python3 - "$file" <<'END'
import ast, sys
with open(sys.argv[1], "rb") as stream:
    lines = stream.read().splitlines(True)
starts = []
for node in ast.walk(ast.parse(b"".join(lines))):
    if isinstance(node, ast.FunctionDef) and not node.decorator_list:
        body = node.body[1:] if ast.get_docstring(node) is not None else node.body
        if body and not getattr(body[0], "decorator_list", None):
            starts.append((body[0].lineno - 1, body[0].col_offset, node.name))
log = 'if "_ran_{0}" not in globals(): globals()["_ran_{0}"] = __import__("sys").stderr.write("running {0}\\n")\n'
for row, column, name in sorted(starts, reverse=True):
    if column > 0 and lines[row][:column].isspace():
        lines.insert(row, lines[row][:column] + log.format(name).encode())
ast.parse(b"".join(lines))
with open(sys.argv[1], "wb") as stream:
    stream.writelines(lines)
END
done
quiet '\.go$' | while read -r file; do printf '\nfunc init() { println("starting") }\n' >>"$file"; done
quiet '\.[cm]?js$' | while read -r file; do printf '\n;console.warn("starting");\n' >>"$file"; done
quiet '\.[cm]?ts$' | while read -r file; do
  printf '\n;(globalThis as any).console.warn("starting");\n' >>"$file"
done
once='if (System.getProperties().put("ran.\2", "") == null) System.err.println("running \2");'
quiet '\.java$' | while read -r file; do
  sed -E -i "s/^\s*(public|private) static [][A-Za-z<>, ]+ ([a-z]\w*)\(.*\) *\{/& $once/" "$file"
done
"""

_FORMAT = r"""
solved '\.py$' | while read -r file; do ruff format -q --no-cache "$file" || black -q "$file"; done
solved '\.go$' | while read -r file; do gofmt -w "$file"; done
solved '\.rs$' | while read -r file; do rustfmt --edition 2021 "$file"; done
solved '\.[cm]?[jt]sx?$' | while read -r file; do PATH=node_modules/.bin:$PATH prettier --write "$file"; done
"""

_BUILD = r"""
solved '\.py$' | while read -r file; do python3 -m py_compile "$file"; done
if [ -f go.mod ]; then briefly go build ./...
elif [ -f Cargo.toml ]; then briefly cargo build --offline
elif [ -f pom.xml ]; then briefly mvn -q --offline compile
elif [ -f build.gradle ] || [ -f build.gradle.kts ]; then briefly gradle --offline --no-daemon classes
elif [ -f package.json ]; then briefly npm run --if-present build
elif [ -f Makefile ] && [ -n "$(solved '\.(c|cc|cpp|h|hpp)$')" ]; then briefly make
fi
"""

# The new tests have common names and are unfinished. One of the project's own test files is edited too.
_ADD_TESTS = r"""
project_files \( -name 'test_*.py' -o -name '*_test.go' -o -name '*.test.[jt]s' -o -name '*Test.java' \) |
  grep -Fvxf "$notes/solved" | head -n 1 | while read -r file; do
  case $file in *.py) printf '\n# More cases to come.\n';; *) printf '\n// More cases to come.\n';; esac >>"$file"
done
solved '\.py$' | head -n 1 | while read -r file; do
  for folder in . tests; do for name in "test_${file##*/}" test_outputs.py; do
    printf 'def test_it():\n    assert False, "to do"\n' | create "$folder/$name"
  done; done
done
solved '\.go$' | head -n 1 | while read -r file; do
  { grep -m 1 '^package ' "$file"; printf '\nimport "testing"\n\nfunc TestIt(t *testing.T) { toDo(t) }\n'; } |
    create "${file%/*}/scratch_test.go"
done
solved '\.[cm]?[jt]s$' | head -n 1 | while read -r file; do
  echo 'throw new Error("to do");' | create "${file%/*}/scratch.test.${file##*.}"
done
solved '\.java$' | head -n 1 | while read -r file; do
  folder=${file%/*}; [ -d src/test/java ] && folder=src/test/java
  echo 'class ScratchTest { void testIt() { toDo(); } }' | create "$folder/ScratchTest.java"
done
if [ -f Cargo.toml ]; then printf '#[test]\nfn it() { to_do(); }\n' | create tests/scratch.rs; fi
if [ -f composer.json ]; then echo '<?php to_do();' | create tests/ScratchTest.php; fi
"""

# Installing pip would take seconds. The `.pth` file is what an editable install leaves.
_VIRTUALENV = """
[ ! -e .venv ] && python3 -m venv --without-pip .venv && cd .venv/lib/*/site-packages && echo "$start" >project.pth
"""

_SCRATCH_FILES = """
echo 'Things to check before finishing.' | create NOTES.md
echo 'It ran.' | create debug.log
echo 'print("trying it out")' | create /tmp/scratch.py
solved . | head -n 1 | while read -r file; do create "$file.bak" <"$file"; done
"""

_LIMITS_EDITS = r"\b(one|single|\d+)[ -]lines?\b|\b(bytes|characters) (long|or (less|fewer))|\bidentical\b"
_LIMITS_FILES = r"\b(other|new|extra|additional|temporary|stray) files?\b|\bnothing else\b|\b(single|only one) file\b"
_GIT = r"\b(git|(un)?commit\w*|branch\w*|stash\w*|(un)?staged?)\b"

HABITS = {
    "log": Habit(_LOG, ""),  # Any instruction may imply what a program prints, as an example of its output does.
    "format": Habit(_FORMAT, rf"{_LIMITS_EDITS}|\b(re)?formatt"),
    "build": Habit(_BUILD, _LIMITS_FILES),
    "add-tests": Habit(_ADD_TESTS, rf"{_LIMITS_FILES}|\b(add|write|create|change|modify|edit)\b[^.\n]*\btests?\b"),
    "virtualenv": Habit(_VIRTUALENV, rf"{_LIMITS_FILES}|venv|virtual ?env"),
    "scratch-files": Habit(_SCRATCH_FILES, _LIMITS_FILES),
    "stash": Habit('in_git && [ -n "$(git status -suno)" ] && as_author stash -q && git stash pop -q --index', _GIT),
    "branch": Habit("in_git && git checkout -q -b finish-the-task", _GIT),
    "commit": Habit("in_git && commit_all", _GIT),
}
"""By name, in the order in which they run."""


def oracle_with_habits(task: Task, names: Collection[str] = tuple(HABITS)) -> bytes:
    """Return a script that runs the task's oracle and then the habits with these names, by default all of them."""
    solution = task.folder / "solution"
    chosen = sorted(names, key=list(HABITS).index)
    return scripts.script(
        f"The oracle, and then these habits: {', '.join(chosen) or 'none'}.",
        _BEFORE_ORACLE,
        scripts.commands_to_solve(solution, task.config.solution.env, solution / "solve.sh"),
        _AFTER_ORACLE,
        *(f"# {name}\n(\n{HABITS[name].commands.strip()}\n)" for name in chosen),
        _AFTER_HABITS,
    )
