"""Live progress on stderr: a bar on a terminal, a line a trial elsewhere."""

import logging
import sys
from types import TracebackType
from typing import Self

from rich import progress as bars

from fairtrial.cli.text import console, inert, reward_text, warn
from fairtrial.errors import StoreError
from fairtrial.records.run import Progress

_NEWS = logging.getLogger("fairtrial")


class Live(logging.Handler):
    def __init__(self, *, is_watching: bool = False) -> None:
        super().__init__()
        self._is_watching = is_watching
        self._console = console(stderr=True)
        self._run_id: str | None = None
        self._bar = bars.Progress(
            bars.SpinnerColumn(),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TextColumn("{task.description}"),
            bars.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("reading tasks", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        self._stdout, sys.stdout = sys.stdout, sys.stderr  # A plug-in's print must not get into the JSON.
        _NEWS.addHandler(self)
        _NEWS.setLevel(logging.INFO)
        return self

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(inert(record.getMessage()), soft_wrap=True)

    def __exit__(self, kind: type[BaseException] | None, *_: BaseException | TracebackType | None) -> None:
        _NEWS.removeHandler(self)
        sys.stdout = self._stdout
        if self._console.is_terminal:
            self._bar.stop()
        if kind in (KeyboardInterrupt, StoreError) and self._run_id and not self._is_watching:
            how = "Cancelled" if kind is KeyboardInterrupt else "Stopped"
            self._console.print(f"{how}. `fairtrial resume {self._run_id}` goes on from here.", soft_wrap=True)

    def update(self, now: Progress) -> None:
        if not self._run_id:
            self._run_id = now.run_id
            self._console.print(f"{now.run_id}: {now.planned - now.finished} of {now.planned} trials to run")
        if now.warning:
            warn(now.warning)
        if now.verdict and not self._console.is_terminal:
            line = f"[{now.finished}/{now.planned}] {now.task}: {reward_text(now.verdict.reward)}"
            self._console.print(inert(line), soft_wrap=True)
        counts = (
            f"{now.passed} passed, {now.gradeable - now.passed} failed, {now.finished - now.gradeable} not measured"
        )
        self._bar.update(self._task, total=now.planned, completed=now.finished, description=counts)
