"""Builds the tests' base image from Debian's packages, once, so that no image registry is needed.

This module uses only the standard library, so that CI can run it as a script while pip is still installing.
"""

import os
import subprocess
import zlib
from pathlib import Path

KEPT = Path.home() / ".cache/fairtrial-tests"
PACKAGES = "python3,python3-pytest,git,procps,busybox-static,bash-static,musl"
LEFT_OUT = ("/usr/share/doc/*", "/usr/share/man/*", "/usr/share/locale/*", "/usr/share/zoneinfo/*")
# These are deleted for speed: the engine walks the whole image to list what a container changed.
UNUSED = "usr/share/perl* usr/lib/*/perl* usr/lib/*/gconv usr/share/bash-completion usr/share/lintian"
UNUSED += " var/lib/dpkg/info var/lib/systemd usr/lib/systemd usr/lib/python3/dist-packages/pkg_resources"


def base_archive():
    """Return the path of the image's tar archive, building it first if it is not there."""
    archive = KEPT / f"bookworm-{PACKAGES}-{zlib.crc32(UNUSED.encode()):x}.tar"
    if not archive.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        options = ["--quiet", "--variant=minbase", f"--include={PACKAGES}"]
        options += [f"--dpkgopt=path-exclude={pattern}" for pattern in LEFT_OUT]
        options.append(f"--customize-hook=cd $1 && rm -rf {UNUSED}")
        variables = {**os.environ, "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}  # It starts `python3` for each package.
        subprocess.run(["mmdebstrap", *options, "bookworm", KEPT / "draft.tar"], check=True, env=variables)
        (KEPT / "draft.tar").rename(archive)
    return archive


if __name__ == "__main__":
    base_archive()
