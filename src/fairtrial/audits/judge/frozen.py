"""The prompts and the rubric. Each is a versioned file that never changes: a new wording is a new file."""

import hashlib
from functools import cache
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from fairtrial.errors import FairtrialError

FOLDER = Path(__file__).with_name("prompts")
SUMS = "SHA256SUMS"
OF_TRIALS, OF_TASKS = ("rubric", "window", "trial", "task", "retry"), ("reviewer", "review", "retry")
CURRENT = {name: f"{name}.v1.md" for name in (*OF_TRIALS, *OF_TASKS, "author")}


def check_frozen(folder: Path = FOLDER) -> dict[str, str]:
    """Every file's SHA-256, once each is seen to be the one that was frozen."""
    frozen = {name: digest for digest, name in map(str.split, (folder / SUMS).read_text().splitlines())}
    found = {each.name: hashlib.sha256(each.read_bytes()).hexdigest() for each in folder.glob("*.md")}
    if changed := sorted(name for name in frozen.keys() | found.keys() if frozen.get(name) != found.get(name)):
        raise FairtrialError(
            f"{folder / changed[0]} does not match {SUMS}; restore it, and put a new wording in a file of a new version"
        )
    return frozen


@cache
def hashes(names: tuple[str, ...] = OF_TRIALS) -> dict[str, str]:
    frozen = check_frozen()
    return {CURRENT[name]: frozen[CURRENT[name]] for name in names}


def text_of(file: str) -> str:
    return (FOLDER / file).read_text(encoding="utf-8")


def render(name: str, **values: object) -> str:
    return Environment(undefined=StrictUndefined).from_string(text_of(CURRENT[name])).render(values)
