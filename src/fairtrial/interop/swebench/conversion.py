"""Converts one SWE-bench row into the files of a Harbor task.

The task's hash covers these files, so any change to their text makes every converted task a new version.
"""

import json
import re
import shlex
from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.interop.swebench.dataset import Dataset, Instance
from fairtrial.interop.swebench.grader import VERIFIER, Grader
from fairtrial.trial.grading import patches
from fairtrial.trial.history_stripping import dockerfile_strip_steps

PUBLIC = ("instance_id", "repo", "version", "base_commit", "problem_statement", "image")
"""The columns of a row that may be shown to an agent."""
_END_MARKER = ">>>>> End Test Output"
# Matches the lines that are dropped from a row's script. The first three would print text written by the agent into
# the log that is parsed. The last, which occurs when a row's test files are all new, would undo the agent's commits.
_DROPPED_LINE = re.compile(r"git status|git show|git -c core\.fileMode=false diff \w+|git checkout \w+ *")
_CONDA = "/opt/miniconda3"
_SOLVE = (
    "#!/bin/bash\nset -e\ncd /testbed\ngit apply /solution/gold.patch || patch -p1 --fuzz=5 -i /solution/gold.patch\n"
)


def task_files(instance: Instance, dataset: Dataset, grader: Grader, image: str) -> dict[str, bytes]:
    """Return the task's files by relative path, built on `image`. Raise an InputError if the row cannot be a task."""
    if instance.image_assets not in (None, "", "{}", {}):
        raise InputError(f"{instance.instance_id}: its tests need files that swebench downloads while it grades")
    if not instance.fail_to_pass:
        raise InputError(f"{instance.instance_id}: it has no FAIL_TO_PASS test, so doing nothing would pass")
    texts = {
        "task.toml": _task_toml(instance, dataset, grader),
        "instruction.md": f"The repository of {instance.repo} is checked out in /testbed. Change it to resolve this"
        f" issue.\n\n{instance.problem_statement.strip()}\n",
        "environment/Dockerfile": _dockerfile(instance, image),
        "tests/test.sh": (VERIFIER / "test.sh").read_text(),
        "tests/eval.sh": _eval_script(instance),
        "tests/test.patch": instance.test_patch,
    }
    if instance.patch:
        texts["solution/solve.sh"] = _SOLVE
        texts["solution/gold.patch"] = instance.patch
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    return files | {f"tests/{name}": content for name, content in grader.files(instance).items()}


def wheels_for(instance: Instance, wheelhouse: Path) -> list[Path]:
    """Return the wheelhouse's files for an instance: those at its top, in `OWNER__REPO/`, and in `INSTANCE_ID/`."""
    wheels = []
    for folder in (wheelhouse, wheelhouse / instance.repo.replace("/", "__"), wheelhouse / instance.instance_id):
        if folder.is_dir():
            wheels += [path for path in sorted(folder.iterdir()) if path.is_file()]
    return wheels


def _task_toml(instance: Instance, dataset: Dataset, grader: Grader) -> str:
    def table(name: str, **values: object) -> str:
        lines = [
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items() if value is not None
        ]
        return f"\n[{name}]\n{''.join(lines)}"

    return (
        'schema_version = "1.4"\n'
        + table("metadata", repo=instance.repo, base_commit=instance.base_commit, difficulty=instance.difficulty)
        + table("metadata.fairtrial", reward="reward-file")
        + table("metadata.fairtrial.swebench", version=grader.version, dataset=dataset.name, revision=dataset.revision)
        + table("agent", timeout_sec=3600, network_mode="no-network")
        + table("verifier", timeout_sec=1800, network_mode="no-network")
        + table("environment", build_timeout_sec=3600)
    )


def _dockerfile(instance: Instance, image: str) -> str:
    """Return a Dockerfile that starts from the row's image and removes all git history after the base commit."""
    lines = [f"FROM {image}", "WORKDIR /testbed"]
    if "conda activate testbed" in instance.eval_script:
        lines.append(f"ENV PATH={_CONDA}/envs/testbed/bin:{_CONDA}/bin:$PATH")
    lines += [
        "RUN git config --system --add safe.directory /testbed",
        "# The official images add one commit of their own to the base commit. Any more would be its future.",
        f'RUN test "$(git rev-list {instance.base_commit}..HEAD | wc -l)" -le 1'
        ' || { echo "HEAD is ahead of the base commit"; exit 1; }',
        dockerfile_strip_steps(["/testbed"]),
    ]
    return "\n".join(lines)


def _eval_script(instance: Instance) -> str:
    """Return the row's script as swebench runs it, with the tests' exit code printed after their output."""
    lines = ["#!/bin/bash", "set -uxo pipefail"]
    new_files = _files_added_by(instance.test_patch)
    if new_files:
        # The test patch would not apply if the agent had created a file with the same name.
        lines.append(f"rm -f {shlex.join(new_files)}")
    for line in instance.eval_script.strip().split("\n"):
        is_in_patch = line.startswith(("+", "-", " "))
        if _END_MARKER in line and not is_in_patch:
            lines += ["code=$?", line, 'echo ">>>>> Test Exit Code: $code"']
        elif line not in lines[:2] and not _DROPPED_LINE.fullmatch(line):
            lines.append(line)
    return "\n".join(lines) + "\n"


def _files_added_by(patch: str) -> list[str]:
    added = []
    for section in patches.split(patch.encode(errors="replace")):
        if b"--- /dev/null\n" in section.lines[:8] and section.names:
            added.append(f"/testbed/{section.names[-1]}")
    return added
