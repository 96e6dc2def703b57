"""One trial's ledger, written as its calls end."""

import json
from collections.abc import Callable
from concurrent.futures import Executor, Future
from pathlib import Path

from fairtrial.records.ledger import Call

MAX_LEDGER_BYTES = 4 << 30


class Ledger:
    """A line of JSON for each call, with its bodies. `writer` has one thread, which keeps the order."""

    def __init__(self, path: Path, writer: Executor, on_call: Callable[[Call], None]) -> None:
        self.path = path
        self.calls: list[Call] = []
        self._writer = writer
        self._on_call = on_call
        self._writes: list[Future[None]] = []
        path.touch()

    def add(self, call: Call, request: bytes, response: bytes) -> None:
        """`request` is JSON on one line, or empty."""
        self.calls.append(call)
        self._writes.append(self._writer.submit(self._write, call, request, response))

    def afterwards(self, work: Callable[[], None]) -> Future[None]:
        """Once every call that has ended in this process is written. A failure counts as a write's."""
        self._writes.append(done := self._writer.submit(work))
        return done

    def _write(self, call: Call, request: bytes, response: bytes) -> None:
        with self.path.open("ab") as file:
            is_kept = file.tell() < MAX_LEDGER_BYTES
            text = json.dumps(response.decode(errors="replace") if is_kept else None).encode()
            bodies = b',"request":%s,"response":%s}\n' % ((is_kept and request) or b"null", text)
            file.write(call.model_dump_json().encode().removesuffix(b"}") + bodies)
        self._on_call(call)

    def wait(self) -> None:
        """Raises whatever a write did."""
        for write in self._writes:
            write.result()
