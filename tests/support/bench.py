"""Running fairtrial on one runtime, through the API or as a program."""

import itertools
import json
import lzma
import os
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import NullPool, create_engine

import fairtrial
from fairtrial.store import schema
from fairtrial.store.blobs import BucketBackend, FolderBackend
from fairtrial.store.location import StoreLocation
from tests.support.forking import TIMEOUT_SEC, run_forked
from tests.support.tasks import write_task

PROGRAM = [sys.executable, "-m", "fairtrial"]


class Bench:
    def __init__(self, folder, runtime, challenge=True):
        self.challenge = challenge
        self.folder = folder
        self.runtime = runtime
        self._numbers = itertools.count()

    def task(self, name="task", **parts):
        return write_task(self.folder / name, **parts)

    def script(self, text):
        path = self.folder / f"agent-{next(self._numbers)}.sh"
        path.write_text(f"#!/bin/bash\n{text}")
        return f"script:{path}"

    def run(self, task, **options):
        return fairtrial.run(task, **{"runtime": self.runtime, "challenge": self.challenge, **options})

    def trial(self, task, script=None, **options):
        """One trial of a shell script; with none, of the oracle or of `agent`."""
        (trial,) = self.run(task, **({} if script is None else {"agent": self.script(script)}), **options).trials
        return trial

    def trials(self, task, *scripts, **options):
        return self.run(task, agent=[self.script(each) for each in scripts], **options).trials

    def ask(self, server, task=None, **options):
        """A run against a scripted model; by default, of `minimal` on the default task."""
        defaults = {"agent": "minimal", "model": "scripted", "base_url": server.url}
        return self.run(task or self.task(), **defaults | options)

    def ledger(self, trial):
        return [json.loads(line) for line in (self.pull(trial) / "ledger.jsonl").read_text().splitlines()]

    def steps(self, trial):
        return json.loads((self.pull(trial) / "agent/trajectory.json").read_text())["steps"]

    def stored_bytes(self):
        """All that the store holds, with what is compressed unpacked."""
        files = [each.read_bytes() for each in (self.folder / "store").rglob("*") if each.is_file()]
        if "FAIRTRIAL_DATABASE_URL" in os.environ:
            with shelf() as bucket, database() as connection:
                files += [bucket.read(key) for key, _ in bucket.sizes()]
                files += [
                    repr([*row]).encode()
                    for e in schema.metadata.sorted_tables
                    for row in connection.execute(e.select())
                ]
        return b"".join(lzma.decompress(each) if each.startswith(b"\xfd7zXZ") else each for each in files)

    def pull(self, trial):
        folder = self.folder / f"pulled-{next(self._numbers)}"
        fairtrial.pull(trial.trial_id, folder)
        return folder

    def output(self, trial):
        return (self.pull(trial) / "agent/output.txt").read_text()


@contextmanager
def database():
    """A connection to the test's store, wherever that is."""
    url = os.environ.get("FAIRTRIAL_DATABASE_URL", f"sqlite:///{fairtrial.setup()}/fairtrial.db")
    with create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool).connect() as connection:
        yield connection
        connection.commit()


def shelf():
    url = os.environ.get("FAIRTRIAL_ARTIFACTS_URL")
    return closing(
        BucketBackend(url, StoreLocation.of(None).cache)
        if url
        else FolderBackend(Path(os.environ["FAIRTRIAL_HOME"], "artifacts"))
    )


def cli(*arguments, **options):
    arguments = list(map(str, arguments))
    if options.keys() <= {"cwd"} and (done := run_forked(arguments, **options)):
        return done
    return subprocess.run([*PROGRAM, *arguments], capture_output=True, text=True, timeout=TIMEOUT_SEC, **options)


def cli_json(*arguments, status=0):
    done = cli(*arguments, "--json")
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


@contextmanager
def started(*arguments, **options):
    """The program in the background, in a process group of its own as a shell's job is."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    with subprocess.Popen([*PROGRAM, *map(str, arguments)], process_group=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def run_id_of(process):
    return process.stderr.readline().partition(":")[0]


def unique_sleep():
    """A long sleep whose argument no other process has."""
    return f"sleep 300.{os.getpid()}{time.monotonic_ns()}"


def is_running(command):
    wanted = command.replace(" ", "\0").encode() + b"\0"
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if file.read_bytes() == wanted:
                return True
    return False


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def finding(trial, check):
    return next((each.evidence for each in trial.findings if each.check == check), "")
