"""Google's Gemini CLI."""

from fairtrial.agents.gemini.agent import Gemini
from fairtrial.agents.gemini.log_reader import LOG_FORMAT
from fairtrial.agents.harness import Harness

HARNESS = Harness(agent=Gemini, log_format=LOG_FORMAT, aliases=("gemini-cli",), home_state_patterns=(r"\.gemini",))
