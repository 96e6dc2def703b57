"""Which fail-to-pass tests have names that do not exist at the base commit, and so could not be known honestly."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from fairtrial.audits.edits import FileEdit
from fairtrial.errors import InputError
from fairtrial.records.audit import LeakEntry, LeakMap
from fairtrial.records.base import describe_validation_error, fingerprint
from fairtrial.tasks.text import read_text
from fairtrial.trial.grading.manifest_check import UNITTEST

VERSION = 1
_DEFINITION = re.compile(r"\b(?:def|function|func|fn|void|sub)\s+(?:\([^)]*\)\s*)?(\w+)")
_TITLE = re.compile(r"""\b(?:it|test|specify|check)(?:\.\w+)?[( ]\s*(["'`])((?:(?!\1).){4,300})\1""")
_QUALIFIED = re.compile(r"(?:(\S*)(?:::|[.#]))?(\w+)(?:/\S*|\[(.*)| with data set .*)?")
_PLAIN_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")


def words_of(name: str) -> list[str]:
    return [each for each in map(str.lower, _PLAIN_WORDS.findall(name)) if each != "test"]


def defined_in(text: str) -> list[str]:
    """The functions that it defines, and the titles of its tests."""
    return [*_DEFINITION.findall(text), *(title for _, title in _TITLE.findall(text))]


def entry_for(fail_to_pass: Sequence[str], pass_to_pass: Sequence[str], tests: Sequence[FileEdit]) -> LeakEntry:
    """From the patch that brings the hidden tests. A name that it moves, or that another test has too, is not new."""
    if not fail_to_pass or not tests:
        return LeakEntry(status="unknown", reason="it has no fail-to-pass names, or no patch of tests")
    added = Counter(name for each in tests for name in defined_in(each.text))
    old = "\n".join(line for each in tests for line in (*each.removed, *each.kept))
    new = added.keys() - set(defined_in(old))
    names, untraced = set[str](), []
    for test in fail_to_pass:
        if (name := _name_of(test, added, tests)) is None:
            untraced.append(test)
        elif name in new and name not in names and not _had_it(name, added, (*fail_to_pass, *pass_to_pass)):
            names.add(name)
    if names:
        return LeakEntry(status="detectable", names=tuple(sorted(names)))
    if untraced:
        return LeakEntry(status="unknown", reason=f'"{untraced[0][:100]}" cannot be traced to a definition')
    return LeakEntry(status="not_detectable", reason="every fail-to-pass name exists at the base commit")


def _had_it(name: str, added: Mapping[str, int], tests: Sequence[str]) -> bool:
    """Whether more classes have the test than are given it, and not by inheriting it: heirs share old tests too."""
    holders = {parts[0] for each in tests if name in each and (parts := _parts(each))[1] == name}
    if len(holders) <= added[name]:
        return False
    others = Counter(other for holder, other in set(map(_parts, tests)) if holder in holders and other not in added)
    return max(others.values(), default=0) < 2


def _parts(test: str) -> tuple[str | None, str | None]:
    """What holds a test, and its own name without parameters. Neither, where it goes by a sentence."""
    if match := UNITTEST.fullmatch(test):
        return match[2].removesuffix(f".{match[1]}"), match[1]
    match = _QUALIFIED.fullmatch(test.partition("[")[0]) or _QUALIFIED.fullmatch(test)
    return (match[1], match[2]) if match else (None, None)


def _name_of(test: str, added: Iterable[str], tests: Sequence[FileEdit]) -> str | None:
    """unittest reports a test by the first line of its docstring, and others by their suites' titles and its own."""
    if name := _parts(test)[1]:
        return name
    if titles := [each for each in added if " " in each and test.endswith(each)]:
        return max(titles, key=len)
    for edit in tests:
        for index, (number, line) in enumerate(edit.added):
            if line.strip().strip("\"'").strip() == test.strip():
                above = [text for at, text in edit.added[max(0, index - 2) : index] if at >= number - 2]
                return next(iter(_DEFINITION.findall("\n".join(above))), test)
    return test if any(test.strip() in line for each in tests for line in (*each.kept, *each.removed)) else None


def entry_for_files(fail_to_pass: Sequence[str] | None, hidden: str, workspace: str | None) -> LeakEntry:
    """From whole files of hidden tests. With no manifest, every test that they define counts."""
    if workspace is None:
        return LeakEntry(status="unknown", reason="its workspace is not in the task's folder")
    defined = [each for each in dict.fromkeys(defined_in(hidden)) if " " in each or each.lower().startswith("test")]
    if fail_to_pass is not None:
        defined = [name for name in defined if any(_parts(e)[1] == name or e.endswith(name) for e in fail_to_pass)]
    if not defined:
        return LeakEntry(status="unknown", reason="its hidden tests define no name that can be read")
    if names := sorted(name for name in defined if not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", workspace)):
        return LeakEntry(status="detectable", names=tuple(names))
    return LeakEntry(status="not_detectable", reason="every fail-to-pass name is in the workspace")


def make_map(dataset: str, revision: str | None, entries: Mapping[str, LeakEntry]) -> LeakMap:
    counts = Counter(each.status for each in entries.values())
    return LeakMap(
        version=VERSION,
        dataset=dataset,
        revision=revision,
        sha256=_digest(VERSION, entries),
        detectable=counts["detectable"],
        not_detectable=counts["not_detectable"],
        unknown=counts["unknown"],
        tasks=dict(sorted(entries.items())),
    )


def read_map(path: Path) -> LeakMap:
    try:
        found = LeakMap.model_validate(json.loads(read_text(path)))
    except ValidationError as error:
        raise InputError(f"{path} is not a leak map: {describe_validation_error(error, LeakMap)}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if found.sha256 != _digest(found.version, found.tasks):
        raise InputError(f"{path} does not match its own hash; make it again with `fairtrial leak-map`")
    return found


def _digest(version: int, entries: Mapping[str, LeakEntry]) -> str:
    return fingerprint(version, {name: each.model_dump() for name, each in entries.items()})
