"""Files named by their SHA-256, and the marks that say which databases refer to them."""

import hashlib
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

from sqlalchemy import select

from fairtrial.errors import FairtrialError, InputError, StoreError, is_disk_full
from fairtrial.records.base import file_sha256
from fairtrial.retry import RetryPolicy
from fairtrial.store import schema
from fairtrial.store.blobs import DRAFT, BlobBackend
from fairtrial.store.database import Database, DatabaseLock, DuplicateError
from fairtrial.store.location import ARTIFACTS_VARIABLE, DATABASE_VARIABLE

T = TypeVar("T")
WRITING = "artifacts"
"""The lock that writers share, since an artifact is stored before the record that refers to it."""
_IN_MEMORY_BYTES = 8 << 20
_MARKS = "databases"
_DRAFT = re.compile(rf"{re.escape(DRAFT)}\w+")
_KEY = re.compile(r"([0-9a-f]{2})/(\1[0-9a-f]{62})")


class Artifacts:
    """To read from: a store's, or a site's."""

    def __init__(self, shelf: BlobBackend, patience: RetryPolicy | None = None) -> None:
        self.name = shelf.name
        self._shelf = shelf
        self._patience = patience or RetryPolicy()

    def path(self, digest: str) -> Path:
        """Checked against its name."""
        place = self._get(digest, self._shelf.fetch)
        self._check(digest, self._get(digest, lambda _: file_sha256(place)))
        return place

    def read(self, digest: str) -> bytes:
        content = self._get(digest, self._shelf.read)
        self._check(digest, hashlib.sha256(content).hexdigest())
        return content

    def _key(self, digest: str) -> str:
        return f"{digest[:2]}/{digest}"

    def _get(self, digest: str, how: Callable[[str], T]) -> T:
        try:
            return self._insist(partial(how, self._key(digest)))
        except StoreError as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                raise
        remedy = f"check {ARTIFACTS_VARIABLE}, or restore it from a backup"
        raise StoreError(f"{self.name}/{self._key(digest)} is missing from the store; {remedy}")

    def _check(self, digest: str, found: str) -> None:
        if found != digest:
            raise StoreError(
                f"{self.name}/{self._key(digest)} has changed since it was stored; restore it from a backup"
            )

    def _insist(self, attempt: Callable[[], T], kind: type[FairtrialError] = StoreError) -> T:
        def complaint(error: Exception) -> str:
            return f"the artifacts in {self.name} cannot be used: {error or type(error).__name__}"

        try:
            return self._patience.call(attempt, lambda e: complaint(e) if self._shelf.may_pass(e) else None)
        except FairtrialError:
            raise
        except Exception as error:
            raise kind(complaint(error)) from error


class OwnArtifacts(Artifacts):
    def __init__(self, shelf: BlobBackend, database: Database, patience: RetryPolicy) -> None:
        super().__init__(shelf, patience)
        self._database = database
        self._guard = threading.Lock()
        self._writing: DatabaseLock | None = None

    def close(self) -> None:
        if self._writing:
            self._writing.close()
        self._shelf.close()

    def open_for_writing(self) -> None:
        """The first `put` does this too."""
        with self._guard:
            if not self._writing:
                self.pair()
                self._writing = self._database.hold(WRITING, shared=True)

    def pair(self) -> str:
        """Mark the shelf as this database's, once. From then on, a shelf without the mark is the wrong one."""
        facts = {row.name: row.value for row in self._database.read(select(schema.facts))}
        mark = f"{_MARKS}/{facts['id']}"
        kind = StoreError if self._patience.has_worked else InputError
        if "paired" not in facts:
            if self._shelf.is_shared and (others := [each for each in self._marks(kind) if each != mark]):
                raise InputError(
                    f"{self.name} holds the artifacts of another database than {self._database.name}; check"
                    f" {DATABASE_VARIABLE}, or choose another prefix. If that one is gone for good, remove {others[0]}"
                )
            self._insist(partial(self._shelf.put, mark, b""), kind)
            row = {"name": "paired", "value": self.name, "created_at": datetime.now(UTC)}
            with suppress(DuplicateError):
                self._database.add((schema.facts, [row]))
        elif not self._insist(partial(self._shelf.has, mark), kind):
            raise InputError(
                f"{self.name} does not hold the artifacts of {self._database.name}, which were first kept in"
                f" {facts['paired']}; check {ARTIFACTS_VARIABLE} and {DATABASE_VARIABLE}. If they were moved, {mark}"
                " must be moved with them"
            )
        return mark

    def put(self, content: bytes | Path) -> str:
        """A file is read once, so one that is still growing is stored under the name of what was read."""
        if isinstance(content, Path):
            with content.open("rb") as source:
                if os.fstat(source.fileno()).st_size > _IN_MEMORY_BYTES:
                    return self.put_written(partial(_copy, source))
                content = source.read()
        self.open_for_writing()
        self._insist(partial(self._shelf.put, self._key(digest := hashlib.sha256(content).hexdigest()), content))
        return digest

    def put_written(self, write: Callable[[IO[bytes]], object]) -> str:
        def attempt() -> str:
            with tempfile.NamedTemporaryFile(dir=self._shelf.drafts, prefix=DRAFT) as draft:
                write(draft)
                draft.flush()
                digest = file_sha256(Path(draft.name))
                self._insist(partial(self._shelf.put_draft, self._key(digest), draft))
            return digest

        self.open_for_writing()
        return self._patience.call(attempt, lambda error: str(error) if is_disk_full(error) else None)

    def other_databases(self) -> list[str]:
        own = self.pair()
        return [each for each in self._marks(StoreError) if each != own]

    def _marks(self, kind: type[FairtrialError]) -> list[str]:
        return self._insist(lambda: [key for key, _ in self._shelf.sizes(_MARKS)], kind)

    def unreferenced(self, referenced: Collection[str]) -> dict[str, int]:
        """The sizes, by key, of the other artifacts and of abandoned drafts. A file that is neither is not ours."""

        def is_unused(key: str) -> bool:
            return found[2] not in referenced if (found := _KEY.fullmatch(key)) else bool(_DRAFT.fullmatch(key))

        return self._insist(lambda: {key: size for key, size in self._shelf.sizes() if is_unused(key)})

    def remove(self, keys: list[str]) -> None:
        self._insist(partial(self._shelf.remove, keys))


def _copy(source: IO[bytes], out: IO[bytes]) -> None:
    source.seek(0)  # This may be a second try.
    shutil.copyfileobj(source, out)
