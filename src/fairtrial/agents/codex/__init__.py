"""OpenAI's Codex."""

from fairtrial.agents.codex.agent import Codex
from fairtrial.agents.codex.code_mode import commands_in_program
from fairtrial.agents.codex.log_reader import LOG_FORMAT
from fairtrial.agents.harness import Harness, ToolCallFormat

HARNESS = Harness(
    agent=Codex,
    log_format=LOG_FORMAT,
    tool_calls=ToolCallFormat(
        command_arguments=("cmd",), stdin_arguments=("chars",), find_commands=commands_in_program
    ),
    home_state_patterns=(r"\.codex",),
)
