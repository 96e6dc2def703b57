import os
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import docker
import pytest

from fairtrial.sandbox.local.daemon import kernel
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


@pytest.fixture
def engine(cluster, monkeypatch):
    """Both nodes get the tests' engine and their installed harnesses, and the driver is left with no engine."""
    address, kits = os.environ["DOCKER_HOST"], Path(os.environ["FAIRTRIAL_CACHE"], "kits").resolve()
    monkeypatch.setenv("DOCKER_HOST", "unix:///no-engine")
    links = {node.engine: address.removeprefix("unix://") for node in cluster.nodes}
    links |= {node.cache / "kits": kits for node in cluster.nodes}
    for link, target in links.items():
        link.symlink_to(target)
    with closing(docker.APIClient(address)) as api:
        yield api
    for link in links:
        link.unlink()
