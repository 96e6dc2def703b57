"""Harbor's own agent, terminus-2. It writes its log in ATIF, so it needs no log reader."""

from fairtrial.agents.harness import Harness, ToolCallFormat
from fairtrial.agents.terminus.agent import Terminus
from fairtrial.agents.terminus.raw_replies import calls_in_reply

HARNESS = Harness(
    agent=Terminus, tool_calls=ToolCallFormat(command_arguments=("keystrokes",), find_calls_in_reply=calls_in_reply)
)
