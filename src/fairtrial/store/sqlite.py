"""The embedded database: a file in the store's folder, with lock files beside it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError

from fairtrial.locks import is_held, lock
from fairtrial.retry import RetryPolicy
from fairtrial.store.database import Database

FILE = "fairtrial.db"
_PASSING = ("SQLITE_BUSY", "SQLITE_FULL", "SQLITE_IOERR")


@dataclass(frozen=True)
class _FileHold:
    file: BinaryIO
    was_dropped: bool = False
    is_lost: bool = False

    def close(self) -> None:
        self.file.close()


class Sqlite(Database):
    remedy = "check FAIRTRIAL_HOME, and that its disk has room"

    def __init__(self, home: Path, patience: RetryPolicy) -> None:
        self.name = f"the store in {home}"
        self._home = home
        self._writing = threading.Lock()  # SQLite makes a second writer sleep; this one wakes it at once.
        url = URL.create("sqlite", database=str(home / FILE))
        engine = create_engine(url, connect_args={"timeout": 60}, max_overflow=-1)

        @event.listens_for(engine, "connect")
        def configure(connection: Any, _: Any) -> None:
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA synchronous = NORMAL")

        super().__init__(engine, patience)

    def hold(self, name: str, *, wait: bool = True, shared: bool = False) -> _FileHold:
        with self._errors():
            return _FileHold(lock(self._home / "locks" / name, wait=wait, shared=shared))

    def is_held(self, name: str) -> bool:
        return is_held(self._home / "locks" / name)

    def _may_pass(self, error: DBAPIError) -> bool:
        return str(getattr(error.orig, "sqlite_errorname", "")).startswith(_PASSING)

    @contextmanager
    def _alone(self) -> Iterator[Connection]:
        with lock(self._home / "fairtrial.lock"), self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # Python's driver would commit each CREATE by itself.
            yield connection
            connection.commit()

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._writing, self._engine.begin() as connection:
            yield connection
