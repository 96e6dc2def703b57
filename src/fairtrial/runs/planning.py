"""Checking a request, and storing it as a run with all its trials. Nothing is executed here."""

import secrets
from collections.abc import Collection, Sequence
from itertools import product
from typing import Any, get_args

from fairtrial.errors import InputError
from fairtrial.records.posture import DECLARED, MINIMAL, Allow
from fairtrial.records.run import ExecutorName, RunSpec
from fairtrial.store.store import PlannedTrial
from fairtrial.tasks.config import TaskConfig
from fairtrial.tasks.recipe import Recipes
from fairtrial.tasks.task import SOLVE_SCRIPT, Task
from fairtrial.tasks.variables import resolve
from fairtrial.trial.setup import declared_allowances

MAX_TRIALS = 1_000_000
MAX_CONCURRENCY, MAX_ON_RAY = 256, 4096


def check_numbers(
    attempts: int, concurrency: int, limit: int | None, multiplier: float, executor: str = "in-process"
) -> None:
    at_once = MAX_ON_RAY if executor == "ray" else MAX_CONCURRENCY
    counts = (("-k", attempts, MAX_TRIALS), ("-n", concurrency, at_once), ("-l", limit, MAX_TRIALS))
    for flag, value, most in counts:
        if value is not None and not (isinstance(value, int) and 1 <= value <= most):
            raise InputError(f"{flag} must be from 1 to {most:,}, not {value!r}")
    if not (isinstance(multiplier, int | float) and 0 < multiplier <= 1000):
        raise InputError(f"--timeout-multiplier must be above 0 and at most 1000, not {multiplier}")


def choose_executor(executor: str | None, address: str | None, earlier: RunSpec | None = None) -> dict[str, Any]:
    """A spec's two fields. An address implies Ray; what is not given is as it was `earlier`."""
    if executor not in (None, *get_args(ExecutorName)):
        raise InputError(f'--executor takes {" or ".join(get_args(ExecutorName))}; not "{executor}"')
    if address and executor == "in-process":
        raise InputError("--ray-address goes with --executor ray")
    if address and set(address) & set("@?"):
        raise InputError("--ray-address is stored with the run, so it cannot hold a password or a query")
    earlier = earlier or RunSpec()
    executor = "ray" if address else executor or earlier.executor
    return {"executor": executor, "ray_address": address or earlier.ray_address if executor == "ray" else None}


def parse_allow(values: Sequence[str]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(name.strip() for value in values for name in value.split(",")))
    choices = [*Allow, DECLARED, MINIMAL]
    for name in names:
        if name not in choices:
            raise InputError(f'--allow takes {", ".join(choices)}; not "{name}"')
    return names


def allowances(config: TaskConfig, allow: Collection[str]) -> set[Allow]:
    return {each for each in declared_allowances(config) if each in allow or DECLARED in allow}


def check_runnable(
    task: Task, *, runtime: str, passed: dict[str, str], keys: Collection[str], needs_oracle: bool
) -> None:
    """What would stop every trial of a task is bad input, and is said before any starts."""
    config = task.config
    try:
        if needs_oracle and not task.has_oracle:
            raise InputError(f"it has no {SOLVE_SCRIPT} for the oracle to run")
        if task.needs_docker and runtime == "local":
            raise InputError("it has several compose services, which `local` cannot seal; use --runtime docker")
        for part in config.parts:
            for table in (part.environment, part.verifier_environment, part.verifier, part.solution):
                resolve(table.env, passed)
        services = task.composition.sidecars.values() if task.composition else ()
        tables = (config.environment.env, *(each.environment for each in services))
        for name, value in (pair for table in tables for pair in resolve(table, passed).items()):
            if value.strip() in keys and value in passed.values():
                raise InputError(
                    f"its variable {name} would put the run's own key, or the store's, into the agent's sandbox;"
                    " use another key"
                )
    except InputError as error:
        raise InputError(f"{task.folder}: {error}") from error
    recipes = Recipes(task, {"environment": "", "tests": ""}, {})
    recipes.agent()
    recipes.verifier()


def plan_trials(spec: RunSpec) -> list[PlannedTrial]:
    """Every task gets its first attempt before any gets a second, so a run that is cut short is still balanced."""
    if len(spec.tasks) * len(spec.agents) * spec.attempts > MAX_TRIALS:
        raise InputError(f"a run can have at most {MAX_TRIALS:,} trials; lower -k, or split the tasks")
    run_id = f"run-{secrets.token_hex(5)}"
    combinations = product(range(1, spec.attempts + 1), range(len(spec.agents)), spec.tasks)
    return [
        PlannedTrial(f"trial-{secrets.token_hex(8)}", run_id, position, task.name, task.hash, agent, attempt)
        for position, (attempt, agent, task) in enumerate(combinations)
    ]
