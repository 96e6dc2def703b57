"""Runs the `fairtrial` command quickly, by forking a server process that has already imported it.

Imports are most of what a short command costs. Under `pytest --cov`, the forks are measured too.
"""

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
_PRELOADED = (
    "fairtrial.cli.main",
    "fairtrial.cli.output",
    "fairtrial.api.runs",
    "fairtrial.api.interop",
    "fairtrial.api.audits",
    "fairtrial.api.publishing",
)
_SERVER_ENVIRONMENT = {"LANG": "C.UTF-8"}
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ")
_NETWORK = "/proc/thread-self/ns/net"
_FIRST_NETWORK = os.readlink(_NETWORK)
_SOURCE = Path(__file__).resolve().parents[2] / "src/fairtrial"
_busy = threading.Lock()


def run_forked(arguments, cwd=None):
    """Run the command and return its CompletedProcess, or return None if it needs a new process instead.

    It does if the test is in another network namespace, if it has changed a variable that Python reads as it starts,
    or if the server is busy.
    """
    read_at_start = {name: value for name, value in os.environ.items() if name.startswith(_READ_AT_START)}
    if read_at_start != _SERVER_ENVIRONMENT or os.readlink(_NETWORK) != _FIRST_NETWORK:
        return None
    if not _busy.acquire(blocking=False):
        return None
    with tempfile.TemporaryDirectory() as folder:
        server = _server()
        outputs = [f"{folder}/stdout", f"{folder}/stderr"]
        request = [arguments, dict(os.environ), os.path.abspath(cwd or "."), outputs]
        print(json.dumps(request), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        _busy.release()  # After a failure it stays locked, or the next request would get the reply to this one.
        return subprocess.CompletedProcess(arguments, status, *(Path(path).read_text() for path in outputs))


@cache
def _server():
    command = [sys.executable, "-P", __file__, _coverage_file()]
    server = subprocess.Popen(
        command, env=_SERVER_ENVIRONMENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    atexit.register(server.communicate)
    return server


def _coverage_file():
    """Return the path of this test run's coverage data, or an empty string if coverage is not being measured."""
    if "coverage" not in sys.modules:
        return ""
    measurement = sys.modules["coverage"].Coverage.current()
    return os.path.abspath(measurement.get_option("run:data_file")) if measurement else ""


def _start_coverage(data_file):
    """Start measuring this process. Returns a function that saves the result where pytest-cov will combine it."""
    if not data_file:
        return lambda: None
    from coverage import Coverage

    measurement = Coverage(data_file, data_suffix=True, include=f"{_SOURCE}/*", config_file=False)
    measurement.set_option("run:disable_warnings", ["already-imported", "no-data-collected"])
    measurement.start()

    def save():
        measurement.stop()
        measurement.save()

    return save


def _serve(coverage_file):
    """Fork for each request on stdin, and reply with its exit status. Only a child returns, with the request."""
    save_coverage = _start_coverage(coverage_file)
    for name in _PRELOADED:
        importlib.import_module(name)
    save_coverage()
    gc.freeze()
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            atexit.register(_start_coverage(coverage_file))
            return json.loads(line)
        os.write(1, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    sys.exit()


def _become_program(arguments, environment, cwd, outputs):
    for descriptor, path in enumerate((os.devnull, *outputs)):
        with open(path, "w" if descriptor else "r") as file:
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    sys.path.insert(0, cwd)
    sys.argv[1:] = arguments
    signal.alarm(TIMEOUT_SEC)
    runpy.run_module("fairtrial", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _become_program(*_serve(coverage_file=sys.argv[1]))
