"""Finding the commands in a trajectory where terminus-2 kept the model's replies as they came, with no tool calls."""

import json

from fairtrial.agents.logs.base import Json, skip_malformed


def calls_in_reply(message: str) -> list[Json]:
    """Return an ATIF tool call for each command in the JSON object that a reply's text holds."""
    with skip_malformed():
        if '"keystrokes"' in message:
            reply, _ = json.JSONDecoder().raw_decode(message, message.index("{"))
            return [{"function_name": "bash_command", "arguments": command} for command in reply["commands"]]
    return []
