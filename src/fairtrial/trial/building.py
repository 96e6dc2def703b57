"""Building every image that a task needs."""

import json
import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from fairtrial.sandbox.base import Image, Runtime, ServiceSpec
from fairtrial.sandbox.disk_cache import cached_on_disk
from fairtrial.tasks.compose import ComposeFile
from fairtrial.tasks.files import context_hashes
from fairtrial.tasks.recipe import Recipes
from fairtrial.tasks.steps import step_task
from fairtrial.tasks.task import Task
from fairtrial.tasks.variables import resolve
from fairtrial.trial.setup import BuiltTask

STORED_TASKS = "tasks"
"""The cache's folder of working copies, each named by its hash."""


@dataclass(frozen=True)
class TaskBuilder:
    runtime: Runtime
    image_map: Mapping[str, str]
    force_build: bool
    passed_env: Mapping[str, str]
    timeout_multiplier: float

    def build(self, task: Task, task_hash: str) -> BuiltTask:
        recipes = self._recipes(task)
        image = _as_main(self.runtime.build(recipes.agent()), task.composition)
        services = self._services(recipes, task.composition)
        built = BuiltTask(task, task_hash, image, None, self.passed_env, self.timeout_multiplier, services, services)
        steps = [step_task(task, each, Path(tempfile.mkdtemp(dir=self.runtime.scratch))) for each in task.config.steps]
        if not steps:
            return self._with_verifier(built, recipes)
        parts = (self._with_verifier(replace(built, task=each), self._recipes(each)) for each in steps)
        return replace(built, steps=tuple(parts))

    def _recipes(self, task: Task) -> Recipes:
        """The cache's copy of a stored version never changes, so its files are hashed once."""

        def hashed() -> bytes:
            return json.dumps(context_hashes(task.folder)).encode()

        is_stored = task.folder.parent == self.runtime.cache / STORED_TASKS
        hashes = cached_on_disk(self.runtime.cache, ("contexts", task.folder.name), hashed) if is_stored else hashed()
        return Recipes(task, json.loads(hashes), self.image_map, self.force_build)

    def _with_verifier(self, built: BuiltTask, recipes: Recipes) -> BuiltTask:
        own, recipe = built.task.verifier_composition, recipes.verifier()
        if not recipe:
            return built
        image = _as_main(self.runtime.build(recipe), own)
        return replace(built, verifier_image=image, verifier_services=self._services(recipes, own))

    def _services(self, recipes: Recipes, composition: ComposeFile | None) -> tuple[ServiceSpec, ...]:
        if not composition:
            return ()
        awaited = {
            name
            for each in (composition.main, *composition.sidecars.values())
            for name, terms in each.depends_on.items()
            if terms.get("condition") == "service_completed_successfully"
        }
        return tuple(
            ServiceSpec(
                name,
                self.runtime.build(recipes.service(composition, each)),
                each,
                env=resolve(each.environment, self.passed_env),
                files={m.target: composition.place(m.source or "") for m in each.volumes if m.type == "bind"},
                names=(name, *each.aliases, *composition.main.aliases),
                must_finish=name in awaited,
            )
            for name, each in composition.sidecars.items()
        )


def _as_main(image: Image, composition: ComposeFile | None) -> Image:
    """An entrypoint is handed a command that waits, so the service's own command starts beside that."""
    if not composition:
        return image
    main = composition.main
    entrypoint = image.entrypoint if main.entrypoint is None else tuple(main.entrypoint)
    if main.command and not main.entrypoint:
        entrypoint += ("sh", "-c", f'{shlex.join(main.command)} & exec "$@"', "sh")
    elif main.command:
        entrypoint = ("sh", "-c", f'{shlex.join([*entrypoint, *main.command])} & exec "$@"', "sh")
    return replace(image, entrypoint=entrypoint, user=main.user or image.user)
