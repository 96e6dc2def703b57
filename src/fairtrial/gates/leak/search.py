"""Looking through every layer of an image for the answers."""

import re
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from ahocorasick_rs import BytesAhoCorasick

from fairtrial.gates.leak.answers import Answer, squeeze
from fairtrial.gates.leak.bytecode import MOST_CANDIDATES, is_about
from fairtrial.gates.leak.unpacking import Place, Unpacker

_WINDOW = 1 << 22


@dataclass(frozen=True)
class AnswerMatch:
    place: Place
    layer: int
    found: frozenset[bytes]
    copies: tuple[Answer, ...] = ()
    """The answers that it is the same as."""
    bytecode: bytes | None = None
    is_patch: bool = False


@dataclass
class AnswerSearch:
    answers: Sequence[Answer]
    unpacker: Unpacker
    hits: list[AnswerMatch] = field(default_factory=list)
    top_layer: dict[str, int] = field(default_factory=dict)
    """For each path, the last layer that has it."""
    count: int = 0

    def __post_init__(self) -> None:
        self._needles = sorted({n for each in self.answers for n in each.lines | each.windows | each.signatures})
        self._automaton = BytesAhoCorasick(self._needles or [b"\0 "])
        self._overlap = max(map(len, self._needles), default=0)
        self._wholes: dict[bytes | None, list[Answer]] = defaultdict(list)
        for each in self.answers:
            self._wholes[each.whole].append(each)
        self._longest = max(len(each or b"") for each in (None, *self._wholes))
        self._compiled = [each for each in self.answers if each.revision.path.endswith(".py")]
        self._candidates = 0

    def layer(self, number: int, archive: Path) -> None:
        with tarfile.open(archive) as members:
            for member in members:
                path = "/" + member.name.removeprefix("./").lstrip("/")
                if member.isfile() and (stream := members.extractfile(member)):
                    self.file(path, number, stream)
                elif member.islnk():
                    self.top_layer[path], first = number, "/" + member.linkname.removeprefix("./").lstrip("/")
                    linked = [each for each in self.hits if each.place.path == first and each.layer == number]
                    self.hits += [replace(each, place=replace(each.place, path=path)) for each in linked]

    def file(self, path: str, layer: int, stream: IO[bytes]) -> None:
        self.top_layer[path] = layer
        for place, data in self.unpacker.contents(Place(path), stream):
            self.count += 1
            if place.name.endswith((".pyc", ".pyo")):
                if self._candidates < MOST_CANDIDATES and any(
                    is_about(each, place.name, data) for each in self._compiled
                ):
                    self._candidates += 1
                    self.hits.append(AnswerMatch(place, layer, frozenset(), bytecode=data))
                continue
            text, is_patch = squeeze(data), b"\n@@ -" in data
            found = self.find([text, *(map(squeeze, _sides(data)) if is_patch else ())])
            same = self._wholes.get(text, ()) if len(text) <= self._longest else ()
            if (copies := tuple(each for each in same if each.is_copy(place.name, data))) or found:
                self.hits.append(AnswerMatch(place, layer, found, copies, is_patch=is_patch))

    def find(self, texts: Iterable[bytes]) -> frozenset[bytes]:
        """A piece at a time, so that a file of one repeated line gives no endless list."""
        pieces = (
            text[start : start + _WINDOW + self._overlap] for text in texts for start in range(0, len(text), _WINDOW)
        )
        matches = (
            each for piece in pieces for each in self._automaton.find_matches_as_indexes(piece, overlapping=True)
        )
        return frozenset(self._needles[each[0]] for each in matches)


def _sides(patch: bytes) -> Iterator[bytes]:
    """Both, since a patch that puts a bug in holds the answer as well as one that takes it out."""
    for gone, kept in ((b"-", b"+"), (b"+", b"-")):
        yield re.sub(rb"(?m)^(\%s.*|\%s)" % (gone, kept), b"", patch)
