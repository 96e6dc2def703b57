"""OpenCode."""

import json
import shlex

from fairtrial.agents.base import INSTALL_FOLDER, ModelAccess
from fairtrial.agents.cli_agent import IS_ARM, STATE, CliAgent, LaunchCommand
from fairtrial.agents.opencode import log_reader
from fairtrial.sandbox.installs.cache import PackageSet

_PACKAGE = "opencode-linux-arm64" if IS_ARM else "opencode-linux-x64-baseline"
_PROGRAM = f"{INSTALL_FOLDER}/node_modules/{_PACKAGE}/bin/opencode"
_SWITCHES = "AUTOUPDATE MODELS_FETCH LSP_DOWNLOAD DEFAULT_PLUGINS"
_CLIENTS = {
    "chat": ("gateway", "@ai-sdk/openai-compatible", "/v1"),
    "responses": ("openai", "@ai-sdk/openai", "/v1"),
    "messages": ("anthropic", "@ai-sdk/anthropic", "/v1"),
    "gemini": ("google", "@ai-sdk/google", "/v1beta"),
}
"""Under a maker's own name, it knows the model's context window and abilities from its catalogue."""
_DATABASE = f"{STATE}/opencode.db"
# Its database is read in the sandbox, by its own Bun, since the agent could have put anything there.
_EXPORT = f"""
const db = new (require("bun:sqlite").Database)("{_DATABASE}");
const parts = db.query("select data from part where message_id = ? order by id");
const query = "select m.*, s.parent_id from message m join session s on s.id = m.session_id order by m.id";
for (const row of db.query(query).iterate()) {{
  const info = {{...JSON.parse(row.data), id: row.id, sessionID: row.session_id}};
  const message = {{info, parts: parts.all(row.id).map(each => JSON.parse(each.data)), parentID: row.parent_id}};
  require("fs").appendFileSync("{STATE}/logs/messages.jsonl", JSON.stringify(message) + "\\n");
}}
"""


class OpenCode(CliAgent):
    name = "opencode"
    default_version = "1.19.5"
    protocols = ("chat", "messages", "responses", "gemini")
    smoke_test = f"{_PROGRAM} --version"
    logs = f"{STATE}/logs"
    export = f"mkdir -p {logs} && cd {INSTALL_FOLDER} && BUN_BE_BUN=1 {_PROGRAM} -e {shlex.quote(_EXPORT)}"
    skills = ".config/opencode/skills"
    read = log_reader.read

    @classmethod
    def kit_for(cls, version: str) -> PackageSet:
        """Its search tools would download ripgrep."""
        return PackageSet(
            f"{cls.name}-{version}", conda=("ripgrep",), npm=(f"{_PACKAGE}@{version}",), prefix=INSTALL_FOLDER
        )

    def launch(self, access: ModelAccess) -> LaunchCommand:
        provider, client, version = _CLIENTS[access.protocol]
        model = f"{provider}/{access.model}"
        options = {"baseURL": access.origin + version, "apiKey": access.key}
        config = {
            "autoupdate": False,
            "share": "disabled",
            "snapshot": False,
            "small_model": model,
            "permission": dict.fromkeys(("webfetch", "websearch", "codesearch"), "deny"),
            "provider": {provider: {"npm": client, "options": options, "models": {access.model: {}}}},
        }
        return LaunchCommand(
            [_PROGRAM, *"run --format json --auto --pure --thinking --title trial".split(), f"--model={model}"],
            {
                **{f"OPENCODE_DISABLE_{name}": "1" for name in _SWITCHES.split()},
                "OPENCODE_CONFIG_CONTENT": json.dumps(config),
                "OPENCODE_DB": _DATABASE,
                "BUN_TMPDIR": STATE,
            },
            setup=f'bin=${{XDG_CACHE_HOME:-$HOME/.cache}}/opencode/bin; mkdir -p "$bin"'
            f' && ln -sf {INSTALL_FOLDER}/bin/rg "$bin"',
        )
