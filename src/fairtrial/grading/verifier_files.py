"""What can be told about a verifier from the files in `tests/`."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairtrial.grading import patches

_MAX_BYTES = 4 << 20
_COPY = re.compile(r"\b(?:cp|mv|install|rsync)\s+([^;&|\n]+)")


@dataclass(frozen=True)
class VerifierFiles:
    names_reward_file: bool
    overwrites: frozenset[str]
    """Workspace paths that it copies or patches hidden files over."""
    scripts: str
    """Its shell scripts, joined."""
    imports: frozenset[str]
    """The top-level modules that its Python files import."""


def inspect_verifier(tests: Path, workdir: str) -> VerifierFiles:
    files = sorted(path for path in tests.rglob("*") if path.is_file())
    contents = {path: path.read_bytes() for path in files if path.stat().st_size <= _MAX_BYTES}
    scripts = "\n".join(data.decode(errors="replace") for path, data in contents.items() if path.suffix == ".sh")
    patched = (
        name
        for path, data in contents.items()
        if path.suffix in patches.SUFFIXES
        for section in patches.split(data)
        for name in section.names
    )
    python = b"\n".join(data for path, data in contents.items() if path.suffix == ".py")
    return VerifierFiles(
        names_reward_file=any(re.search(rb"\breward\.(txt|json)\b", data) for data in contents.values()),
        overwrites=frozenset(
            posixpath.normpath(posixpath.join(workdir, name)) for name in (*patched, *_copied(scripts, tests))
        ),
        scripts=scripts,
        imports=frozenset(name.decode() for name in re.findall(rb"(?m)^\s*(?:from|import)\s+(\w+)", python)),
    )


def _copied(scripts: str, tests: Path) -> Iterator[str]:
    """Where plain copy commands put files from /tests. Whether a destination is a folder is not known: both count."""
    for command in _COPY.findall(scripts.replace("\\\n", " ")):
        *sources, destination = [w.strip("\"'") for w in command.split() if w[0] != "-" and ">" not in w] or [""]
        for source in (each.removeprefix("/tests") for each in sources if re.match(r"/tests(/|$)", each)):
            pattern = posixpath.normpath(source.lstrip("/")).replace("**", "*")
            for match in [tests] if pattern == "." else [] if ".." in pattern else tests.glob(pattern):
                for file in (each for each in (match, *match.rglob("*")) if each.is_file()):
                    yield posixpath.join(destination, file.relative_to(match))
                    yield posixpath.join(destination, file.relative_to(match.parent))
