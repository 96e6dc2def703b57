"""Recognises the environments that an agent makes for itself, such as a virtualenv or a conda prefix.

Such an environment holds files that the other rules would take away: a test runner, `.pth` files, `pyvenv.cfg`. They
affect only programs that are run from it. So it crosses whole, or, if the verifier would run from it, not at all.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable

from fairtrial.languages.registry import any_language, any_name, collect, merge
from fairtrial.sandbox.values import is_under
from fairtrial.trial.grading.verifier_files import VerifierFiles

_MARKER = re.compile(rf"(.+?)/{any_name(lambda language: language.layout.environment_markers)}(/|$)")
_CONTENTS = re.compile(any_language(lambda language: language.layout.environment_contents))
_FOUND_BY = merge(lambda language: language.layout.environments_found_by)
_SKIP_MARKERS = collect(lambda language: language.layout.skipped_environment_markers)


def new_environments(paths: Iterable[str], is_new: Callable[[str], bool]) -> list[str]:
    """Return the top folder of each environment among these paths that the image does not have."""
    matches = filter(None, map(_MARKER.match, paths))
    return [root for root in sorted({match[1] for match in matches}) if is_new(root)]


def environment_of(path: str, roots: Collection[str]) -> str | None:
    """Return the environment among `roots` in which a path is installed, if there is one.

    Only the places that an environment's own tools fill count, since any folder can be given a `pyvenv.cfg`.
    """
    for root in roots:
        if is_under(path, root) and _CONTENTS.match(path, len(root) + 1):
            return root
    return None


def is_used_by_verifier(root: str, verifier: VerifierFiles, search_path: Iterable[str]) -> bool:
    """Return whether the verifier may run programs from an environment: by its PATH, by name, or through a tool."""
    name = posixpath.basename(root)
    if any(is_under(folder, root) for folder in search_path) or verifier.program_folders & {root, name}:
        return True
    return any(folder in root.split("/") and re.search(tools, verifier.scripts) for folder, tools in _FOUND_BY.items())


def is_skipped_by_runners(root: str, exists: Callable[[str], bool]) -> bool:
    """Return whether test runners know a folder for an environment, and so do not search it for tests and hooks."""
    return all(exists(f"{root}/{name}") for name in _SKIP_MARKERS)
