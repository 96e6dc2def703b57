"""COPY and ADD, with Docker's rules for folders, patterns, archives and `.dockerignore`."""

import posixpath
import tarfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pathspec import GitIgnoreSpec

from fairtrial.errors import ImageUnavailableError, TaskError
from fairtrial.records.base import file_sha256, fingerprint
from fairtrial.sandbox.base import DEFAULT_PATH, Sandbox, require_success
from fairtrial.sandbox.uploads import entries_of
from fairtrial.sandbox.values import Command, FileEntry, User
from fairtrial.tasks.dockerfile import Instruction, substitute, word, words
from fairtrial.tasks.text import read_text

_ENV = {"PATH": DEFAULT_PATH}
_EXISTING_FOLDERS = 'for path; do if [ -d "$path" ]; then printf "%s\\0" "$path"; fi; done'


class Sources:
    """What one instruction names."""

    def __init__(self, instruction: Instruction, variables: Mapping[str, str], context: Path | None) -> None:
        listed = instruction.as_list()
        paths = [word(each, variables) for each in listed] if listed else words(instruction.arguments, variables)
        if len(paths) < 2:
            raise TaskError("it needs a source and a destination")
        if unknown := {name for name, _ in instruction.flags} - {"from", "chown", "chmod", "link"}:
            raise ImageUnavailableError(f"{instruction.verb} --{min(unknown)} needs a Docker engine")
        self.patterns = [each for each in paths[:-1] if not each.startswith("<<")]
        self.destination = paths[-1]
        self.unpacks = instruction.verb == "ADD"
        self.inline = {
            each.name: (each.body if each.quoted else substitute(each.body, variables)).encode()
            for each in instruction.heredocs
        }
        self._context = context or Path("/nonexistent")
        if any("://" in each or each.startswith("git@") for each in self.patterns):
            raise ImageUnavailableError("ADD from a URL needs a Docker engine; or download it with RUN")

    @cached_property
    def _ignored(self) -> GitIgnoreSpec:
        """`.dockerignore` is `.gitignore` with every pattern anchored at the top."""
        file = self._context / ".dockerignore"
        lines = [line.strip() for line in read_text(file).splitlines()] if file.is_file() else []
        rules = [(line.startswith("!"), line.lstrip("!")) for line in lines if line and not line.startswith("#")]
        return GitIgnoreSpec.from_lines("!" * keep + posixpath.normpath(f"/{rule.lstrip('/')}") for keep, rule in rules)

    def in_context(self, pattern: str) -> list[list[FileEntry]]:
        relative = posixpath.normpath(f"/{pattern.lstrip('/')}")[1:]
        literal = self._context / relative
        found = []
        for match in [literal] if literal.exists() else sorted(self._context.glob(relative)):
            if not match.resolve().is_relative_to(self._context.resolve()):
                raise TaskError(f"{pattern} is a link out of the build context")
            name = match.relative_to(self._context).as_posix()
            entries = list(entries_of(match.resolve(), name))
            kept = {each.path for each in entries if not self._ignored.match_file(posixpath.normpath(each.path))}
            kept |= {path[:cut] for path in kept for cut, letter in enumerate(path) if letter == "/"}
            if name in kept:
                found.append([each for each in entries if each.path in kept])
        return found

    def context_hash(self) -> str:
        """Of just the files that are copied, so that tasks share the layers that they have in common."""

        def describe(entry: FileEntry) -> object:
            if entry.kind != "file":
                return entry.path, entry.kind, entry.target
            return entry.path, entry.mode, file_sha256(Path(str(entry.content)))

        return fingerprint(
            [describe(e) for pattern in self.patterns for tree in self.in_context(pattern) for e in tree]
        )


@dataclass(frozen=True)
class Copier:
    sandbox: Sandbox
    sources: Sources
    find: Callable[[str], list[list[FileEntry]]]
    owner: User | None
    mode: int | None

    def copy_to(self, workdir: str) -> None:
        trees = [[FileEntry(name, "file", content=body)] for name, body in self.sources.inline.items()]
        for pattern in self.sources.patterns:
            found = self.find(pattern)
            if not found and not set(pattern) & set("*?["):
                raise TaskError(f"{pattern} is not in the build context, or .dockerignore leaves it out")
            trees += found
        written = self.sources.destination
        target = posixpath.normpath(posixpath.join(workdir, written))
        into_folder = written.endswith(("/", "/.")) or len(trees) > 1 or bool(self._folders([target]))
        entries = []
        for top, *rest in trees:
            if top.kind == "dir":
                entries += [replace(top, path=target)]
                entries += [replace(e, path=target.rstrip("/") + e.path.removeprefix(top.path)) for e in rest]
            elif self.sources.unpacks and isinstance(top.content, str) and top.size and tarfile.is_tarfile(top.content):
                self._unpack(top, target)
            else:
                name = posixpath.basename(top.path)
                entries.append(replace(top, path=posixpath.join(target, name) if into_folder else target))
        existing = self._folders([each.path for each in entries if each.kind == "dir"])
        self.sandbox.write([self._owned(each) for each in entries if each.path not in existing])

    def _folders(self, paths: list[str]) -> set[str]:
        """Those that are folders already, perhaps through a link; they keep their owner and mode."""
        found: set[str] = set()
        for start in range(0, len(paths), 500):
            done = self.sandbox.exec(Command(("/bin/sh", "-c", _EXISTING_FOLDERS, "sh", *paths[start : start + 500])))
            found.update(done.output.decode(errors="surrogateescape").split("\0")[:-1])
        return found

    def _owned(self, entry: FileEntry) -> FileEntry:
        entry = replace(entry, uid=self.owner.uid, gid=self.owner.gid) if self.owner else entry
        return entry if self.mode is None else replace(entry, mode=self.mode)

    def _unpack(self, archive: FileEntry, target: str) -> None:
        self.sandbox.write([replace(archive, path="/.added")])
        script = 'mkdir -p "$0" && tar -xf /.added -C "$0" && rm /.added'
        require_success(
            self.sandbox.exec(Command(("/bin/sh", "-c", script, target), env=_ENV)), f"unpacking {archive.path}"
        )
