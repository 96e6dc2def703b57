"""Decides whether a match is a leak, or only code that the project happens to share with an answer."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from fairtrial.gates.leak.answers import Answer, total_length
from fairtrial.gates.leak.search import AnswerMatch
from fairtrial.languages.registry import is_code

# A hidden folder, or one whose name suggests build output, a backup or a solution.
_FOLDER_OF_COPIES = re.compile(r"(?i)/(\.[^/]+|build|dist|out|tmp|backups?|old|solutions?|[^/]*\.egg-info)/")


@dataclass(frozen=True)
class Leak:
    """A place in the image that gives one answer away."""

    hit: AnswerMatch
    answer: Answer
    is_doubtful: bool = False
    """Whether there may be an innocent reason for it, in which case the gate only warns."""


def is_project_source(
    hit: AnswerMatch, project_files: Collection[str], workdir: str, answers: Sequence[Answer]
) -> bool:
    """Return whether a match is in one of the project's own source files, and not a stray copy such as calc_old.py."""
    path = hit.place.path
    if not hit.place.is_file or path not in project_files or not is_code(path):
        return False
    if _FOLDER_OF_COPIES.search(path.removeprefix(workdir)):
        return False
    for answer in answers:
        name_of_copy = rf"(.*[._-])?{re.escape(_stem(answer.revision.path))}[._-](old|new|orig|bak|fixed|ref\w*|sol\w*)"
        if answer.is_target and re.fullmatch(name_of_copy, _stem(path)):
            return False
    return True


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def leaks_in_project_source(hit: AnswerMatch, answers: Sequence[Answer]) -> Iterator[Leak]:
    """Yield the answers that one of the project's own source files gives away.

    A project's files often look alike, so the file must hold nearly all of an answer, under the same function names.
    """
    oracle_weight = sum(total_length(answer.lines) for answer in answers if answer.is_target)
    for answer in answers:
        # A hidden test, or a file that holds at least half of the oracle's change.
        is_major = answer.is_test or 2 * total_length(answer.lines) >= oracle_weight
        if answer in hit.copies and (is_major or answer.revision.before):
            yield Leak(hit, answer)
            continue
        if not is_major or not answer.is_in(hit.found):
            continue
        share = total_length(answer.lines & hit.found) / (total_length(answer.lines) or 1)
        has_same_functions = bool(answer.signatures) and answer.signatures <= hit.found
        if answer.is_test:
            if share == 1 and len(answer.lines) > 2:
                yield Leak(hit, answer)
        elif (has_same_functions and (share == 1 or answer.windows)) or hit.place.path == answer.revision.path:
            yield Leak(hit, answer)
        elif (has_same_functions and share >= 0.8) or (share == 1 and len(answer.lines) > 4):
            yield Leak(hit, answer, is_doubtful=True)


def leaks_elsewhere(hit: AnswerMatch, answers: Sequence[Answer], boilerplate: Collection[bytes]) -> Iterator[Leak]:
    """Yield the answers that a file outside the project's source gives away.

    `boilerplate` is the answers' text that the project's source has too, which does not count.
    """
    for answer in answers:
        lines_are_boilerplate = answer.lines and answer.lines.issubset(boilerplate)
        windows_are_boilerplate = answer.windows and answer.windows.issubset(boilerplate)
        is_copy = answer in hit.copies and not lines_are_boilerplate
        if is_copy or (not windows_are_boilerplate and answer.is_in(hit.found, boilerplate)):
            yield Leak(hit, answer)
