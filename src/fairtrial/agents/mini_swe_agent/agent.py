"""mini-swe-agent."""

import json

from fairtrial.agents.base import INSTALL_FOLDER, ModelAccess
from fairtrial.agents.cli_agent import STATE, CliAgent, LaunchCommand
from fairtrial.agents.mini_swe_agent import log_reader
from fairtrial.sandbox.installs.cache import PackageSet

_PYTHON = f"{INSTALL_FOLDER}/bin/python"
_START = """\
import sys
from minisweagent.run.mini import app
app([*sys.argv[1:], "--task", sys.stdin.buffer.read().decode()])
"""


class MiniSweAgent(CliAgent):
    name = "mini-swe-agent"
    default_version = "2.4.6"
    protocols = ("chat", "messages", "gemini")
    smoke_test = f"{_PYTHON} -I -c 'import pydantic_core, tiktoken, tokenizers'"
    logs = f"{STATE}/logs"
    read = log_reader.read

    @classmethod
    def kit_for(cls, version: str) -> PackageSet:
        return PackageSet(
            f"{cls.name}-{version}",
            conda=("python=3.12",),
            pypi=(f"mini-swe-agent=={version}",),
            pypi_pinned=version == cls.default_version,
            prefix=INSTALL_FOLDER,
        )

    def launch(self, access: ModelAccess) -> LaunchCommand:
        config = {"model": {"model_kwargs": {"api_base": access.litellm_base, "api_key": access.key}}}
        options = f"-y --exit-immediately -l 0 -o {self.logs}/trajectory.json -c mini.yaml -c {STATE}/gateway.yaml"
        return LaunchCommand(
            [f"{STATE}/mini", "-I", f"{STATE}/start.py", *options.split(), f"--model={access.litellm_model}"],
            {
                "MSWEA_CONFIGURED": "true",
                "MSWEA_COST_TRACKING": "ignore_errors",
                "MSWEA_SILENT_STARTUP": "1",
                "MSWEA_GLOBAL_CONFIG_DIR": STATE,
                "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "3",
                "LITELLM_LOCAL_MODEL_COST_MAP": "True",
                "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
            },
            {"start.py": _START, "gateway.yaml": json.dumps(config)},
            f"ln -s {_PYTHON} {STATE}/mini",  # Under this name, the agent's `pkill python` spares it.
        )
