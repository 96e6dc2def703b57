"""No registry is needed: the base image is Debian, made from its packages once.

It takes only the standard library, so that CI can run it as a script while pip works.
"""

import os
import subprocess
import zlib
from pathlib import Path

KEPT = Path.home() / ".cache/fairtrial-tests"
PACKAGES = "python3,python3-pytest,git,procps,busybox-static,bash-static,musl"
LEFT_OUT = ("/usr/share/doc/*", "/usr/share/man/*", "/usr/share/locale/*", "/usr/share/zoneinfo/*")
# The engine walks all of an image to say what a container changed.
UNUSED = "usr/share/perl* usr/lib/*/perl* usr/lib/*/gconv usr/share/bash-completion usr/share/lintian"
UNUSED += " var/lib/dpkg/info var/lib/systemd usr/lib/systemd usr/lib/python3/dist-packages/pkg_resources"


def base_archive():
    archive = KEPT / f"bookworm-{PACKAGES}-{zlib.crc32(UNUSED.encode()):x}.tar"
    if not archive.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        options = ["--quiet", "--variant=minbase", f"--include={PACKAGES}"]
        options += [f"--dpkgopt=path-exclude={each}" for each in LEFT_OUT]
        options.append(f"--customize-hook=cd $1 && rm -rf {UNUSED}")
        variables = {**os.environ, "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}  # It starts `python3` for each package.
        subprocess.run(["mmdebstrap", *options, "bookworm", KEPT / "draft.tar"], check=True, env=variables)
        (KEPT / "draft.tar").rename(archive)
    return archive


if __name__ == "__main__":
    base_archive()
