"""Small facts about things that never change, kept in the cache."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from fairtrial.records.base import fingerprint


def cached_on_disk(cache: Path, key: object, find_out: Callable[[], bytes]) -> bytes:
    file = cache / "surveys" / fingerprint(key)
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        content = find_out()
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, file)
    return file.read_bytes()
