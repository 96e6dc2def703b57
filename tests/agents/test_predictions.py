"""Applying a ready-made patch to an image whose checkout differs from the one that the patch was made against."""

import json
import subprocess

from tests.support.tasks import BUGGY, CHECK, DOCKERFILE, FIX, GIT, IN_GIT, write_files

SETTINGS = "".join(f"{name}=old\n" for name in "abcdefghijklmnop")
IMAGE_EDITS = "sed -i s/^a=old/a=image/ run.cfg && mkdir build && echo made >build/out.txt && cp /bin/true build/tool"
STATE_IS_KEPT = f"{CHECK} && grep -q a=image run.cfg && test -f build/out.txt && build/tool && ! grep -q '<<<' run.cfg"
FIX_HERE = FIX.replace("/app/", "")
FILES = {"environment/app/run.cfg": SETTINGS}


def rewards(bench, task, scripts):
    """Run each script in a clean checkout of its own, and grade the patch that it prints."""
    lines = []
    for name, script in scripts.items():
        checkout = write_files(bench.folder / name, {"calc.py": BUGGY, "run.cfg": SETTINGS})
        start = f"git init -q . && git add -A && {GIT} commit -qm start"
        done = subprocess.run(["bash", "-c", f"{start}\n{script}"], cwd=checkout, capture_output=True, text=True)
        assert done.stdout, done.stderr
        lines.append(json.dumps({"instance_id": "task", "model_name_or_path": name, "model_patch": done.stdout}))
    predictions = write_files(bench.folder, {"preds.jsonl": "\n".join(lines)}) / "preds.jsonl"
    return {trial.agent.model: (trial.reward, trial.fault) for trial in bench.run(task, predictions=predictions).trials}


def test_a_patch_that_repeats_the_images_uncommitted_edits_applies_and_they_stay(bench):
    task = bench.task(dockerfile=f"{IN_GIT}RUN {IMAGE_EDITS}\n", check=STATE_IS_KEPT, files=FILES)
    work = f"{IMAGE_EDITS}\n{FIX_HERE}"
    scripts = {
        "clean": f"{FIX_HERE}git diff",
        "tracked": f"{work}git diff",
        "add-all": f"{work}git add -A; git diff --cached",
        "rebuilt": f"{work}echo again >build/out.txt; git add -A; git diff --cached --binary",
        "next-line": f"{work}sed -i s/^b=old/b=agent/ run.cfg; git diff",
        "unaware": f"{FIX_HERE}sed -i s/^c=old/c=agent/ run.cfg; git diff",
        "stray": f"{work}git diff | sed 's/^-    return a - b/-    return other/'",
    }
    assert rewards(bench, task, scripts) == {**dict.fromkeys(scripts, (1, None)), "stray": (0, "agent")}


def test_a_patch_that_repeats_the_images_last_commit_is_merged(local):
    dockerfile = f"{IN_GIT}RUN {IMAGE_EDITS} && {GIT} commit -qam set-up\n"
    task = local.task(
        dockerfile=dockerfile, check=f"{STATE_IS_KEPT} && grep -q p=agent run.cfg", files=FILES, solve=None
    )
    script = f"{IMAGE_EDITS}\n{FIX_HERE}sed -i s/^p=old/p=agent/ run.cfg; git diff"
    assert rewards(local, task, {"from-base": script}) == {"from-base": (1, None)}


def test_without_a_repository_repeated_files_are_skipped_and_context_may_be_loose(local):
    task = local.task(dockerfile=f"{DOCKERFILE}RUN {IMAGE_EDITS}\n", check=STATE_IS_KEPT, files=FILES)
    script = f"{IMAGE_EDITS}\n{FIX_HERE}git diff | sed '/^diff /d; /^index /d; s/^ def add/ def plus/'"
    assert rewards(local, task, {"plain": script}) == {"plain": (1, None)}
