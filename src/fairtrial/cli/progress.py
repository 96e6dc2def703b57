"""Live progress on stderr: a bar on a terminal, and otherwise one line for each trial."""

import logging
import sys
from types import TracebackType
from typing import Self

from rich import progress as rich_progress

from fairtrial.cli.text import escape_controls, plain_console, reward_text, warn
from fairtrial.errors import StoreError
from fairtrial.records.run import Progress

_LOGGER = logging.getLogger("fairtrial")


class ProgressDisplay(logging.Handler):
    """Shows a run's progress and fairtrial's log messages on stderr, for the length of a `with` block.

    `is_watching` means that another process owns the run, so an interruption here does not cancel it.
    """

    def __init__(self, *, is_watching: bool = False) -> None:
        super().__init__()
        self._is_watching = is_watching
        self._console = plain_console(stderr=True)
        self._run_id: str | None = None
        self._bar = rich_progress.Progress(
            rich_progress.SpinnerColumn(),
            rich_progress.BarColumn(),
            rich_progress.MofNCompleteColumn(),
            rich_progress.TextColumn("{task.description}"),
            rich_progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._bar_task = self._bar.add_task("reading tasks", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        self._stdout = sys.stdout
        sys.stdout = sys.stderr  # What a plugin prints must not end up in the JSON on stdout.
        _LOGGER.addHandler(self)
        _LOGGER.setLevel(logging.INFO)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: BaseException | TracebackType | None) -> None:
        _LOGGER.removeHandler(self)
        sys.stdout = self._stdout
        if self._console.is_terminal:
            self._bar.stop()
        if error_type in (KeyboardInterrupt, StoreError) and self._run_id and not self._is_watching:
            state = "Cancelled" if error_type is KeyboardInterrupt else "Stopped"
            self._console.print(f"{state}. `fairtrial resume {self._run_id}` goes on from here.", soft_wrap=True)

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(escape_controls(record.getMessage()), soft_wrap=True)

    def update(self, progress: Progress) -> None:
        """Show a run's new counts, and the trial that finished or the warning that was raised."""
        if not self._run_id:
            self._run_id = progress.run_id
            remaining = progress.planned - progress.finished
            self._console.print(f"{progress.run_id}: {remaining} of {progress.planned} trials to run")
        if progress.warning:
            warn(progress.warning)
        if progress.verdict and not self._console.is_terminal:
            line = f"[{progress.finished}/{progress.planned}] {progress.task}: {reward_text(progress.verdict.reward)}"
            self._console.print(escape_controls(line), soft_wrap=True)
        failed = progress.gradeable - progress.passed
        unmeasured = progress.finished - progress.gradeable
        counts = f"{progress.passed} passed, {failed} failed, {unmeasured} not measured"
        self._bar.update(self._bar_task, total=progress.planned, completed=progress.finished, description=counts)
