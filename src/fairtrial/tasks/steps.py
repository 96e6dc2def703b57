"""Each step of a multi-step task as a task of its own, to be graded like any other."""

import shutil
from pathlib import Path

from fairtrial.tasks.compose import FILE
from fairtrial.tasks.config import StepConfig
from fairtrial.tasks.manifest import load_manifest
from fairtrial.tasks.task import PRE_ARTIFACTS_SCRIPT, SOLVE_SCRIPT, Task, instruction_in, with_compositions


def step_task(task: Task, step: StepConfig, folder: Path) -> Task:
    """Its files are laid out in `folder`. Only its verifier is ever built; its agent works in the task's sandbox."""
    own, config = task.folder / "steps" / step.name, task.config.for_step(step)
    sources = [task.folder / "tests", own / "tests"]
    if config.verifier.separate:  # A verifier with an image of its own brings its tests, and the step's comes first.
        for tests, table in ((sources[1], step.verifier.environment), (sources[0], task.config.verifier.environment)):
            if (image := table and table.docker_image) or any((tests / n).is_file() for n in ("Dockerfile", FILE)):
                sources = [tests]
                config.verifier.environment = config.verifier_environment.model_copy(update={"docker_image": image})
                break
    (folder / "tests").mkdir()
    for each in filter(Path.is_dir, sources):
        shutil.copytree(each, folder / "tests", dirs_exist_ok=True, ignore_dangling_symlinks=True)
    solution = (own if (own / SOLVE_SCRIPT).is_file() else task.folder) / "solution"
    links = {"solution": solution, "workdir": own / "workdir", PRE_ARTIFACTS_SCRIPT: task.folder / PRE_ARTIFACTS_SCRIPT}
    for name, source in links.items():
        if source.is_dir():
            shutil.copytree(source, folder / name, symlinks=True)
        elif source.is_file():
            shutil.copy(source, folder / name)
    made = Task(folder, task.name, config, instruction_in(own), (), load_manifest(folder), task.composition, step=step)
    return with_compositions(made)
