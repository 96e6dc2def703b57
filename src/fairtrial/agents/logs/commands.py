"""Finding the shell commands in a tool call, whichever harness made it."""

import shlex
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairtrial.agents.harness import ToolCallFormat


@cache
def tool_call_formats() -> list["ToolCallFormat"]:
    """Return the tool call format of every harness."""
    from fairtrial.agents.registry import all_harnesses  # The harnesses import this module, for their transcripts.

    return [harness.tool_calls for harness in all_harnesses().values()]


@cache
def _argument_names() -> list[str]:
    """Return the names of the arguments that can hold a command, in the order in which they are tried."""
    names = ["command"]
    for call_format in tool_call_formats():
        names += call_format.command_arguments
    for call_format in tool_call_formats():
        names += call_format.stdin_arguments
    return names


def shell_commands(arguments: Mapping[str, Any]) -> list[str]:
    """Return the shell commands that a tool call with these arguments runs."""
    for name in _argument_names():
        value = arguments.get(name)
        if isinstance(value, list):
            return [_join_argv([str(word) for word in value])]
        if isinstance(value, str):
            return [value] if value else []
    for call_format in tool_call_formats():
        if call_format.find_commands:
            commands = call_format.find_commands(arguments)
            if commands:
                return commands
    return []


def _join_argv(words: list[str]) -> str:
    """Return a list of words as one command line. For `bash -c SCRIPT`, return just the script."""
    if len(words) == 3 and words[1] in ("-c", "-lc"):
        return words[2]
    return shlex.join(words)
