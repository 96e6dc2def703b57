"""A trainer's own ways to act: files to hand in, or a coroutine on its event loop."""

import asyncio
import os
import posixpath
import shlex
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from fairtrial.agents.base import Agent, AgentExit, AgentSession
from fairtrial.agents.plugin import AgentContext, CommandResult, run_with_context
from fairtrial.errors import HarnessError
from fairtrial.records.base import printable
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.trial import StopReason
from fairtrial.sandbox.base import last_lines
from fairtrial.sandbox.values import HARNESS_FOLDER, FileEntry


class FilesAgent(Agent):
    """Written by the agent's own user, so it can hand in nothing that an agent could not."""

    def __init__(self, files: Mapping[str, str | bytes | None]) -> None:
        self._files = dict(files)
        self.info = AgentInfo(name="files", version=None, digest=None, scripted=False)

    def forfeit(self, task: str) -> str | None:
        unfit = next((path for path in self._files if not path or "\0" in path or printable(path) != path), None)
        return None if unfit is None else f"{unfit!r} is not the name of a file"

    def run(self, assignment: AgentSession) -> AgentExit:
        lines, entries = ["set -e"], []
        for number, (path, content) in enumerate(self._files.items()):
            place = posixpath.join(assignment.shell.cwd, path)
            if content is None:
                lines.append(f"rm -rf {shlex.quote(place)}")
                continue
            data = content if isinstance(content, bytes) else content.encode(errors="replace")
            entries.append(FileEntry(source := f"{HARNESS_FOLDER}/file-{number}", "file", content=data))
            lines.append(f"mkdir -p {shlex.quote(posixpath.dirname(place))}; cat {source} >{shlex.quote(place)}")
        script = FileEntry(f"{HARNESS_FOLDER}/files.sh", "file", content=os.fsencode("\n".join(lines)))
        assignment.sandbox.write([*entries, script])
        assignment.transcript.say("user", assignment.instruction)
        assignment.transcript.act("Handing in files.", [])
        done = assignment.run(f". {script.path}")
        refusal = f"its files cannot be written: {last_lines(done.text, 3)}" if done.code else None
        return AgentExit(StopReason.FINISHED, done.code, forfeit=refusal)


class PolicyContext:
    """What a policy is given: `AgentContext`, for a coroutine."""

    def __init__(self, context: AgentContext, thread: ThreadPoolExecutor, on_command: Callable[[], None]) -> None:
        self.instruction: str = context.instruction
        self._context = context
        self._thread = thread
        self._on_command = on_command

    async def exec(self, command: str, *, timeout_sec: float | None = None) -> CommandResult:
        """Run a shell command in the sandbox, as the agent's user. It is added to the transcript."""
        return await asyncio.wrap_future(self._thread.submit(self._timed_exec, command, timeout_sec))

    def _timed_exec(self, command: str, timeout_sec: float | None) -> CommandResult:
        result = self._context.exec(command, timeout_sec=timeout_sec)
        self._on_command()
        return result

    async def say(self, message: str) -> None:
        """Add the agent's own words to the transcript."""
        await asyncio.wrap_future(self._thread.submit(self._context.say, message))


PolicyFunction = Callable[[PolicyContext], Awaitable[object]]


class _Stalls:
    """How long an event loop has kept us waiting, as when a training step blocks it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._state: tuple[float, float | None] = (0, None)
        """The stalls that have ended, and since when a call has been waiting."""

    def seconds(self) -> float:
        past, since = self._state
        if since is not None:
            return past + time.monotonic() - since
        self._state = past, (now := time.monotonic())
        with suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(self._answer, past, now)
        return past

    def _answer(self, past: float, since: float) -> None:
        self._state = past + time.monotonic() - since, None


class PolicyAgent(Agent):
    """It is cancelled when its time is up. If it raises or falls silent, the trainer has failed: nothing is graded."""

    def __init__(self, function: PolicyFunction, loop: asyncio.AbstractEventLoop) -> None:
        self._function, self._loop = function, loop
        self.info = AgentInfo(name="policy", version=None, digest=None, scripted=False)

    def run(self, assignment: AgentSession) -> AgentExit:
        stalls, started = _Stalls(self._loop), Future[Future[None]]()
        commands = [time.monotonic()]

        def own_time() -> float:
            return time.monotonic() - stalls.seconds()

        async def play(context: AgentContext) -> None:
            await self._function(PolicyContext(context, thread, lambda: commands.append(own_time())))

        def act(context: AgentContext) -> None:
            started.set_result(asyncio.run_coroutine_threadsafe(play(context), self._loop))
            started.result().result()

        with ThreadPoolExecutor(1) as thread:
            try:
                ending = run_with_context(replace(assignment, excused_sec=stalls.seconds), act)
            finally:
                started.add_done_callback(lambda done: done.result().cancel())
        if ending.stop_reason == StopReason.CRASHED:
            raise HarnessError(f"the policy raised {ending.detail}")
        limit, silence = assignment.shell.timeout_sec, own_time() - commands[-1]
        if ending.stop_reason == StopReason.TIMEOUT and limit and silence > limit / 2:
            raise HarnessError(f"the policy ran no command in the last {silence:.0f} s of its {limit:g}")
        return ending
