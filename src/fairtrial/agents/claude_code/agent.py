"""Anthropic's Claude Code."""

from fairtrial.agents.base import INSTALL_FOLDER, ModelAccess
from fairtrial.agents.claude_code import log_reader
from fairtrial.agents.cli_agent import ARCH, STATE, CliAgent, LaunchCommand
from fairtrial.gateway.providers import SUBSCRIPTION_VARIABLE
from fairtrial.sandbox.installs.cache import PackageSet

_PACKAGE = f"@anthropic-ai/claude-code-linux-{ARCH}"
_PROGRAM = f"{INSTALL_FOLDER}/node_modules/{_PACKAGE}/claude"
_SWITCHES = (
    "IS_SANDBOX CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_AUTOUPDATER DISABLE_TELEMETRY DISABLE_ERROR_REPORTING"
)
_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL ANTHROPIC_DEFAULT_HAIKU_MODEL ANTHROPIC_DEFAULT_SONNET_MODEL ANTHROPIC_DEFAULT_OPUS_MODEL"
    " ANTHROPIC_SMALL_FAST_MODEL CLAUDE_CODE_SUBAGENT_MODEL"
)


class ClaudeCode(CliAgent):
    name = "claude-code"
    default_version = "2.1.358"
    protocols = ("messages",)
    smoke_test = f"{_PROGRAM} --version"
    logs = ".claude/projects"
    skills = ".claude/skills"
    read = log_reader.read

    @classmethod
    def kit_for(cls, version: str) -> PackageSet:
        return PackageSet(f"{cls.name}-{version}", npm=(f"{_PACKAGE}@{version}",))

    def launch(self, access: ModelAccess) -> LaunchCommand:
        options = "--print --output-format stream-json --verbose --dangerously-skip-permissions"
        return LaunchCommand(
            [_PROGRAM, *options.split(), "--model", access.model, "--disallowedTools", "WebSearch,WebFetch"],
            {
                **dict.fromkeys(_SWITCHES.split(), "1"),
                **dict.fromkeys(_MODEL_VARIABLES.split(), access.model),
                "ANTHROPIC_BASE_URL": access.base_url,
                SUBSCRIPTION_VARIABLE if access.is_subscription else "ANTHROPIC_API_KEY": access.key,
                "CLAUDE_CODE_TMPDIR": STATE,
            },
        )
