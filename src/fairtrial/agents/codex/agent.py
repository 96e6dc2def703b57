"""Installing and launching Codex."""

from fairtrial.agents.base import INSTALL_FOLDER, ModelAccess
from fairtrial.agents.cli_agent import ARCH, IS_ARM, STATE_FOLDER, CliAgent, LaunchCommand
from fairtrial.agents.codex import log_reader
from fairtrial.sandbox.installs.cache import PackageSet

_TARGET = f"{'aarch64' if IS_ARM else 'x86_64'}-unknown-linux-musl"
_PROGRAM = f"{INSTALL_FOLDER}/node_modules/@openai/codex/vendor/{_TARGET}/bin/codex"
# The gateway is declared as a custom provider, because with the built-in provider Codex first tries WebSockets seven
# times. Login shells are off because they would lose the image's PATH.
_CONFIG = """\
model_provider = "gateway"
web_search = "disabled"
allow_login_shell = false
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[features]
plugins = false
apps = false
image_generation = false
unbounded_connection_retries = false

[model_providers.gateway]
name = "gateway"
base_url = "{url}"
env_key = "FAIRTRIAL_GATEWAY_KEY"
wire_api = "responses"
"""


class Codex(CliAgent):
    """Runs `codex exec`, with its own sandbox, web search, analytics and updates switched off."""

    name = "codex"
    default_version = "0.177.3"
    protocols = ("responses",)
    smoke_test = f"{_PROGRAM} --version"
    log_folder = ".codex/sessions"
    skills_folder = ".codex/skills"
    read_log = log_reader.read

    @classmethod
    def packages_for(cls, version: str) -> PackageSet:
        return PackageSet(f"{cls.name}-{version}", npm=(f"@openai/codex@{version}-linux-{ARCH}",))

    def launch(self, access: ModelAccess) -> LaunchCommand:
        options = "exec --json --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox"
        return LaunchCommand(
            [_PROGRAM, *options.split(), f"--model={access.model}", "-"],
            {"FAIRTRIAL_GATEWAY_KEY": access.key},
            {"config.toml": _CONFIG.format(url=access.base_url)},
            f'unset CODEX_HOME; mkdir -p "$HOME/.codex" && cat {STATE_FOLDER}/config.toml >"$HOME/.codex/config.toml"',
        )
