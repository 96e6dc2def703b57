"""Checking a delivery: one of ours against its hashes and records, and anybody's against its own files."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairtrial.audits.summary import CONTROLS
from fairtrial.errors import InputError
from fairtrial.interop.importing.found import dig
from fairtrial.publish.delivery.contents import BATCH_DOCS, REPORT, TASK_DOCS, derived_files
from fairtrial.publish.delivery.writing import hashes_of
from fairtrial.publish.site.layout import CONTENTS, SUMS, files_in
from fairtrial.publish.site.rendering import renderer_hash
from fairtrial.publish.site.verifying import PAGES_FOLLOW, hash_differences, verify_site
from fairtrial.records.base import file_sha256
from fairtrial.records.site import Contents, Verification
from fairtrial.tasks.files import content_hash, file_digests, harbor_checksum, list_files
from fairtrial.tasks.task import load_task
from fairtrial.trial.grading.reward import read_reward_files

_CONTROL_ROLLOUT = re.compile(rf"rollout_({'|'.join(CONTROLS)})\b")
_ELSEWHERE = (
    "that no file was changed: it was made elsewhere, and has no hashes",
    "that the figures in its documents are right: compare them with the counts above",
    "that its tasks are sound or its passes earned: `import` it, then `gate` and `audit`",
)


def is_delivery(folder: Path) -> bool:
    return (
        (folder / "trajectory").is_dir()
        or (folder / REPORT / CONTENTS).exists()
        or all((folder / e).is_dir() for e in ("tasks", "docs"))
    )


def _is_ours(folder: Path) -> bool:
    is_listed = (folder / SUMS).is_file() and f"  {REPORT}/{CONTENTS}".encode() in (folder / SUMS).read_bytes()
    return is_listed or any((folder / REPORT / each).exists() for each in (SUMS, CONTENTS, "batch.html"))


def changed_files(folder: Path) -> list[str]:
    """By its own hashes, if it is one of ours."""
    is_hashed = _is_ours(folder) and (folder / SUMS).is_file()
    return list(hash_differences((folder / SUMS).read_bytes(), hashes_of(folder))) if is_hashed else []


def verify_delivery(folder: Path) -> Verification:
    if not _is_ours(folder):
        layout = _Layout(folder)
        differences, counts = tuple(layout.differences()), layout.counts
        checked = (
            "its layout is whole",
            "each result agrees with its verifier's files and its task",
            *(f"{name} passes {sum(e)} of {len(e)}" for name, e in counts.items()),
        )
        files = sum(1 for _ in files_in(folder))
        return Verification(
            ok=not differences,
            files=files,
            trials=layout.trials,
            sha256=None,
            checked=checked,
            differences=differences,
            cannot_prove=_ELSEWHERE,
        )
    found, has_sums = hashes_of(folder), (folder / SUMS).is_file()
    of_site = {name.partition("/")[2]: digest for name, digest in found.items() if name.startswith(f"{REPORT}/")}
    try:
        site = verify_site(folder / REPORT, of_site)
    except InputError:
        site = Verification(
            ok=False, files=0, trials=0, sha256=None, checked=(), differences=("it is missing",), cannot_prove=()
        )
    listed = list(hash_differences((folder / SUMS).read_bytes(), found)) if has_sums else [f"{SUMS} is missing"]
    others = [
        f"{e} is a link or a special file"
        for e in files_in(folder)
        if e not in found and e != SUMS and not e.startswith("tasks/")
    ]
    differences = (
        *listed,
        *others,
        *(f"{REPORT}: {each}" for each in site.differences),
        *(_against_records(folder, found) if site.ok else ()),
    )
    remade = "the tasks, trajectories and documents are what the records give"
    checked = (*site.checked, remade if PAGES_FOLLOW in site.checked else "each task is the version that was run")
    update = {
        "ok": not differences,
        "files": len(found),
        "differences": differences,
        "checked": () if differences else checked,
    }
    return site.model_copy(update={**update, "sha256": file_sha256(folder / SUMS) if has_sums else None})


def _against_records(folder: Path, found: dict[str, str]) -> Iterator[str]:
    contents = Contents.model_validate_json((folder / REPORT / CONTENTS).read_bytes())
    tasks = {f"tasks/{each.folder}/": each.standing.task_hash for each in contents.batch}
    shipped = (f"tasks/{each.name}" for each in sorted(folder.glob("tasks/*")))
    yield from (f"{each} is no task of this delivery" for each in shipped if f"{each}/" not in tasks)
    for name, task_hash in tasks.items():
        try:
            files = list_files(folder / name)
            digests = {e.name: found[name + e.name] for e in files if name + e.name in found}
            digests |= file_digests(folder / name, [each for each in files if each.name not in digests])
            if content_hash(files, digests) != task_hash:
                yield (
                    f"{name} is not the version that was gated and run: a file, a link or a run bit"
                    " differs (unzipping may lose run bits; tar keeps them)"
                )
        except InputError as error:
            yield str(error)
    if contents.renderer != renderer_hash():
        yield from _Layout(folder).differences(is_foreign=False)
        return
    made = {
        name: hashlib.sha256(content).hexdigest()
        for name, content in derived_files(folder / REPORT, contents)
        if name.isprintable()
    }
    own = (each for each in found if not each.startswith((f"{REPORT}/", *tasks)))
    yield from (
        f"{name} is not what the records give" for name in sorted({*own, *made}) if made.get(name) != found.get(name)
    )


class _Layout:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.counts: dict[str, list[bool]] = defaultdict(list)
        self.trials = 0

    def _named(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()

    def differences(self, *, is_foreign: bool = True) -> Iterator[str]:
        top = self._folder
        tasks = {each.name: each for each in sorted(top.glob("tasks/*")) if each.is_dir()}
        wanted = [
            *(top / "docs" / e for e in BATCH_DOCS),
            *(top / "docs" / task / e for task in tasks for e in (*TASK_DOCS, "edit_history")),
        ]
        wanted += [top / "tasks", *(top / "tasks" / each.name for each in top.glob("trajectory/*") if each.is_dir())]
        yield from (f"{self._named(each)} is missing" for each in wanted if not each.exists())
        for name, task in tasks.items():
            try:
                load_task(task)
                checksum = harbor_checksum(task, file_digests(task, list_files(task)))
            except InputError as error:
                yield str(error)
                continue
            rollouts = [each for each in sorted((top / "trajectory" / name).glob("*/rollout_*")) if each.is_dir()]
            yield from [f"trajectory/{name} has no rollout"] * (not rollouts)
            for each in rollouts:
                yield from (f"{self._named(each)}: {problem}" for problem in self._rollout(each, checksum, is_foreign))

    def _rollout(self, rollout: Path, checksum: str | None, is_foreign: bool) -> Iterator[str]:
        def text(name: str) -> str | None:
            return (rollout / name).read_text("utf-8-sig", "replace") if (rollout / name).is_file() else None

        self.trials += 1
        try:
            result: Any = json.loads(text("result.json") or "")
        except (ValueError, RecursionError):
            yield "result.json is missing, or is not JSON"
            return
        rewards = dig(result, "verifier_result", "rewards")
        rewards = rewards if isinstance(rewards, dict) else {}
        reward = rewards.get("reward", next(iter(rewards.values()), None) if len(rewards) == 1 else None)
        if checksum and (stated := dig(result, "task_checksum")) and stated != checksum:
            yield "it ran on another version of the task, by its checksum"
        if not isinstance(reward, int | float) or reward < 0:
            return
        self.counts[self._named(rollout.parent).removeprefix("trajectory/")].append(reward == 1)
        written = read_reward_files(text, "verifier/")
        if not any(rollout.glob("verifier/*")) and not any(rollout.glob("steps/*/verifier")):
            yield "verifier/ is missing"
        elif written.reward is not None and (reward > written.reward or (is_foreign and written.reward == 1 != reward)):
            yield f"its result gives {reward:g}, and its verifier's file {written.reward:g}"
        is_control = _CONTROL_ROLLOUT.match(rollout.name) or dig(result, "agent_info", "name") in CONTROLS
        if is_foreign and reward != 1 and not is_control and not any(rollout.glob("failure_analysis/*")):
            yield "it failed, and has no failure_analysis/"
