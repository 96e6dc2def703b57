"""One run on two nodes, through every kind of fault. `--soak TRIALS` makes it long, with each fault many times."""

import os
import random
import re
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress

import pytest

import fairtrial
from tests.support.bench import database, eventually, started
from tests.support.model import model_server
from tests.support.servers import S3_PORT, Postgres, Relay, new_store
from tests.support.tasks import FIX

pytestmark = pytest.mark.served
AT_ONCE, CALLS = 4, 2
UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
FAULTS = ("driver", "worker", "node", "database", "bucket", "disk")


class Ordeal:
    def __init__(self, stack, cluster, postgres, bucket, folder, chance):
        self._stack, self._cluster, self._postgres, self._bucket = stack, cluster, postgres, bucket
        self._folder, self._chance = folder, chance

    def launch(self, *arguments):
        self.log = self._folder / f"driver-{time.monotonic_ns()}.log"
        with self.log.open("w") as file:
            self.process = self._stack.enter_context(started(*arguments, stdout=file, stderr=file))
        self.run_id = eventually(lambda: self.is_alive() and re.search("run-[0-9a-f]{10}", self.log.read_text()))[0]

    def is_alive(self):
        assert self.process.poll() is None, self.log.read_text()
        return True

    def _outage(self):
        time.sleep(self._chance.uniform(1.5, 3))

    def driver(self):
        self.process.kill()
        eventually(lambda: fairtrial.status(self.run_id).state == "interrupted")
        eventually(lambda: not any(each.workers() for each in self._cluster.nodes))
        self.launch("resume", self.run_id)

    def worker(self):
        os.kill(eventually(self._chance.choice(self._cluster.nodes).workers)[0], signal.SIGKILL)

    def node(self):
        self._cluster.other.kill()
        self._cluster.other.start()
        self._cluster.other.wait()

    def database(self):
        self._postgres.close()
        self._outage()
        self._postgres.start()

    def bucket(self):
        before, self._bucket.drops = self._bucket.dropped, lambda _, is_reply: not is_reply
        eventually(lambda: self._bucket.dropped > before)
        self._outage()
        self._bucket.drops = lambda *_: False

    def disk(self):
        with tempfile.TemporaryFile(dir=self._cluster.other.cache, buffering=0) as filler:
            with suppress(OSError):
                while True:
                    filler.write(bytes(1 << 22))
            self._outage()


def records(kind):
    """Trial, execution and body, of each record of that kind."""
    with database() as connection:
        query = f"SELECT trial_id, execution, body::text FROM trial_records WHERE kind = '{kind}'"
        return {tuple(row) for row in connection.exec_driver_sql(query)}


def count(condition):
    with database() as connection:
        return connection.exec_driver_sql(f"SELECT count(*) FROM trial_records a WHERE {condition}").scalar()


def finished():
    return count("kind = 'result'")


def is_in_mid_trial():
    """On both nodes, since each holds half."""
    ended = "SELECT 1 FROM trial_records b WHERE (b.trial_id, b.execution) = (a.trial_id, a.execution)"
    return (
        count(f"kind = 'started' AND NOT EXISTS ({ended} AND b.kind IN ('agent', 'result', 'discarded'))") > AT_ONCE / 2
    )


def test_every_trial_ends_with_one_right_result_and_nothing_is_left(cluster, local, monkeypatch, request):
    soak, chance = request.config.getoption("--soak"), random.Random(request.config.getoption("--soak-seed"))
    trials = soak or 60
    faults = [*FAULTS] * max(1, trials // 400)
    chance.shuffle(faults)
    local.task("all/solved")
    local.task("all/missed", solve="touch done", check="test -e /app/done")
    with ExitStack() as stack:
        os.chmod(folder := stack.enter_context(tempfile.TemporaryDirectory()), 0o755)
        postgres = stack.enter_context(closing(Postgres(folder)))
        bucket = stack.enter_context(closing(Relay(S3_PORT, UNAVAILABLE)))
        server = stack.enter_context(model_server(f"sleep {0.1 if soak else 1.5}; {FIX}"))
        for name, value in new_store(postgres.port, s3_port=bucket.port).items():
            monkeypatch.setenv(name, value)
        ordeal, kept, began = Ordeal(stack, cluster, postgres, bucket, local.folder, chance), set(), time.monotonic()
        model = ("-a", "minimal", "-m", "gpt-4o", "--base-url", server.url, "--max-cost", 1000)
        where = ("--runtime", "local", "--ray-address", cluster.address, "-n", AT_ONCE)
        ordeal.launch("run", local.folder / "all", *model, "-k", trials // 2, *where)
        for number, fault in enumerate(faults):
            due = max(finished() + 1, 0.8 * trials * (number + chance.random()) / len(faults) if soak else 0)
            eventually(lambda: ordeal.is_alive() and finished() >= due and is_in_mid_trial(), 600)  # noqa: B023
            kept |= records("result")
            getattr(ordeal, fault)()
        server.steps = [FIX]
        assert ordeal.process.wait(600) == 0, ordeal.log.read_text()
        run, results, discarded = fairtrial.status(ordeal.run_id), records("result"), records("discarded")

        assert Counter((each.task, each.reward) for each in run.trials) == {
            ("solved", 1): trials // 2,
            ("missed", 0): trials // 2,
        }
        assert len(results) == len({each[0] for each in results}) == trials and kept <= results
        assert {each[:2] for each in results}.isdisjoint(each[:2] for each in discarded), "a finished trial ran again"
        assert {each.usage.calls for each in run.trials} == {CALLS}
        unrecorded = len(server.answers) - run.totals.usage.calls
        assert 0 <= unrecorded <= len(discarded) <= 2 * AT_ONCE * len(faults)
        reasons = Counter(e.reason.split()[1] for each in run.trials for e in each.discarded)
        assert reasons.keys() >= {"process", "worker"}, "the kills came between trials"
        fairtrial.export(run.run_id, "harbor", local.folder / "job")  # Reads every artifact against its hash.
    assert not cluster.leftovers()
    print(f"{trials} trials, {len(faults)} faults, {time.monotonic() - began:.0f} s;", end=" ")
    print(f"discarded: {dict(reasons)}; calls that a kill left unrecorded: {unrecorded} of {len(server.answers)}")
