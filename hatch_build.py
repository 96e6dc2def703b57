"""Writes the commit into a built package, so that an installed copy can put it in a trial's provenance."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CommitHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.folder = tempfile.TemporaryDirectory()
        if version == "editable" or not Path(self.root, ".git").exists():
            return
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        file = Path(self.folder.name, "COMMIT")
        file.write_bytes(subprocess.run(command, cwd=self.root, capture_output=True, check=False).stdout)
        prefix = "src/" if self.target_name == "sdist" else ""
        build_data["force_include"][str(file)] = f"{prefix}fairtrial/COMMIT"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
