"""What all records share."""

import hashlib
import json
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict


class Record(BaseModel):
    """Our own data: immutable, and strict about keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def printable(text: str) -> str:
    """Text that can be stored: a file name's undecodable bytes become escapes."""
    return text.encode(errors="backslashreplace").decode()


Text = Annotated[str, BeforeValidator(printable)]
"""A string that may hold a path from a sandbox."""


def fingerprint(*parts: object) -> str:
    """A cache key over JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
