"""A Docker engine for the tests, in a network namespace of its own with no route out."""

import shutil
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import docker

from tests.support.tasks import BASE_IMAGE


@contextmanager
def running_engine(archive, parent):
    """Start an engine under `parent`, with `archive` as its base image. Yields its address and process id."""
    folder = Path(tempfile.mkdtemp(prefix="engine-", dir=parent))
    address = f"unix://{folder}/socket"
    (folder / "config.json").write_text("{}")
    options = ["--config-file", folder / "config.json", "--data-root", folder / "data", "--exec-root", folder / "run"]
    options += ["--pidfile", folder / "pid", "-H", address, "--iptables=false", "--ip6tables=false", "--ip-masq=false"]
    with (folder / "log").open("w") as log:
        daemon = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec dockerd "$@"', "sh", *options],
            stdout=log,
            stderr=log,
            # dockerd starts a copy of itself for each file copy, which would spend half its time collecting garbage.
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "GOGC": "800"},
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 60
        while "API listen on" not in (folder / "log").read_text():
            assert daemon.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.1)
        with closing(docker.APIClient(address)) as api:
            api.import_image_from_file(str(archive), *BASE_IMAGE.split(":"))
        yield address, daemon.pid
    finally:
        daemon.terminate()
        daemon.wait()
        shutil.rmtree(folder, ignore_errors=True)
