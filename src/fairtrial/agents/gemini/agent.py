"""Google's Gemini CLI."""

import json

from fairtrial.agents.base import INSTALL_FOLDER, ModelAccess
from fairtrial.agents.cli_agent import STATE, CliAgent, LaunchCommand
from fairtrial.agents.gemini import log_reader
from fairtrial.sandbox.installs.cache import PackageSet

_PROGRAM = (f"{INSTALL_FOLDER}/bin/node", f"{INSTALL_FOLDER}/node_modules/@google/gemini-cli/bundle/gemini.js")
_SCOPES = ("core", "codebase_investigator", "cli_help", "generalist")
_SWAPPED = ("gemini-3-flash", "gemini-3.5-flash", "gemini-3.1-flash-lite")
"""Whatever its settings say, it calls a newer model in place of these, unless the name is written as in a URL."""


class Gemini(CliAgent):
    name = "gemini"
    default_version = "0.72.0"
    protocols = ("gemini",)
    smoke_test = f"{_PROGRAM[0]} --version"
    logs = ".gemini/tmp"
    skills = ".gemini/skills"
    read = log_reader.read

    @classmethod
    def kit_for(cls, version: str) -> PackageSet:
        return PackageSet(
            f"{cls.name}-{version}", conda=("nodejs=22",), npm=(f"@google/gemini-cli@{version}",), prefix=INSTALL_FOLDER
        )

    def launch(self, access: ModelAccess) -> LaunchCommand:
        model = access.model.replace("-flash", "%2Dflash") if access.model in _SWAPPED else access.model
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "tools": {"exclude": ["google_web_search", "web_fetch"]},
            # It would use other models to summarise, to mend edits and for its subagents.
            "experimental": {"dynamicModelConfiguration": True},
            "modelConfigs": {
                "customOverrides": [{"match": {"overrideScope": s}, "modelConfig": {"model": model}} for s in _SCOPES],
                "customAliases": {model: {"extends": "chat-base-3", "modelConfig": {}}} if "%" in model else {},
                "modelIdResolutions": {model: {"default": model, "contexts": []}},
            },
        }
        return LaunchCommand(
            [*_PROGRAM, f"--model={model}", "--approval-mode=yolo", "--skip-trust", "--output-format=stream-json"],
            {"GOOGLE_GEMINI_BASE_URL": access.base_url, "GEMINI_API_KEY": access.key, "GEMINI_CLI_NO_RELAUNCH": "true"},
            {"settings.json": json.dumps(settings)},
            f'mkdir -p "$HOME/.gemini" && cat {STATE}/settings.json >"$HOME/.gemini/settings.json"',
        )
