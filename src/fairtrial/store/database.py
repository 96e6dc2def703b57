"""The control plane: reads and writes that outlast an outage, locks, and migrations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol, TypeVar

from sqlalchemy import JSON, Connection, Engine, Executable, Row, Select, Table, inspect, select, text
from sqlalchemy.exc import DBAPIError, IntegrityError

from fairtrial.errors import FairtrialError, InputError, StoreError
from fairtrial.retry import RetryPolicy
from fairtrial.store.schema import REVISION

T = TypeVar("T")
REGAIN_SEC = 2
"""How soon after a server is back the locks on it are held again."""
Rows = tuple[Table, Sequence[Mapping[str, object]]]


class DuplicateError(StoreError):
    """Another process has added a row with that key."""


class DatabaseLock(Protocol):
    """A lock, which goes with its process. A server's can be lost while the server is away."""

    @property
    def was_dropped(self) -> bool:
        """Whether there has been a moment when it was not held."""

    @property
    def is_lost(self) -> bool:
        """Whether another process took it then."""

    def close(self) -> None: ...


class Database(ABC):
    name: str
    remedy: str

    def __init__(self, engine: Engine, patience: RetryPolicy) -> None:
        self._engine = engine
        self._patience = patience
        try:
            with self._errors(StoreError if patience.has_worked else InputError):
                if self._insist(self._revision) != REVISION:
                    self._migrate()
        except BaseException:
            engine.dispose()
            raise

    @abstractmethod
    def hold(self, name: str, *, wait: bool = True, shared: bool = False) -> DatabaseLock:
        """Without `wait`, a lock that is held raises BlockingIOError."""

    @abstractmethod
    def is_held(self, name: str) -> bool: ...

    @abstractmethod
    def _may_pass(self, error: DBAPIError) -> bool: ...

    @abstractmethod
    def _alone(self) -> AbstractContextManager[Connection]:
        """A transaction that can change the schema, while no other process does."""

    def _transaction(self) -> AbstractContextManager[Connection]:
        return self._engine.begin()

    def close(self) -> None:
        self._engine.dispose()

    def read(self, query: Select[Any]) -> Sequence[Row[Any]]:
        def attempt() -> Sequence[Row[Any]]:
            with self._engine.connect() as connection:
                return connection.execute(query).all()

        with self._errors():
            return self._insist(attempt)

    def scan(self, query: Select[Any], visit: Callable[[Row[Any]], object]) -> None:
        """For more rows than fit in memory. After an outage they are visited again, from the first."""

        def attempt() -> None:
            with self._engine.connect() as connection:
                for row in connection.execution_options(yield_per=200).execute(query):
                    visit(row)

        with self._errors():
            self._insist(attempt)

    def add(self, *batches: Rows, also: Executable | None = None) -> None:
        """All or nothing, and once: a commit whose reply was lost is known by its first row, which has a time."""
        (table, (first, *_)), attempts = batches[0], 0

        def attempt() -> None:
            nonlocal attempts
            attempts += 1
            with self._transaction() as connection:
                if attempts > 1:
                    same = {name: each for name, each in first.items() if not isinstance(table.c[name].type, JSON)}
                    if connection.execute(select(table).filter_by(**same)).first():
                        return
                for each, rows in batches:
                    connection.execute(each.insert(), rows)
                if also is not None:
                    connection.execute(also)

        with self._errors():
            self._insist(attempt)

    def _insist(self, attempt: Callable[[], T]) -> T:
        def trouble(error: Exception) -> str | None:
            return self._complaint(error) if isinstance(error, DBAPIError) and self._may_pass(error) else None

        return self._patience.call(attempt, trouble)

    def _complaint(self, error: Exception) -> str:
        cause = str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
        return f"{self.name} cannot be used: {cause}"

    @contextmanager
    def _errors(self, kind: type[FairtrialError] = StoreError) -> Iterator[None]:
        try:
            yield
        except IntegrityError as error:
            raise DuplicateError(self._complaint(error)) from error
        except BlockingIOError:
            raise
        except (DBAPIError, OSError) as error:
            raise kind(f"{self._complaint(error)}; {self.remedy}") from error

    def _revision(self) -> object:
        with self._engine.connect() as connection:
            if not inspect(connection).has_table("alembic_version"):
                return None
            return connection.scalar(text("SELECT version_num FROM alembic_version"))

    def _migrate(self) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", "fairtrial.store:migrations")
        with self._alone() as connection:
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise InputError(
                    f"{self.name} was written by a newer fairtrial, or by another program; upgrade this one"
                ) from error
