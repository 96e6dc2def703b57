"""Tasks kept ready for reinforcement learning, behind async calls."""

import asyncio
import inspect
import json
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any, Self

from fairtrial.agents.base import Agent
from fairtrial.agents.predictions import PredictionsAgent
from fairtrial.api.arguments import PathLike, many, open_store, plan_work
from fairtrial.api.episodes import play, warm_up
from fairtrial.errors import DiskFullError, FairtrialError, InputError, ProbeError, StoreError
from fairtrial.records.episode import Episode
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import RuntimeName
from fairtrial.runs import agent_specs, planning
from fairtrial.runs.catalog import open_version
from fairtrial.runs.context import WorkerContext
from fairtrial.runs.rl.agents import FilesAgent, PolicyAgent, PolicyFunction


class WarmTasks:
    """`async with WarmTasks(paths) as tasks:` builds, probes and gates each task once.

    At most `concurrency` episodes run at a time, and the rest wait their turn. A call raises only for bad input:
    one that goes wrong gives an `Episode` whose reward is None. Cancelling a call ends its sandbox.
    """

    def __init__(
        self,
        paths: PathLike | Sequence[PathLike],
        *,
        concurrency: int = 4,
        runtime: RuntimeName = "auto",
        allow: Sequence[str] = (),
        image_map: Mapping[str, str] | None = None,
        use_engine: bool = True,
        pass_env: Sequence[str] = (),
        timeout_multiplier: float = 1.0,
        ungated: bool = False,
        home: PathLike | None = None,
    ) -> None:
        planning.check_numbers(1, concurrency, None, timeout_multiplier)
        self.instructions: dict[str, str] = {}
        """Of each task, by its name."""
        self.problems: dict[str, str] = {}
        """By name, why a task can give no reward: it does not build, or fails its gate."""
        self.warnings: list[str] = []
        self._plan = partial(
            plan_work,
            paths=paths,
            runtime=runtime,
            image_map=image_map,
            use_engine=use_engine,
            pass_env=pass_env,
            concurrency=concurrency,
            timeout_multiplier=timeout_multiplier,
            ungated=ungated,
            allow=planning.parse_allow(many(allow)),
        )
        self._home = home
        self._stack = ExitStack()
        self._threads = ThreadPoolExecutor(concurrency)
        self._tasks: dict[str, TaskVersion] = {}
        self._worker: WorkerContext | None = None
        self._under_way: set[threading.Event] = set()
        self._is_closed = False

    async def __aenter__(self) -> Self:
        if self._worker or self._is_closed:
            raise InputError("a WarmTasks can be entered once; make another")
        try:
            await asyncio.wrap_future(self._threads.submit(self._open))
        except BaseException as error:
            await self.__aexit__()
            if isinstance(error, OSError):
                raise FairtrialError(f"the tasks cannot be warmed: {error}") from error
            raise
        return self

    def _open(self) -> None:
        store = self._stack.enter_context(open_store(self._home))
        spec, passed, _, warnings = self._plan(store)
        self.warnings = warnings
        self._tasks = {each.name: each for each in spec.tasks}
        if len(self._tasks) < len(spec.tasks):
            raise InputError("two of the tasks have one name; warm them apart")
        self.instructions = {name: open_version(store, each).instruction for name, each in self._tasks.items()}
        self._worker = worker = self._stack.enter_context(closing(WorkerContext(store, spec, passed, warnings)))
        worker.runtime.check_room()

        def warm(task: TaskVersion) -> None:
            try:
                if not self._is_closed:
                    worker.kept(warm_up, task)
            except (ProbeError, StoreError, DiskFullError):
                raise
            except FairtrialError as error:
                self.problems[task.name] = worker.secrets.from_text(str(error))
                worker.warn(f"{task.name} can give no reward: {error}")

        worker.map(warm, spec.tasks)

    async def __aexit__(self, *_: object) -> None:
        self._is_closed = True
        for each in self._under_way:
            each.set()
        await asyncio.shield(asyncio.to_thread(self._close))

    def _close(self) -> None:
        if self._worker:
            self._worker.abort()
        self._threads.shutdown()
        self._stack.close()

    async def grade(
        self,
        *,
        patch: str | None = None,
        files: Mapping[str, str | bytes | None] | None = None,
        task: str | None = None,
    ) -> Episode:
        """Grade a unified diff, or whole files by their paths from the working directory; None deletes one.

        `task` is needed where there are several.
        """
        if isinstance(patch, str) and files is None:
            return await self._play(task, lambda _, e: PredictionsAgent(json.dumps({e.name: patch}).encode(), None))
        if patch is None and isinstance(files, Mapping) and all(map(_is_file, files.items())):
            agent = FilesAgent(files)
            return await self._play(task, lambda *_: agent)
        raise InputError("grade takes either patch=, a string, or files=, a mapping of paths to str, bytes or None")

    async def rollout(self, agent: str | PolicyFunction, *, task: str | None = None, **options: Any) -> Episode:
        """Have an agent work on a task, and grade that.

        An agent is `async def policy(context)`, which runs on this event loop; or any that `run` takes, with its
        `options`, from `model` to `max_trial_cost`.
        """
        if isinstance(agent, str):
            return await self._play(task, lambda worker, _: _named(worker, agent, options))
        if not _takes_context(agent) or options:
            raise InputError("rollout takes an agent's name with its options, or `async def policy(context)` alone")
        policy = PolicyAgent(agent, asyncio.get_running_loop())
        return await self._play(task, lambda *_: policy)

    async def _play(self, name: str | None, make: Callable[[WorkerContext, TaskVersion], Agent]) -> Episode:
        if not (worker := self._worker) or self._is_closed:
            raise InputError("call it inside `async with WarmTasks(...)`")
        only = next(iter(self._tasks)) if len(self._tasks) == 1 else ""
        if not (task := self._tasks.get(only if name is None else str(name))):
            raise InputError(f"task= must be one of {', '.join(list(self._tasks)[:8])}; not {name!r}")
        self._under_way.add(cancelled := threading.Event())
        try:
            return await asyncio.wrap_future(
                self._threads.submit(lambda: play(worker, task, make(worker, task), cancelled))
            )
        finally:
            cancelled.set()
            self._under_way.discard(cancelled)


def _takes_context(policy: Any) -> bool:
    with suppress(TypeError, ValueError):
        return bool(inspect.signature(policy).bind("context"))
    return False


def _is_file(item: tuple[object, object]) -> bool:
    return isinstance(item[0], str) and isinstance(item[1], str | bytes | None)


def _named(worker: WorkerContext, name: str, options: Mapping[str, Any]) -> Agent:
    specs = agent_specs.build_agent_specs(worker.store, [name], options, {})
    if len(specs) > 1:
        raise InputError("a rollout takes one model")
    (model_config,) = agent_specs.model_configs_of(specs, None)
    if model_config and model_config.endpoint.key in worker.passed_env.values():
        raise InputError("pass_env would show a task the model's own key; use another key")
    return agent_specs.make_agents(worker.store, specs, [model_config])[0]
