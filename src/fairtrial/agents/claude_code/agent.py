"""Installing and launching Claude Code."""

from fairtrial.agents.base import INSTALL_FOLDER, ModelAccess
from fairtrial.agents.claude_code import log_reader
from fairtrial.agents.cli_agent import ARCH, STATE_FOLDER, CliAgent, LaunchCommand
from fairtrial.gateway.providers import Subscription
from fairtrial.sandbox.installs.cache import PackageSet

_PACKAGE = f"@anthropic-ai/claude-code-linux-{ARCH}"
_PROGRAM = f"{INSTALL_FOLDER}/node_modules/{_PACKAGE}/claude"
_SUBSCRIPTION = Subscription(provider="anthropic", key_variable="CLAUDE_CODE_OAUTH_TOKEN")
_SWITCHES = (
    "IS_SANDBOX CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_AUTOUPDATER DISABLE_TELEMETRY DISABLE_ERROR_REPORTING"
)
_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL ANTHROPIC_DEFAULT_HAIKU_MODEL ANTHROPIC_DEFAULT_SONNET_MODEL ANTHROPIC_DEFAULT_OPUS_MODEL"
    " ANTHROPIC_SMALL_FAST_MODEL CLAUDE_CODE_SUBAGENT_MODEL"
)
"""All of these are set to the run's model, so that subagents and background calls use it too."""


class ClaudeCode(CliAgent):
    """Runs Claude Code in print mode, with its web tools, telemetry and updates switched off."""

    name = "claude-code"
    default_version = "2.1.358"
    protocols = ("messages",)
    subscription = _SUBSCRIPTION
    smoke_test = f"{_PROGRAM} --version"
    log_folder = ".claude/projects"
    skills_folder = ".claude/skills"
    read_log = log_reader.read

    @classmethod
    def packages_for(cls, version: str) -> PackageSet:
        return PackageSet(f"{cls.name}-{version}", npm=(f"{_PACKAGE}@{version}",))

    def launch(self, access: ModelAccess) -> LaunchCommand:
        options = "--print --output-format stream-json --verbose --dangerously-skip-permissions"
        key_variable = _SUBSCRIPTION.key_variable if access.is_subscription else "ANTHROPIC_API_KEY"
        return LaunchCommand(
            [_PROGRAM, *options.split(), "--model", access.model, "--disallowedTools", "WebSearch,WebFetch"],
            {
                **dict.fromkeys(_SWITCHES.split(), "1"),
                **dict.fromkeys(_MODEL_VARIABLES.split(), access.model),
                "ANTHROPIC_BASE_URL": access.base_url,
                key_variable: access.key,
                "CLAUDE_CODE_TMPDIR": STATE_FOLDER,
            },
        )
