"""Files named by their SHA-256."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from fairtrial.errors import StoreError
from fairtrial.records.base import file_sha256


class Artifacts:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def _place(self, digest: str) -> Path:
        return self._folder / digest[:2] / digest

    def put(self, content: bytes | Path) -> str:
        if isinstance(content, bytes):
            digest = hashlib.sha256(content).hexdigest()
            return digest if self._place(digest).exists() else self.put_written(lambda out: out.write(content))
        with content.open("rb") as source:
            return self.put_written(lambda out: shutil.copyfileobj(source, out))

    def put_written(self, write: Callable[[IO[bytes]], object]) -> str:
        """An artifact is whole and on the disk before it has a name."""
        with tempfile.NamedTemporaryFile(dir=self._folder, prefix=".draft-") as draft:
            write(draft)
            draft.flush()
            digest = file_sha256(Path(draft.name))
            place = self._place(digest)
            if not place.exists():
                os.fsync(draft.fileno())
                place.parent.mkdir(exist_ok=True)
                with suppress(FileExistsError):
                    os.link(draft.name, place)
        return digest

    def path(self, digest: str) -> Path:
        """Checked against its name."""
        place = self._place(digest)
        try:
            is_whole = file_sha256(place) == digest
        except FileNotFoundError:
            raise StoreError(f"{place} is missing from the store; restore it from a backup") from None
        if not is_whole:
            raise StoreError(f"{place} has changed since it was stored; restore it from a backup")
        return place

    def read(self, digest: str) -> bytes:
        return self.path(digest).read_bytes()
