"""A Docker engine for the tests, in a network namespace of its own with no route out."""

import shutil
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import docker

from tests.support.tasks import BASE_IMAGE

PACKAGES = "python3,python3-pytest,git,procps,busybox-static,bash-static,musl"
LEFT_OUT = ("/usr/share/doc/*", "/usr/share/man/*", "/usr/share/locale/*", "/usr/share/zoneinfo/*")
# The engine walks all of an image to say what a container changed.
UNUSED = "usr/share/perl* usr/lib/*/perl* usr/lib/*/gconv usr/share/bash-completion usr/share/lintian"


def base_archive(folder):
    """No registry is needed: the base image is Debian, made from its packages once."""
    archive = folder / f"bookworm-{PACKAGES}-lean.tar"
    if not archive.exists():
        folder.mkdir(parents=True, exist_ok=True)
        options = ["--quiet", "--variant=minbase", f"--include={PACKAGES}"]
        options += [f"--dpkgopt=path-exclude={each}" for each in LEFT_OUT]
        options.append(f"--customize-hook=cd $1 && rm -rf {UNUSED}")
        subprocess.run(["mmdebstrap", *options, "bookworm", folder / "draft.tar"], check=True)
        (folder / "draft.tar").rename(archive)
    return archive


@contextmanager
def running_engine(cache):
    """Yields its address and process id."""
    archive = base_archive(cache)
    folder = Path(tempfile.mkdtemp(prefix="engine-"))
    address = f"unix://{folder}/socket"
    (folder / "config.json").write_text("{}")
    options = ["--config-file", folder / "config.json", "--data-root", folder / "data", "--exec-root", folder / "run"]
    options += ["--pidfile", folder / "pid", "-H", address, "--iptables=false", "--ip6tables=false", "--ip-masq=false"]
    with (folder / "log").open("w") as log:
        daemon = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec dockerd "$@"', "sh", *options],
            stdout=log,
            stderr=log,
            # It starts itself anew for each file that it copies, and would spend half of that collecting garbage.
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
