"""Finding what a solution and its tests both spell out, and that the agent is not shown."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fairtrial.languages.source import vocabulary
from fairtrial.languages.source.revision import FileRevision

# Text of 3 to 200 characters between a pair of quotes or slashes. It looks ahead, so that matches may overlap.
_QUOTED = re.compile(rb"""(?=(["'/])([^"'/\n]{3,200})\1)""")
# The name in a call such as `patch("os.getcwd")`, `setattr(os, "getcwd", ...)` or `spyOn(fs, "readFile")`.
_MOCKED = re.compile(rb"""\b(?:patch|patch\.object|setattr|spyOn|stub|method)\(\s*(?:([\w.]+),\s*)?["']([\w.]+)["']""")


@dataclass(frozen=True)
class Disclosure:
    """A solution's changes, the text of its tests, and all the text that the agent is shown."""

    revisions: Sequence[FileRevision]
    tests: bytes
    shown: bytes

    @cached_property
    def _shown_words(self) -> set[bytes]:
        return set(re.findall(rb"\w+", self.shown))

    @cached_property
    def _tested_words(self) -> set[bytes]:
        return set(re.findall(rb"\w+", self.tests))

    def is_tested(self, name: bytes) -> bool:
        return name.lstrip(b"#") in self._tested_words

    def invented_names(self) -> dict[bytes, bool]:
        """Return the names that the solution defines and that the agent is not shown.

        Each maps to whether all its definitions are private, as `_helper` is.
        """
        names: dict[bytes, bool] = {}
        for revision in self.revisions:
            for name, is_private in vocabulary.defined_names(revision):
                if name.lstrip(b"#") not in self._shown_words:
                    names[name] = names.get(name, True) and is_private
        return names

    def new_files(self) -> list[str]:
        """Return the files that the solution adds, that the tests name, and that the agent is not told of."""
        paths = []
        for revision in self.revisions:
            stem = posixpath.basename(revision.path).partition(".")[0].encode(errors="replace")
            is_hidden = self.is_tested(stem) and stem not in self._shown_words
            if revision.before is None and is_hidden and not stem.startswith(b"__"):
                paths.append(revision.path)
        return paths

    def mocked_calls(self) -> list[bytes]:
        """Return what the solution calls and only hidden tests replace. They would not notice another way to do it."""
        added = b"".join(revision.new_lines[number] for revision in self.revisions for number in revision.added)
        called = set(re.findall(rb"(\w+)\(", added))
        hidden = set(_MOCKED.findall(self.tests)) - set(_MOCKED.findall(self.shown))
        targets = {b".".join(filter(None, parts)) for parts in hidden}
        return sorted(target for target in targets if target.rpartition(b".")[2] in called)

    def strings(self) -> list[bytes]:
        """Return the solution's strings, or parts of them, that the tests have too and that the agent is not shown."""
        in_tests = {text.strip(b" ^$") for _, text in _QUOTED.findall(self.tests)}
        shared = set()
        for text in {text for revision in self.revisions for text in vocabulary.added_strings(revision)}:
            if text in self.tests:
                shared.add(text)
            else:
                shared.update(part for part in in_tests if len(part) > 3 and part in text)
        shown = b" ".join(self.shown.split())
        hidden = [text for text in shared if re.search(rb"[a-zA-Z]{3}", text) and b" ".join(text.split()) not in shown]
        return sorted(text for text in hidden if not any(text != longer and text in longer for longer in hidden))
