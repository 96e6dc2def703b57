"""Turns each step of a multi-step task into a task of its own, so that it can be graded like any other."""

import shutil
from pathlib import Path

from fairtrial.tasks.compose import FILE
from fairtrial.tasks.config import StepConfig
from fairtrial.tasks.manifest import load_manifest
from fairtrial.tasks.task import PRE_ARTIFACTS_SCRIPT, SOLVE_SCRIPT, Task, read_instruction, with_compose_files


def step_task(task: Task, step: StepConfig, folder: Path) -> Task:
    """Lay out one step's files in the empty `folder`, and return the step as a task.

    The result has no environment to build, except its verifier's: the agent works in the whole task's sandbox.
    """
    step_folder = task.folder / "steps" / step.name
    config = task.config.for_step(step)
    test_folders = [task.folder / "tests", step_folder / "tests"]
    if config.verifier.separate:
        # A verifier with its own image uses only the tests that go with that image. The step's wins over the task's.
        candidates = [
            (step_folder / "tests", step.verifier.environment),
            (task.folder / "tests", task.config.verifier.environment),
        ]
        for tests, environment in candidates:
            image = environment.docker_image if environment else None
            if image or any((tests / name).is_file() for name in ("Dockerfile", FILE)):
                test_folders = [tests]
                config.verifier.environment = config.verifier_environment.model_copy(update={"docker_image": image})
                break
    (folder / "tests").mkdir()
    for tests in test_folders:
        if tests.is_dir():
            shutil.copytree(tests, folder / "tests", dirs_exist_ok=True, ignore_dangling_symlinks=True)
    solution_owner = step_folder if (step_folder / SOLVE_SCRIPT).is_file() else task.folder
    sources = {
        "solution": solution_owner / "solution",
        "workdir": step_folder / "workdir",
        PRE_ARTIFACTS_SCRIPT: task.folder / PRE_ARTIFACTS_SCRIPT,
    }
    for name, source in sources.items():
        if source.is_dir():
            shutil.copytree(source, folder / name, symlinks=True)
        elif source.is_file():
            shutil.copy(source, folder / name)
    instruction = read_instruction(step_folder)
    return with_compose_files(
        Task(folder, task.name, config, instruction, (), load_manifest(folder), task.composition, step=step)
    )
