"""SWE-agent. fairtrial imports its logs, but does not run it."""

from fairtrial.agents.harness import Harness
from fairtrial.agents.swe_agent.log_reader import LOG_FORMAT

HARNESS = Harness(log_format=LOG_FORMAT)
