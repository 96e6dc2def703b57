"""Anthropic's Claude Code."""

from fairtrial.agents.claude_code.agent import ClaudeCode
from fairtrial.agents.claude_code.log_reader import LOG_FORMAT
from fairtrial.agents.harness import Harness

HARNESS = Harness(agent=ClaudeCode, log_format=LOG_FORMAT, home_state_patterns=(r"\.claude", r"\.claude\.json.*"))
