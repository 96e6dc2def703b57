"""Operations that review, sign off and deliver tasks."""

import getpass
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args

from fairtrial.api import runs
from fairtrial.api.arguments import PathLike, many, many_paths, open_store
from fairtrial.api.audits import WINDOW
from fairtrial.authoring.blueprint import DRAFT
from fairtrial.authoring.codebase import Tree
from fairtrial.authoring.pipeline.calibration import overreach
from fairtrial.authoring.pipeline.revisions import revisions_of, tree_of
from fairtrial.authoring.pipeline.stages import TaskProgress
from fairtrial.authoring.scrubbing import Anonymiser
from fairtrial.errors import InputError
from fairtrial.publish.delivery.writing import write_delivery
from fairtrial.records.pipeline import NOTED, Approval, Delivery, ItemKind, Part, Revision, RevisionNote, TaskReview
from fairtrial.records.run import AgentSpec, Trial
from fairtrial.runs import agent_specs
from fairtrial.runs.catalog import select_tasks
from fairtrial.runs.pull import check_empty
from fairtrial.store.store import Store


def _progress(store: Store, paths: PathLike | Sequence[PathLike]) -> list[TaskProgress]:
    selection = select_tasks(store, many_paths(paths))
    return [TaskProgress(store, each, selection.sources.get((each.name, each.hash))) for each in selection.versions]


def _chosen(flag: str, given: Sequence[str], choices: Sequence[Any]) -> list[Any]:
    names = {name.strip() for each in many(given) for name in each.split(",")}
    if unknown := names - {*choices, "all"}:
        raise InputError(f'{flag} takes {", ".join(choices)} or all; not "{min(unknown)}"')
    return [each for each in choices if names & {each, "all"}]


def revise(path: PathLike, reason: str, *, rework: bool = False, home: PathLike | None = None) -> Revision:
    """Store a task's folder as its next revision, with the reason."""
    if not reason.strip():
        raise InputError("give the reason for the revision")
    with open_store(home) as store:
        first, *others = _progress(store, path)
        if others:
            raise InputError(f"{path} holds several tasks; name one")
        if not rework and (complaint := overreach(store, first.version)):
            raise InputError(f"{first.version.name}: {complaint}; undo that, or add --rework")
        store.add_task_event(first.version, "revision", RevisionNote(reason=reason, rework=rework))
        return revisions_of(store, first.version)[-1]


def check_task(
    paths: PathLike | Sequence[PathLike],
    model: str,
    *,
    provider: str | None = None,
    base_url: str | None = None,
    api_key_name: str | None = None,
    max_cost: float | None = None,
    home: PathLike | None = None,
) -> list[TaskReview]:
    """Have a model review each task against the frozen rubric. A version that it has reviewed is not paid for again."""
    from fairtrial.audits.judge.client import JudgeClient
    from fairtrial.audits.judge.reviewing import review_task

    spec = AgentSpec(name="minimal", model=model, provider=provider, base_url=base_url, api_key_name=api_key_name)
    (model_config,), reviews = agent_specs.model_configs_of([spec], max_cost), []
    assert model_config
    with open_store(home) as store, closing(JudgeClient(store, model_config, max_cost)) as client:
        for each in _progress(store, paths):
            review = each.review
            if not review or review.judge.model != model_config.endpoint.model or review.dropped:
                pinned = each.task.manifest.fail_to_pass if each.task.manifest else ()
                documents = _documents(each.task.instruction, tree_of(store.artifacts, each.version.archive))
                store.add_task_event(
                    each.version, "review", review := review_task(client, each.version, documents, pinned, WINDOW)
                )
            reviews.append(review)
    return reviews


def _documents(instruction: str, tree: Tree) -> list[tuple[str, str]]:
    """The solution, the files that it changes and the hidden tests come before the rest."""
    shown = {each.content for name, each in tree.items() if name.startswith("environment/")}
    solved = {name.rpartition("/")[2] for name in tree if name.startswith("solution/")}
    kept = {
        n: e.content
        for n, e in tree.items()
        if b"\0" not in e.content and not n.endswith(("instruction.md", "2p.json", "passes.txt"))
    }

    def rank(name: str) -> tuple[bool, bool, int]:
        is_telling = kept[name] not in shown or name.rpartition("/")[2] in (*solved, "Dockerfile")
        return not is_telling, not name.startswith("environment/") and not is_telling, len(kept[name])

    return [
        ("instruction.md", instruction),
        *((name, kept[name].decode(errors="replace")) for name in sorted(kept, key=rank)),
    ]


def approve(
    paths: PathLike | Sequence[PathLike],
    *,
    only: Sequence[str] = (),
    by: str | None = None,
    home: PathLike | None = None,
) -> list[Approval]:
    """Record a person's sign-off on each task's prompt, verifier, solution and rollouts, for that exact version."""
    parts, approvals = _chosen("--only", only or ["all"], get_args(Part)), []
    with open_store(home) as store:
        tasks = _progress(store, paths)
        for each in tasks:
            if "prompt" in parts and DRAFT in each.task.instruction:
                raise InputError(
                    f"{each.version.name}: its instruction is a draft; rewrite it, and delete its first line"
                )
            if "rollouts" in parts and not each.rollouts:
                raise InputError(
                    f"{each.version.name} has no rollouts in this version; calibrate"
                    " it, or add --only prompt,verifier,solution"
                )
        for each in tasks:
            trials = tuple(trial.trial_id for trial in each.rollouts)
            signed = {"by": by or getpass.getuser(), "at": datetime.now(UTC), "parts": parts, "trials": trials}
            approvals.append(
                Approval.model_validate({"task": each.version.name, "task_hash": each.version.hash, **signed})
            )
            store.add_task_event(each.version, "approval", approvals[-1])
    return approvals


def deliver(
    paths: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    open_items: Sequence[str] = (),
    title: str = "A batch of tasks",
    anonymise: Sequence[str] = (),
    home: PathLike | None = None,
) -> Delivery:
    """Write the tasks, their rollouts and their reports. An open item stops it, unless its kind is in `open_items`."""
    allowed = {*NOTED, *_chosen("--open-item", open_items, get_args(ItemKind))}
    check_empty(folder := Path(output))
    scrub = Anonymiser(many(anonymise))
    with open_store(home) as store:
        tasks = _progress(store, paths)
        if len({each.version.name for each in tasks}) < len(tasks):
            raise InputError("two of the tasks have the same name")
        standings = [each.standing() for each in tasks]
        items = tuple(item for each in standings for item in each.open_items)
        stopped = tuple(each for each in items if each.kind not in allowed)
        counts = {"tasks": len(tasks), "rollouts": sum(len(each.rollouts) for each in tasks), "open_items": items}
        if stopped:
            return Delivery.model_validate({"output": None, "sha256": None, "stopped_by": stopped, **counts})
        shipped = [
            (each, standing, [*_controls(store, each), *each.rollouts])
            for each, standing in zip(tasks, standings, strict=True)
        ]
        digest = write_delivery(store, shipped, folder, title, scrub)
    return Delivery.model_validate({"output": str(folder), "sha256": digest, "stopped_by": (), **counts})


def _controls(store: Store, task: TaskProgress) -> list[Trial]:
    """The gate's two trials. Where they are not stored yet, they are run as the rollouts were."""
    expected = {"oracle": 1, "nop": 0} if task.task.has_oracle else {"nop": 0}
    found = {each.agent.name: each for each in task.trials if expected.get(each.agent.name, -1) == each.reward}
    if missing := [each for each in expected if each not in found]:
        own = next((each for each in reversed(task.rollouts) if not each.imported), None)
        settings = {"runtime", "use_engine", "allow", "image_map", "force_build", "pass_env", "timeout_multiplier"}
        where = (
            store.run(own.run_id).spec.model_dump(include=settings)
            if own
            else {"runtime": task.gates.runtime if task.gates else "auto"}
        )
        run = runs.run(f"{task.version.name}@{task.version.hash}", agent=missing, home=store.home, **where)
        found |= {each.agent.name: each for each in run.trials if each.state == "finished"}
    return [found[each] for each in expected if each in found]
