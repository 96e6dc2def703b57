"""Packs swebench's own grading code into a zip file that runs in a task's image without swebench's dependencies."""

import io
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.interop.swebench.dataset import Instance
from fairtrial.interop.swebench.rows import INSTALL_HINT

VERIFIER = Path(__file__).with_name("verifier")
# Matches the modules of the swebench package that grading needs.
_NEEDED = re.compile(r"swebench/(types|utils|harness/(grading|infra_failure|(constants|log_parsers)/\w+))\.py")
# swebench's `__init__` files import docker and datasets, and its `utils` imports unidiff. Grading uses none of those.
_STUBS = {"swebench/__init__.py": b"", "swebench/harness/__init__.py": b"", "unidiff.py": b"PatchSet = None\n"}


@dataclass(frozen=True)
class Grader:
    """swebench's log parsers and grading rules at one version, as a zip file that Python can import."""

    version: str
    archive: bytes

    def files(self, instance: Instance) -> dict[str, bytes]:
        """Return `grade.py` and the files that it needs to grade the instance, for a task's `tests/` folder."""
        if f'"{instance.log_parser}"'.encode() not in self._parser_table:
            raise InputError(f"{instance.instance_id}: swebench {self.version} has no parser {instance.log_parser}")
        facts = instance.model_dump(include={"instance_id", "repo", "version", "log_parser", "eval_type"})
        documents = {"instance.json": facts, "f2p.json": instance.fail_to_pass, "p2p.json": instance.pass_to_pass}
        return {
            **{name: json.dumps(document, indent=1).encode() + b"\n" for name, document in documents.items()},
            "grade.py": (VERIFIER / "grade.py").read_bytes(),
            "swebench.zip": self.archive,
        }

    @cached_property
    def _parser_table(self) -> bytes:
        """The source of the swebench module that lists its log parsers by name."""
        return zipfile.Path(io.BytesIO(self.archive), "swebench/harness/log_parsers/__init__.py").read_bytes()

    def grade(self, instance: Instance, log: Path) -> float | None:
        """Return the reward for a test log, or None if the log shows a broken machine or the parser fails on it."""
        with tempfile.TemporaryDirectory() as folder:
            for file, content in self.files(instance).items():
                Path(folder, file).write_bytes(content)
            command = [sys.executable, "-I", "-S", "-X", "utf8", f"{folder}/grade.py", folder, str(log), folder]
            if subprocess.run(command, capture_output=True).returncode:
                return None
            return float(Path(folder, "reward.txt").read_text())


@cache
def installed_grader() -> Grader:
    """Build a Grader from the installed swebench package. Raise an InputError unless version 5 is installed."""
    try:
        package = metadata.distribution("swebench")
    except metadata.PackageNotFoundError:
        raise InputError(f"swebench's parsers are not installed; {INSTALL_HINT}") from None
    if not package.version.startswith("5."):
        raise InputError(f"swebench {package.version} is installed, and version 5 is needed; {INSTALL_HINT}")
    contents = {}
    for file in package.files or ():
        if _NEEDED.fullmatch(file.as_posix()):
            contents[file.as_posix()] = file.read_binary()
        elif file.name == "LICENSE":
            contents["LICENSE"] = file.read_binary()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in sorted((contents | _STUBS).items()):
            # A bare ZipInfo has a fixed date, so the archive's hash is the same every time.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return Grader(package.version, packed.getvalue())
