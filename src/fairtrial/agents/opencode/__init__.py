"""The OpenCode CLI."""

from fairtrial.agents.harness import Harness
from fairtrial.agents.opencode.agent import OpenCode
from fairtrial.agents.opencode.log_reader import LOG_FORMAT

HARNESS = Harness(
    agent=OpenCode,
    log_format=LOG_FORMAT,
    home_state_patterns=(r"\.opencode", r"\.config/opencode", r"\.local/share/opencode"),
    state_paths=("/tmp/opencode",),
)
