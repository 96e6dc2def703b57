"""PostgreSQL and an S3 server for the tests, in a network namespace with no route out."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import yaml

from fairtrial.sandbox.installs.cache import PackageSet
from fairtrial.sandbox.local.daemon import kernel
from tests.support.bench import eventually

SEAWEEDFS = PackageSet("seaweedfs", conda=("seaweedfs=4.18",))
COMPOSE = Path(__file__).parents[2] / "deploy/compose.yaml"
ADDRESSES = ("10.77.0.1", "10.77.0.2")
"""Ray will not make a cluster on 127.0.0.1."""
PASSWORD, KEY_ID, SECRET_KEY = "made-up-db-password", "MADEUPKEYID", "made-up-bucket-secret"
BUCKET, S3_PORT = "results", 8333
CLEAN = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}


def enter_own_network():
    """For this thread, and all that it starts."""
    kernel.unshare(kernel.NEWNET)
    commands = ["link set lo up", *(f"address add {each}/24 dev lo" for each in ADDRESSES)]
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True, env=CLEAN)


def free_port():
    with socket.create_server(("", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    def __init__(self, folder):
        self.port, self._folder, self._process = free_port(), Path(folder, "postgres"), None
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        self._as_owner = {"user": "nobody", "group": "nogroup", "env": CLEAN, "cwd": "/"}
        self._folder.mkdir()
        shutil.chown(self._folder, "nobody")
        (self._folder / "password").write_text(PASSWORD)
        options = ["-U", "fairtrial", "-A", "scram-sha-256", f"--pwfile={self._folder}/password", "-E", "UTF8", "-N"]
        command = [self._programs / "initdb", "-D", self._folder / "data", *options]
        subprocess.run(command, check=True, capture_output=True, **self._as_owner)
        self.start()

    def start(self):
        """It does not sync to the disk, since only its processes are ever killed."""
        options = ["-D", self._folder / "data", "-p", str(self.port), "-k", self._folder, "-F"]
        with (self._folder / "log").open("a") as log:
            command = [self._programs / "postgres", *options, "-c", "timezone=Asia/Tokyo"]
            self._process = subprocess.Popen(command, stderr=log, start_new_session=True, **self._as_owner)
        ready = [self._programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        eventually(lambda: not subprocess.run(ready, env=CLEAN).returncode)

    def close(self):
        """At once, as in a crash: it recovers when it starts again."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()


@contextmanager
def running_s3(weed, folder):
    """With the compose file's command, and what the image's entrypoint adds to it."""
    command = yaml.safe_load(COMPOSE.read_text())["services"]["s3"]["command"].split()
    command += ["-dir=/tmp", "-volume.max=20"]
    own_tmp = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /tmp && exec "$@"', folder]  # For its sockets.
    env = {**CLEAN, "AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
    with Path(folder, "s3.log").open("w") as log:
        server = subprocess.Popen([*own_tmp, weed, *command], stdout=log, stderr=log, env=env, start_new_session=True)
    try:
        eventually(lambda: server.poll() is not None or _make_bucket())
        assert server.poll() is None, Path(folder, "s3.log").read_text()
        yield
    finally:
        server.kill()
        server.wait()


def _make_bucket():
    """SeaweedFS makes one for the first file that is put there."""
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session

    reach = {
        "endpoint_url": f"http://127.0.0.1:{S3_PORT}",
        "config": Config(retries={"total_max_attempts": 1}, proxies={}),
    }
    keys = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET_KEY}
    with suppress(OSError, BotoCoreError, ClientError):
        socket.create_connection(("127.0.0.1", S3_PORT)).close()
        with closing(Session().create_client("s3", "us-east-1", **reach, **keys)) as client:
            return client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
    return False


@contextmanager
def running_servers(weed):
    """Yields PostgreSQL's port."""
    with tempfile.TemporaryDirectory(prefix="servers-") as folder, ExitStack() as stack:
        os.chmod(folder, 0o755)
        postgres = stack.enter_context(closing(Postgres(folder)))
        stack.enter_context(running_s3(weed, folder))
        yield postgres.port


def new_store(port, *, s3_port=S3_PORT):
    """The variables for an empty database, and an empty place in the bucket."""
    import psycopg

    name, server = f"test_{secrets.token_hex(6)}", f"postgresql://fairtrial:{PASSWORD}@127.0.0.1:{port}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return {
        "FAIRTRIAL_DATABASE_URL": f"{server}/{name}",
        "FAIRTRIAL_ARTIFACTS_URL": f"s3://{BUCKET}/{name}",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3_port}",
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class Relay:
    """Passes connections on to a port. Bytes for which `drops` is true end theirs, after it has sent `last_words`."""

    def __init__(self, port, last_words=b""):
        self.drops = lambda data, is_reply: False
        self.dropped = 0
        self._target, self._last_words = port, last_words
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            (back := threading.Thread(target=self._copy, args=(server, client, client), daemon=True)).start()
            self._copy(client, server, client)
            back.join()

    def _copy(self, source, sink, client):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if self.drops(data, sink is client):
                    self.dropped += 1
                    client.sendall(self._last_words)
                    break
                sink.sendall(data)
        for each in (source, sink):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
