"""The program as a fork of a process that has done its imports, which are most of what a short command costs."""

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

TIMEOUT_SEC = 300
_LOADED = (
    "fairtrial.cli.main",
    "fairtrial.cli.output",
    "fairtrial.api.runs",
    "fairtrial.api.interop",
    "fairtrial.api.audits",
    "fairtrial.api.publishing",
)
_AT_START = {"LANG": "C.UTF-8"}
_NETWORK = "/proc/thread-self/ns/net"
_FIRST_NETWORK = os.readlink(_NETWORK)
_busy = threading.Lock()


def run_forked(arguments, cwd=None):
    """None where only a new process would do: in another network, or with a variable that Python reads as it starts."""
    at_start = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LANG", "LC_", "TZ"))}
    if at_start != _AT_START or os.readlink(_NETWORK) != _FIRST_NETWORK or not _busy.acquire(blocking=False):
        return None
    with tempfile.TemporaryDirectory() as folder:
        server, outputs = _server(), [f"{folder}/stdout", f"{folder}/stderr"]
        order = [arguments, dict(os.environ), os.path.abspath(cwd or "."), outputs]
        print(json.dumps(order), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        _busy.release()  # Not after a failure, when the next reply would be to this order.
        return subprocess.CompletedProcess(arguments, status, *(Path(each).read_text() for each in outputs))


@cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, "-P", __file__], env=_AT_START, **pipes)
    atexit.register(server.communicate)
    return server


def _serve():
    """Returns only in a child, with its order."""
    for name in _LOADED:
        importlib.import_module(name)
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            return json.loads(line)
        os.write(1, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    sys.exit()


def _become_program(arguments, environment, cwd, outputs):
    for number, path in enumerate((os.devnull, *outputs)):
        with open(path, "w" if number else "r") as file:
            os.dup2(file.fileno(), number)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    sys.path.insert(0, cwd)
    sys.argv[1:] = arguments
    signal.alarm(TIMEOUT_SEC)
    runpy.run_module("fairtrial", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _become_program(*_serve())
