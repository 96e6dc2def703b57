import subprocess
import tempfile
from contextlib import closing

import pytest

from fairtrial.sandbox.local.keeper import kernel
from tests.support.cluster import QUIET, Cluster


@pytest.fixture(scope="package")
def running_cluster(tmp_path_factory):
    """The second node's cache is a small disk, which a test can fill."""
    with (
        tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as sockets,
        closing(Cluster(tmp_path_factory.mktemp("cluster"), sockets)) as cluster,
    ):
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400m,mode=755", "tmpfs", cluster.other.cache], check=True)
        try:
            cluster.start()
            yield cluster
        finally:
            kernel.unmount(str(cluster.other.cache))


@pytest.fixture
def cluster(running_cluster, monkeypatch):
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
    return running_cluster
