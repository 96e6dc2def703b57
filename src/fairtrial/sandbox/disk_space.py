"""Detecting that a host disk is full, and whether a sandbox is to blame. The sandbox daemon imports this too."""

import os

from fairtrial.errors import DiskFullError

_RESERVE_BYTES = 128 << 20


class DiskSpace:
    """Watches the free space on the disk that holds a folder, starting from when this object is created."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._was_full = False
        self._free_at_start = self._free_bytes()

    def _free_bytes(self) -> int:
        disk = os.statvfs(self._folder)
        return disk.f_bavail * disk.f_frsize

    @property
    def is_full(self) -> bool:
        return self._free_bytes() < _RESERVE_BYTES

    def is_filled_by(self, used_bytes: int) -> bool:
        """Return whether the disk is full and a sandbox that has written `used_bytes` is to blame.

        It is to blame if it wrote over 1 GiB, and over half of what was free at the start. A disk that is full
        otherwise is remembered, for `check` to report.
        """
        is_full = self.is_full
        is_to_blame = is_full and used_bytes > max(1 << 30, self._free_at_start // 2)
        self._was_full |= is_full and not is_to_blame
        return is_to_blame

    def check(self) -> None:
        """Raise DiskFullError if the disk was full at the start, or was later found full with no sandbox to blame."""
        if self._was_full or self._free_at_start < _RESERVE_BYTES:
            raise DiskFullError(f"the disk that holds {self._folder} is full; free some space")
