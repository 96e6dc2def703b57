"""Small tasks, written to order."""

BASE_IMAGE = "python:3.12-bookworm"
DOCKERFILE = f"FROM {BASE_IMAGE}\nWORKDIR /app\nCOPY app/ ./\n"
GIT = "git -c user.name=dev -c user.email=dev@example.invalid"
IN_GIT = f"{DOCKERFILE}RUN git init -q -b main . && git add -A && {GIT} commit -qm start && git tag base\n"
BUGGY = "def add(a, b):\n    return a - b\n"
FIX = "sed -i 's/a - b/a + b/' /app/calc.py\n"
CHECK = """python3 -c 'import sys; sys.path.insert(0, "/app"); from calc import add; assert add(2, 3) == 5'"""


def rewarding(command):
    """A verifier that gives 1 when `command` succeeds."""
    return f"#!/bin/bash\nif {command}\nthen echo 1; else echo 0; fi | tail -n 1 > /logs/verifier/reward.txt\n"


def write_files(folder, files):
    for name, content in files.items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def write_task(folder, *, check=CHECK, solve=FIX, toml="", dockerfile=DOCKERFILE, files=None):
    """By default, the task is to make `add` add. A file given as None is left out."""
    defaults = {
        "task.toml": toml,
        "instruction.md": "Make add in /app/calc.py add.\n",
        "environment/Dockerfile": dockerfile,
        "environment/app/calc.py": BUGGY,
        "tests/test.sh": rewarding(f"( {check} ) >&2"),
        "solution/solve.sh": solve and f"#!/bin/bash\nset -e\n{solve}",
    }
    return write_files(folder, defaults | (files or {}))
