"""Telling a full disk from an agent that fills one. The keeper uses this too."""

import os

from fairtrial.errors import DiskFullError

_RESERVE_BYTES = 128 << 20


class DiskSpace:
    """The free space on a folder's disk, from the time that a sandbox starts."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._was_full = False
        self._at_first = self._free_bytes()

    def _free_bytes(self) -> int:
        disk = os.statvfs(self._folder)
        return disk.f_bavail * disk.f_frsize

    @property
    def is_full(self) -> bool:
        return self._free_bytes() < _RESERVE_BYTES

    def is_filled_by(self, used_bytes: int) -> bool:
        """Whether the disk is full, and a sandbox that has written this much took most of a fair amount of room."""
        is_full = self.is_full
        is_to_blame = is_full and used_bytes > max(1 << 30, self._at_first // 2)
        self._was_full |= is_full and not is_to_blame
        return is_to_blame

    def check(self) -> None:
        """Raises if it has been seen full, through no sandbox's doing."""
        if self._was_full or self._at_first < _RESERVE_BYTES:
            raise DiskFullError(f"the disk that holds {self._folder} is full; free some space")
