"""Keeping keys, and the values of variables that the user passed, out of what is stored."""

import json
from collections.abc import Iterable
from typing import Any, TypeVar

from fairtrial.records.base import Record

R = TypeVar("R", bound=Record)
_SHORTEST = 6
_JSON_DEPTH = 3
"""A tool's arguments are JSON in a string, in a reply that the ledger holds as a string."""
_FREE_TEXT = frozenset(
    "detail evidence failed_download failed_hook name path reason remark remedy reward_json reward_txt summary".split()
)


class SecretRedactor:
    def __init__(self, values: Iterable[str]) -> None:
        """Values as short as `1` or `true` are left, since hiding them would garble everything."""
        spellings = {each for each in values if len(each) >= _SHORTEST}
        for _ in range(_JSON_DEPTH):
            spellings |= {json.dumps(each, ensure_ascii=ascii)[1:-1] for each in spellings for ascii in (True, False)}
        self._spellings = sorted(spellings, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def from_bytes(self, content: bytes) -> bytes:
        for spelling in self._spellings:
            content = content.replace(spelling.encode(errors="surrogateescape"), b"[redacted]")
        return content

    def from_text(self, text: str) -> str:
        return self.from_bytes(text.encode(errors="backslashreplace")).decode(errors="replace")

    def from_record(self, record: R) -> R:
        def clean(value: Any, key: str = "") -> Any:
            if key == "provenance":
                return value
            if isinstance(value, dict):
                return {name: clean(each, name) for name, each in value.items()}
            if isinstance(value, tuple):
                return [clean(each) for each in value]
            return self.from_text(value) if isinstance(value, str) and key in _FREE_TEXT else value

        return type(record).model_validate(clean(record.model_dump())) if self else record
