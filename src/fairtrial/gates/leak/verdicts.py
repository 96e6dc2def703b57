"""Which hits are leaks, and which are the codebase's own boilerplate."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from fairtrial.gates.leak.answers import Answer, weight
from fairtrial.gates.leak.search import AnswerMatch
from fairtrial.languages.registry import is_code

_COPIES = re.compile(r"(?i)/(\.[^/]+|build|dist|out|tmp|backups?|old|solutions?|[^/]*\.egg-info)/")


@dataclass(frozen=True)
class Leak:
    hit: AnswerMatch
    answer: Answer
    is_doubtful: bool = False


def is_codebase(hit: AnswerMatch, own_files: Collection[str], workdir: str, answers: Sequence[Answer]) -> bool:
    """A source file of the project, rather than a copy of one."""
    path = hit.place.path
    if (
        not hit.place.is_file
        or path not in own_files
        or not is_code(path)
        or _COPIES.search(path.removeprefix(workdir))
    ):
        return False
    stem = _stem(path)
    twins = (_stem(each.revision.path) for each in answers if each.is_target)
    return not any(
        re.fullmatch(rf"(.*[._-])?{re.escape(each)}[._-](old|new|orig|bak|fixed|ref\w*|sol\w*)", stem) for each in twins
    )


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def in_codebase(hit: AnswerMatch, answers: Sequence[Answer]) -> Iterator[Leak]:
    """Siblings look alike, so a file of the project must hold nearly all of an answer, under the same names."""
    total = sum(weight(each.lines) for each in answers if each.is_target)
    for each in answers:
        share = weight(each.lines & hit.found) / (weight(each.lines) or 1)
        is_main = each.is_test or 2 * weight(each.lines) >= total
        is_same = bool(each.signatures) and each.signatures <= hit.found
        if each in hit.copies and (each.is_test or is_main or each.revision.before):
            yield Leak(hit, each)
        elif not is_main or not each.is_in(hit.found):
            continue
        elif each.is_test:
            yield from [Leak(hit, each)] * (share == 1 and len(each.lines) > 2)
        elif (is_same and (share == 1 or each.windows)) or hit.place.path == each.revision.path:
            yield Leak(hit, each)
        elif (is_same and share >= 0.8) or (share == 1 and len(each.lines) > 4):
            yield Leak(hit, each, is_doubtful=True)


def elsewhere(hit: AnswerMatch, answers: Sequence[Answer], boilerplate: Collection[bytes]) -> Iterator[Leak]:
    for each in answers:
        shared = each.windows and each.windows.issubset(boilerplate)
        is_copy = each in hit.copies and not (each.lines and each.lines.issubset(boilerplate))
        if is_copy or (not shared and each.is_in(hit.found, boilerplate)):
            yield Leak(hit, each)
