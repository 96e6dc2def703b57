"""The record in which an agent CLI (a harness) declares all that fairtrial needs to know about it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fairtrial.agents.cli_agent import InstalledAgent
from fairtrial.agents.logs.base import Json, LogFormat


@dataclass(frozen=True)
class ToolCallFormat:
    """Where a harness's tool calls hold their shell commands, if not in an argument named `command`.

    An imported transcript may not say which harness wrote it, so every harness's format is tried on every call.
    """

    command_arguments: tuple[str, ...] = ()
    """The names of arguments that hold a command, as a string or as a list of words."""
    stdin_arguments: tuple[str, ...] = ()
    """The names of arguments that hold input for a running command. They count only in a call that has no command."""
    find_commands: Callable[[Mapping[str, Any]], list[str]] | None = None
    """Returns the commands in a call's arguments, for calls that have none of the arguments named above."""
    find_calls_in_reply: Callable[[str], list[Json]] | None = None
    """Finds tool calls in a reply's text, and returns them in ATIF's form. Used for ATIF steps that list no calls."""


@dataclass(frozen=True)
class Harness:
    """One agent CLI: how to run it, how to read its logs, and where it keeps its state."""

    agent: type[InstalledAgent] | None = None
    """The class that installs and launches it. Without one, its logs can be imported but it cannot be run."""
    log_format: LogFormat | None = None
    """How `fairtrial import` recognises and reads its logs."""
    tool_calls: ToolCallFormat = ToolCallFormat()
    aliases: tuple[str, ...] = ()
    """Other names that `-a` accepts for it, such as Harbor's."""
    home_state_patterns: tuple[str, ...] = ()
    """Regular expressions for the files and folders, relative to HOME, where it keeps its state.

    These, and all that is under them, are left out of every trial's submission, whichever agent ran.
    """
    state_paths: tuple[str, ...] = ()
    """Absolute paths outside HOME that it creates. These are left out too, but what is under them is not."""
