"""The mini-swe-agent CLI."""

from fairtrial.agents.harness import Harness
from fairtrial.agents.mini_swe_agent.agent import MiniSweAgent
from fairtrial.agents.mini_swe_agent.log_reader import LOG_FORMAT

HARNESS = Harness(
    agent=MiniSweAgent,
    log_format=LOG_FORMAT,
    home_state_patterns=(r"\.config/mini-swe-agent", r"\.local/share/mini-swe-agent"),
)
