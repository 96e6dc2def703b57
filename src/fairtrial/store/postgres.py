"""PostgreSQL as the control plane. Its advisory locks say, to every machine, who is at work."""

import hashlib
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec

from sqlalchemy import (
    URL,
    BigInteger,
    Connection,
    Engine,
    NullPool,
    create_engine,
    func,
    literal,
    make_url,
    select,
    text,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError

from fairtrial.errors import InputError
from fairtrial.retry import RetryPolicy
from fairtrial.store.database import REGAIN_SEC, Database
from fairtrial.store.location import DATABASE_VARIABLE

_CONNECTIONS = 4
# Each side notices within a minute that the other's machine has gone, which TCP alone would take hours to.
_CLIENT_SETTINGS = {"connect_timeout": "10", "keepalives_idle": "20", "keepalives_interval": "10"}
_CLIENT_SETTINGS |= {"keepalives_count": "3", "tcp_user_timeout": "60000", "client_encoding": "utf8"}
_SERVER_SETTINGS = "SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3"
_HELD = (
    "locktype = 'advisory' AND granted AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = :key"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


class Postgres(Database):
    remedy = f"check {DATABASE_VARIABLE}"

    def __init__(self, written: str, patience: RetryPolicy) -> None:
        url = _parsed(written)
        if not find_spec("psycopg"):
            raise InputError(f"{DATABASE_VARIABLE} needs psycopg; install fairtrial with the extra [postgres]")
        self.name = f"the database {url.database or url.username} at {url.host or url.query.get('host', 'localhost')}"
        self._locker = create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT")
        super().__init__(create_engine(url, pool_size=_CONNECTIONS, max_overflow=0, pool_timeout=None), patience)

    def hold(self, name: str, *, wait: bool = True, shared: bool = False) -> "_Advisory":
        held = _Advisory(self._locker, _key(name), shared)
        with self._errors():
            while not self._insist(held.take):
                if not wait:
                    raise BlockingIOError(name)
                time.sleep(0.2)
        held.guard.start()
        return held

    def is_held(self, name: str) -> bool:
        return bool(self.read(select(1).select_from(text("pg_locks")).where(text(_HELD).bindparams(key=_key(name)))))

    def _may_pass(self, error: DBAPIError) -> bool:
        return error.connection_invalidated or isinstance(error, OperationalError | InterfaceError)

    @contextmanager
    def _alone(self) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            connection.execute(select(func.pg_advisory_xact_lock(_key("migrations"))))
            yield connection


class _Advisory:
    """A lock on a connection of its own. A restart of the server drops it, so a thread takes it again."""

    def __init__(self, engine: Engine, key: int, is_shared: bool) -> None:
        self.was_dropped = self.is_lost = False
        self.guard = threading.Thread(target=self._keep, daemon=True)
        self._engine = engine
        self._is_shared = is_shared
        self._query = select(
            (func.pg_try_advisory_lock_shared if is_shared else func.pg_try_advisory_lock)(literal(key, BigInteger))
        )
        self._connection: Connection | None = None
        self._closed = threading.Event()

    def take(self) -> bool:
        connection = self._engine.connect()
        try:
            connection.exec_driver_sql(_SERVER_SETTINGS)
            self._connection = connection if connection.scalar(self._query) else None
        finally:
            if not self._connection:
                connection.close()
        return bool(self._connection)

    def _keep(self) -> None:
        while not self._closed.wait(REGAIN_SEC / 4) and not self.is_lost:
            try:
                if self._connection:
                    self._connection.scalar(select(1))
                else:
                    self.is_lost = not self.take() and not self._is_shared
            except DBAPIError:
                self.was_dropped = True
                self._release()

    def _release(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with connection, suppress(DBAPIError):  # Closing alone would free it a moment after we have returned.
                if not connection.invalidated:
                    connection.execute(select(func.pg_advisory_unlock_all()))

    def close(self) -> None:
        self._closed.set()
        self.guard.join()
        self._release()


def _key(name: str) -> int:
    return int(hashlib.sha256(f"fairtrial {name}".encode()).hexdigest()[:15], 16)


def _parsed(written: str) -> URL:
    """No message quotes it, since it may hold a password."""
    with suppress(ArgumentError, ValueError):
        url = make_url(written)
        if url.get_backend_name() in ("postgresql", "postgres") and "@" not in f"{url.host}{url.database}":
            return url.set(drivername="postgresql+psycopg", query={**_CLIENT_SETTINGS, **url.query})
    raise InputError(
        f"{DATABASE_VARIABLE} must look like postgresql://USER:PASSWORD@HOST:5432/NAME, with any @ or / in the password"
        " percent-encoded; unset it to use SQLite in FAIRTRIAL_HOME"
    )
