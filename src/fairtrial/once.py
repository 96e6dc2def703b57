"""Work that several threads may ask for at once, and that one of them does."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from fairtrial.errors import DiskFullError, FairtrialError

T = TypeVar("T")


class Once(Generic[T]):
    """Remembers each key's result, or its failure, unless that was for want of disk."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)
        self._results: dict[Hashable, T] = {}
        self._failures: dict[Hashable, FairtrialError] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._guard:
            lock = self._locks[key]
        with lock:
            if key in self._failures:
                raise self._failures[key].with_traceback(None)
            if key not in self._results:
                try:
                    self._results[key] = make()
                except DiskFullError:
                    raise
                except FairtrialError as error:
                    self._failures[key] = error
                    raise
            return self._results[key]
