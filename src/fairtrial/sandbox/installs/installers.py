"""conda-forge, npm and PyPI. Each checks its downloads against its index, and no package's own code is run."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from fairtrial.errors import InputError, InstallError

_SETTINGS = ("UV_", "NPM_CONFIG_", "SSL_CERT_", "NODE_EXTRA_CA_CERTS", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "XDG_")
_NO_SUCH_VERSION = ("ETARGET", "E404", "there is no version of")


def from_conda(specs: Sequence[str], folder: Path, prefix: str, before: str, downloads: Path) -> None:
    import rattler

    channel = os.environ.get("FAIRTRIAL_CONDA_CHANNEL") or "conda-forge"

    async def solve_and_install() -> None:
        records = await rattler.solve(
            [channel],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
            exclude_newer=datetime.fromisoformat(before),
        )
        await rattler.install(
            records, folder, cache_dir=downloads / "packages", show_progress=False, alternative_target_prefix=prefix
        )

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # Its exceptions have no base of their own.
        raise InstallError(
            f"{', '.join(specs)} cannot be installed from conda-forge ({str(error).strip()[:400]});"
            " check the network, or name a mirror in FAIRTRIAL_CONDA_CHANNEL"
        ) from error
    for unwanted in ("conda-meta", "include"):  # The first names the mirror, and paths of this machine.
        shutil.rmtree(folder / unwanted, ignore_errors=True)


def from_npm(packages: Sequence[str], folder: Path, node: Path) -> None:
    npm = (node / "bin/node", node / "lib/node_modules/npm/bin/npm-cli.js")
    options = "--ignore-scripts --omit=optional --no-save --no-audit --no-fund --no-update-notifier".split()
    _run([*npm, "install", *options, "--cache", folder.parent / "npm", "--prefix", folder, *packages], packages, folder)
    (folder / "node_modules/.package-lock.json").unlink(missing_ok=True)


def from_pypi(packages: Sequence[str], folder: Path, uv: Path, before: str | None) -> None:
    """With bytecode, which Python could not write to a read-only mount."""
    options = [
        "--quiet",
        "--no-cache",
        "--only-binary",
        ":all:",
        "--compile-bytecode",
        "--python",
        folder / "bin/python",
    ]
    pin = ["--exclude-newer", before] if before else []
    _run([uv / "bin/uv", "pip", "install", *options, *pin, *packages], packages, folder)


def _run(command: Sequence[object], packages: Sequence[str], folder: Path) -> None:
    """The installer sees its own settings, such as a mirror, and no key."""
    env = {name: value for name, value in os.environ.items() if name.upper().startswith(_SETTINGS) or name == "HOME"}
    done = subprocess.run(
        [str(each) for each in command],
        env={**env, "PATH": os.defpath},
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        said = " ".join(done.stderr.split())
        if any(sign in said for sign in _NO_SUCH_VERSION):
            raise InputError(f"{', '.join(packages)} is not in the registry; check the version")
        raise InstallError(f"{', '.join(packages)} cannot be installed: {said[:600]}")
