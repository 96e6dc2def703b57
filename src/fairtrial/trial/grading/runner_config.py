"""Restoring only the test runner's part of a file that configures other things too, such as pyproject.toml."""

import posixpath
from contextlib import suppress
from dataclasses import replace

from fairtrial.languages.registry import merge
from fairtrial.sandbox.values import FileEntry
from fairtrial.trial.grading.changes import FileChange

_SHARED_CONFIGS = merge(lambda language: language.layout.shared_configs)
_MALFORMED = (ValueError, AttributeError, TypeError, RecursionError)


def changes_runner(change: FileChange) -> bool:
    """Return whether a change alters the test runner's settings in a file such as pyproject.toml.

    If the file's content is not available, the answer is True.
    """
    config = _SHARED_CONFIGS.get(posixpath.basename(change.path))
    if not config:
        return False
    before = _text_of(change.before)
    after = _text_of(change.after)
    if before is None or after is None:
        return True
    with suppress(*_MALFORMED):
        return config.runner_part(before) != config.runner_part(after)
    return False  # The runner will fail on a malformed file too, and that is the submission's fault.


def with_runner_restored(change: FileChange) -> FileEntry | None:
    """Return the agent's file with the task's own runner settings, or None if the two cannot be safely combined."""
    config = _SHARED_CONFIGS.get(posixpath.basename(change.path))
    if not config or not change.after:
        return None
    before = _text_of(change.before)
    after = _text_of(change.after)
    if before is None or after is None:
        return None
    with suppress(*_MALFORMED):
        combined = config.restore(before, after)
        if config.runner_part(combined) == config.runner_part(before):
            content = combined.encode()
            return replace(change.after, content=content, size=len(content))
    return None


def _text_of(entry: FileEntry | None) -> str | None:
    """Return a file's text, "" if there is no file, or None if it is not a regular file or its content was not read."""
    if not entry:
        return ""
    if entry.kind != "file" or entry.content is None:
        return None
    return entry.read().decode("utf-8-sig", errors="replace")
