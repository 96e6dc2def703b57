"""Anthropic's Claude Code."""

from fairtrial.agents.base import KIT, Access
from fairtrial.agents.harnesses.base import ARCH, STATE, Harness, Launch
from fairtrial.formats.native import claude_code
from fairtrial.gateway.providers import SUBSCRIPTION_VARIABLE
from fairtrial.kits.cache import Kit

_PACKAGE = f"@anthropic-ai/claude-code-linux-{ARCH}"
_PROGRAM = f"{KIT}/node_modules/{_PACKAGE}/claude"
_SWITCHES = (
    "IS_SANDBOX CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_AUTOUPDATER DISABLE_TELEMETRY DISABLE_ERROR_REPORTING"
)
_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL ANTHROPIC_DEFAULT_HAIKU_MODEL ANTHROPIC_DEFAULT_SONNET_MODEL ANTHROPIC_DEFAULT_OPUS_MODEL"
    " ANTHROPIC_SMALL_FAST_MODEL CLAUDE_CODE_SUBAGENT_MODEL"
)


class ClaudeCode(Harness):
    name = "claude-code"
    default_version = "2.1.358"
    protocols = ("messages",)
    trial_run = f"{_PROGRAM} --version"
    logs = ".claude/projects"
    skills = ".claude/skills"
    read = claude_code.read

    @classmethod
    def kit_for(cls, version: str) -> Kit:
        return Kit(f"{cls.name}-{version}", npm=(f"{_PACKAGE}@{version}",))

    def launch(self, access: Access) -> Launch:
        options = "--print --output-format stream-json --verbose --dangerously-skip-permissions"
        return Launch(
            [_PROGRAM, *options.split(), "--model", access.model, "--disallowedTools", "WebSearch,WebFetch"],
            {
                **dict.fromkeys(_SWITCHES.split(), "1"),
                **dict.fromkeys(_MODEL_VARIABLES.split(), access.model),
                "ANTHROPIC_BASE_URL": access.base_url,
                SUBSCRIPTION_VARIABLE if access.is_subscription else "ANTHROPIC_API_KEY": access.key,
                "CLAUDE_CODE_TMPDIR": STATE,
            },
        )
