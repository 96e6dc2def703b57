"""Writing a trial's ledger, the record of its model calls."""

import json
from collections.abc import Callable
from concurrent.futures import Executor, Future
from pathlib import Path

from fairtrial.records.ledger import Call

MAX_LEDGER_BYTES = 4 << 30


class Ledger:
    """Appends a line of JSON to a file for each call, with the bodies of its request and its response.

    The writes run on `writer`, which must have a single thread so that they stay in order. Once the file reaches
    MAX_LEDGER_BYTES, calls are written without their bodies.
    """

    def __init__(self, path: Path, writer: Executor, on_call: Callable[[Call], None]) -> None:
        self.path = path
        self.calls: list[Call] = []
        self._writer = writer
        self._on_call = on_call
        self._writes: list[Future[None]] = []
        path.touch()

    def add(self, call: Call, request: bytes, response: bytes) -> None:
        """Record a call that has ended, without waiting for the write. `request` must be one line of JSON, or empty."""
        self.calls.append(call)
        self._writes.append(self._writer.submit(self._write, call, request, response))

    def run_after_writes(self, work: Callable[[], None]) -> Future[None]:
        """Run `work` on the writer thread, after the writes that any trial in this process has already queued.

        If `work` fails, both the returned future and `wait` raise its error.
        """
        future = self._writer.submit(work)
        self._writes.append(future)
        return future

    def _write(self, call: Call, request: bytes, response: bytes) -> None:
        with self.path.open("ab") as file:
            request_json = response_json = b"null"
            if file.tell() < MAX_LEDGER_BYTES:
                request_json = request or b"null"
                response_json = json.dumps(response.decode(errors="replace")).encode()
            # The request is JSON already, so it is spliced in without being parsed again.
            bodies = b',"request":%s,"response":%s}\n' % (request_json, response_json)
            file.write(call.model_dump_json().encode().removesuffix(b"}") + bodies)
        self._on_call(call)

    def wait(self) -> None:
        """Wait for all writes, and raise the error of the first one that failed."""
        for write in self._writes:
            write.result()
