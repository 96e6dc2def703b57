"""What all records share."""

import difflib
import hashlib
import json
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError


class Record(BaseModel):
    """Our own data: immutable, and strict about keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def printable(text: str) -> str:
    """Text that can be stored: a file name's undecodable bytes become escapes."""
    return text.encode(errors="backslashreplace").decode()


Text = Annotated[str, BeforeValidator(printable)]
"""A string that may hold a path from a sandbox."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def describe_validation_error(error: ValidationError, model: type[BaseModel]) -> str:
    """One clause for each key that is wrong. It never quotes a value, which might be a secret."""
    found: dict[str, str] = {}
    for each in error.errors():
        names = [str(part) for part in each["loc"] if isinstance(part, int) or part.isidentifier() or "-" in part]
        key = ".".join(name for name in names if name != "str")
        near = difflib.get_close_matches(names[-1] if names else "", list(model.model_fields), n=1)
        unknown = "there is no such key" + "".join(f' (did you mean "{name}"?)' for name in near)
        unknown = "that key belongs at the top level" if near and near == names[-1:] else unknown
        found.setdefault(key, unknown if each["type"] == "extra_forbidden" else each["msg"])
    return "; ".join(f"{key}: {problem}" for key, problem in found.items())


def fingerprint(*parts: object) -> str:
    """A cache key over JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def file_sha256(path: Path) -> str:
    with open(path, "rb", buffering=0) as file:  # hashlib.file_digest clears 256 KiB for each file, however small.
        digest = hashlib.sha256()
        while chunk := file.read(1 << 16):
            digest.update(chunk)
    return digest.hexdigest()
