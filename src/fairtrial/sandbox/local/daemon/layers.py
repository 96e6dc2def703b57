"""Creating, packing and removing layers. Their files may belong to any id, so this has to run in the daemon."""

import os
import shutil
import stat
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import suppress

from fairtrial.sandbox.local.daemon import kernel
from fairtrial.sandbox.local.daemon.tree import OPAQUE, rooted


def publish(folder: str, layer: str) -> None:
    """Flush a finished folder to disk and rename it to `layer`. If another process already made `layer`, keep that."""
    kernel.sync_filesystem(folder)
    try:
        os.rename(folder, layer)
    except OSError:
        if not os.path.isdir(layer):
            raise


def remove_tree(folder: str) -> None:
    """Remove a folder and all that it holds, even if it is nested too deeply for Python to recurse into."""
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if os.path.exists(folder):
        subprocess.run(["rm", "-rf", "--one-file-system", "--", folder], check=False, stderr=subprocess.DEVNULL)


def unpack_layer(archive_path: str, folder: str, layer: str, id_count: int) -> None:
    """Unpack one layer of an OCI image in `folder`, and rename the folder to `layer`.

    Files whose owner is not among the daemon's `id_count` user ids are given to root.
    """
    os.makedirs(f"{folder}/0")
    with tarfile.open(archive_path, errorlevel=2) as archive, rooted(f"{folder}/0"):
        archive.extraction_filter = lambda member, _: member  # The chroot confines it, and links may be absolute.
        archive.extractall("/", _members_to_extract(archive, id_count), numeric_owner=True)
    publish(folder, layer)


def pack_layer(layer: str, host_folders: tuple[str, ...], archive_path: str) -> None:
    """Write a layer's regular files to a tar archive, under the paths that a sandbox sees."""
    with tarfile.open(archive_path, "w", format=tarfile.GNU_FORMAT) as archive:
        for index, mount_point in enumerate(("", *host_folders)):
            top = f"{layer}/{index}"
            for folder, _, names in os.walk(top):
                for name in names:
                    path = f"{folder}/{name}"
                    status = os.lstat(path)
                    if stat.S_ISREG(status.st_mode):
                        member = tarfile.TarInfo(f"{mount_point}{path.removeprefix(top)}".lstrip("/"))
                        member.size = status.st_size
                        with open(path, "rb") as content:
                            archive.addfile(member, content)


def _members_to_extract(archive: tarfile.TarFile, id_count: int) -> Iterator[tarfile.TarInfo]:
    """Yield the members to extract, skipping devices. OCI's deletion markers (`.wh.`) are turned into overlayfs's."""
    for member in archive:
        parent, name = os.path.split(f"/{member.name}")
        if name.startswith(".wh."):
            os.makedirs(parent, exist_ok=True)
            if name == ".wh..wh..opq":
                os.setxattr(parent, OPAQUE, b"y")
            else:
                os.mknod(f"{parent}/{name.removeprefix('.wh.')}", stat.S_IFCHR)
        elif not (member.ischr() or member.isblk()):
            if max(member.uid, member.gid) >= id_count:
                member.uid = member.gid = 0
            yield member
