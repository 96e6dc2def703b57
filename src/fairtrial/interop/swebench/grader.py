"""swebench's own grading, packed so that it runs in a task's image with none of swebench's dependencies."""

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
from fairtrial.interop.swebench.rows import EXTRA

VERIFIER = Path(__file__).with_name("verifier")
_NEEDED = re.compile(r"swebench/(types|utils|harness/(grading|infra_failure|(constants|log_parsers)/\w+))\.py")
# Its packages' own files import docker and datasets, and `utils` imports unidiff; grading uses none of them.
_BLANKS = {"swebench/__init__.py": b"", "swebench/harness/__init__.py": b"", "unidiff.py": b"PatchSet = None\n"}


@dataclass(frozen=True)
class Grader:
    version: str
    archive: bytes

    def files(self, instance: Instance) -> dict[str, bytes]:
        """What `grade.py` needs in a task's `tests/`."""
        if f'"{instance.log_parser}"'.encode() not in self._registry:
            raise InputError(f"{instance.instance_id}: swebench {self.version} has no parser {instance.log_parser}")
        facts = instance.model_dump(include={"instance_id", "repo", "version", "log_parser", "eval_type"})
        documents = {"instance.json": facts, "f2p.json": instance.fail_to_pass, "p2p.json": instance.pass_to_pass}
        return {
            **{name: json.dumps(each, indent=1).encode() + b"\n" for name, each in documents.items()},
            "grade.py": (VERIFIER / "grade.py").read_bytes(),
            "swebench.zip": self.archive,
        }

    @cached_property
    def _registry(self) -> bytes:
        return zipfile.Path(io.BytesIO(self.archive), "swebench/harness/log_parsers/__init__.py").read_bytes()

    def grade(self, instance: Instance, log: Path) -> float | None:
        """None where the log shows a broken machine, or the parser fails on it."""
        with tempfile.TemporaryDirectory() as name:
            for file, content in self.files(instance).items():
                Path(name, file).write_bytes(content)
            command = [sys.executable, "-I", "-S", "-X", "utf8", f"{name}/grade.py", name, str(log), name]
            if subprocess.run(command, capture_output=True).returncode:
                return None
            return float(Path(name, "reward.txt").read_text())


@cache
def installed_grader() -> Grader:
    try:
        package = metadata.distribution("swebench")
    except metadata.PackageNotFoundError:
        raise InputError(f"swebench's parsers are not installed; {EXTRA}") from None
    if not package.version.startswith("5."):
        raise InputError(f"swebench {package.version} is installed, and version 5 is needed; {EXTRA}")
    files = {each.as_posix(): each for each in package.files or ()}
    contents = {n: each.read_binary() for n, each in files.items() if _NEEDED.fullmatch(n)}
    contents |= {each.name: each.read_binary() for each in files.values() if each.name == "LICENSE"}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in sorted((contents | _BLANKS).items()):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)  # With no date, to hash the same.
    return Grader(package.version, packed.getvalue())
