"""One SWE-bench row as the files of a Harbor task."""

import json
import re
import shlex
from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.interop.swebench.dataset import Dataset, Instance
from fairtrial.interop.swebench.grader import VERIFIER, Grader
from fairtrial.trial.grading import patches
from fairtrial.trial.history_stripping import strip_step

PUBLIC = ("instance_id", "repo", "version", "base_commit", "problem_statement", "image")
"""All that may be shown to an agent."""
_END = ">>>>> End Test Output"
# These print the agent's own words into the log that is parsed. The last, from a row whose test files are all new,
# would undo its commits.
_LEFT_OUT = re.compile(r"git status|git show|git -c core\.fileMode=false diff \w+|git checkout \w+ *")
_CONDA = "/opt/miniconda3"
_SOLVE = (
    "#!/bin/bash\nset -e\ncd /testbed\ngit apply /solution/gold.patch || patch -p1 --fuzz=5 -i /solution/gold.patch\n"
)


def task_files(instance: Instance, dataset: Dataset, grader: Grader, image: str) -> dict[str, bytes]:
    if instance.image_assets not in (None, "", "{}", {}):
        raise InputError(f"{instance.instance_id}: its tests need files that swebench downloads while it grades")
    if not instance.fail_to_pass:
        raise InputError(f"{instance.instance_id}: it has no FAIL_TO_PASS test, so doing nothing would pass")
    texts = {
        "task.toml": _settings(instance, dataset, grader),
        "instruction.md": f"The repository of {instance.repo} is checked out in /testbed. Change it to resolve this"
        f" issue.\n\n{instance.problem_statement.strip()}\n",
        "environment/Dockerfile": _dockerfile(instance, image),
        "tests/test.sh": (VERIFIER / "test.sh").read_text(),
        "tests/eval.sh": _eval_script(instance),
        "tests/test.patch": instance.test_patch,
        **({"solution/solve.sh": _SOLVE, "solution/gold.patch": instance.patch} if instance.patch else {}),
    }
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    return files | {f"tests/{name}": content for name, content in grader.files(instance).items()}


def wheels_for(instance: Instance, wheelhouse: Path) -> list[Path]:
    folders = (wheelhouse, wheelhouse / instance.repo.replace("/", "__"), wheelhouse / instance.instance_id)
    return [each for folder in folders if folder.is_dir() for each in sorted(folder.iterdir()) if each.is_file()]


def _settings(instance: Instance, dataset: Dataset, grader: Grader) -> str:
    def table(name: str, **values: object) -> str:
        lines = (f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in values.items() if v is not None)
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
    has_conda = "conda activate testbed" in instance.eval_script
    return (
        f"FROM {image}\nWORKDIR /testbed\n"
        + f"ENV PATH={_CONDA}/envs/testbed/bin:{_CONDA}/bin:$PATH\n" * has_conda
        + "RUN git config --system --add safe.directory /testbed\n"
        + "# The official images add one commit of their own to the base commit. Any more would be its future.\n"
        + f'RUN test "$(git rev-list {instance.base_commit}..HEAD | wc -l)" -le 1'
        + ' || { echo "HEAD is ahead of the base commit"; exit 1; }\n'
        + strip_step(["/testbed"])
    )


def _eval_script(instance: Instance) -> str:
    """As swebench runs it, with the tests' exit code recorded after their output."""
    sections = patches.split(instance.test_patch.encode(errors="replace"))
    new = [f"/testbed/{each.names[-1]}" for each in sections if b"--- /dev/null\n" in each.lines[:8] and each.names]
    lines = ["#!/bin/bash", "set -uxo pipefail", *[f"rm -f {shlex.join(new)}"] * bool(new)]
    for line in instance.eval_script.strip().split("\n"):
        if _END in line and not line.startswith(("+", "-", " ")):
            lines += ["code=$?", line, 'echo ">>>>> Test Exit Code: $code"']
        elif line not in lines[:2] and not _LEFT_OUT.fullmatch(line):
            lines.append(line)
    return "\n".join(lines) + "\n"
