"""What can be told about a verifier from the files in `tests/`."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairtrial.trial.grading import patches

_MAX_BYTES = 4 << 20
_SOURCES = (".sh", ".py", ".js", ".mjs", ".ts", ".php", ".rb", ".go", ".bats")
_COMMENT = re.compile(rb"(?m)(^[ \t]*#(?!!)|[ \t]# [^\"'\n]*$).*")
_WRITE = re.compile(r"""(?:>|\btee\s|\s-o\s)\s*["']?([\w./-]+)""")
_PYTHON_RUNNER = re.compile(
    r"\b(py\.?test|unittest|tox|nox|nose2?|nosetests)\b|\b(python[\d.]*|PYTHON\W*)\s+(-\w+\s+)*(-\w*[mc]\b|-\s|<)"
    r"|\bmake\b|run[-_]?tests"
)
_REPORT = re.compile(
    r"""--(?:junit-?xml|junitfile|log-junit|ctrf|outputFile|test-reporter-destination)[= ]["']?([\w./-]+)"""
)
_COPY = re.compile(r"\b(?:cp|mv|install|rsync)\s+([^;&|\n]+)")


@dataclass(frozen=True)
class VerifierFiles:
    names_reward_file: bool
    overwrites: frozenset[str]
    """Workspace paths that it copies or patches hidden files over."""
    writes: frozenset[str]
    """Paths that its scripts send output to."""
    scripts: str
    """Its shell scripts, joined, without their comments."""
    words: frozenset[str]
    """The names of its files, and every word in them that could be a file's name."""
    runs_python: bool
    """Whether it runs Python of its own, which a module of the agent's could get into."""
    has_own_image: bool
    imports: frozenset[str]
    """The top-level modules that its Python files import."""
    modules: frozenset[str] = frozenset()
    """The names of its Python files."""
    reports: tuple[str, ...] = ()
    """Where it tells a runner to write a report."""


def inspect_verifier(tests: Path, workdir: str, *, has_own_image: bool = False) -> VerifierFiles:
    files = sorted(path for path in tests.rglob("*") if path.is_file())
    contents = {path: path.read_bytes() for path in files if path.stat().st_size <= _MAX_BYTES}
    contents |= {path: _COMMENT.sub(b"", data) for path, data in contents.items() if path.suffix in (".sh", ".py")}
    scripts = "\n".join(data.decode(errors="replace") for path, data in contents.items() if path.suffix == ".sh")
    patched = (
        name
        for path, data in contents.items()
        if path.suffix in patches.SUFFIXES
        for section in patches.split(data)
        for name in section.names
    )
    python = b"\n".join(data for path, data in contents.items() if path.suffix == ".py")
    sources = b"\n".join(data for path, data in contents.items() if path.suffix in _SOURCES)
    return VerifierFiles(
        names_reward_file=any(re.search(rb"\breward\.(txt|json)\b", data) for data in contents.values()),
        overwrites=frozenset(
            posixpath.normpath(posixpath.join(workdir, name)) for name in (*patched, *_copied(scripts, tests))
        ),
        writes=frozenset(posixpath.normpath(posixpath.join(workdir, name)) for name in _WRITE.findall(scripts)),
        scripts=scripts,
        words=frozenset(word.decode() for word in re.findall(rb"[\w.-]+", sources)) | {path.name for path in files},
        runs_python=not scripts or any(path.suffix == ".py" for path in files) or bool(_PYTHON_RUNNER.search(scripts)),
        has_own_image=has_own_image,
        imports=frozenset(name.decode() for name in re.findall(rb"(?m)^\s*(?:from|import)\s+(\w+)", python)),
        modules=frozenset(path.name for path in files if path.suffix == ".py"),
        reports=tuple(posixpath.normpath(posixpath.join(workdir, name)) for name in _REPORT.findall(scripts)),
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
