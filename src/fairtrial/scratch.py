"""A temporary folder in the cache, and finding those that a killed process left."""

import secrets
from pathlib import Path

from fairtrial.locks import is_held, lock

IN_USE = "images.lock"
"""In the cache. Whatever has a folder there shares it, and `gc` needs it alone."""
FETCHED = "fetched"
"""The cache's folder for artifacts that are read from a bucket."""
LAYERS, TAGS = "layers", "tags"
"""The cache's folders for `local`'s layers, and for marks of what the engine built. Each one's time is its last use."""


class Scratch:
    """The lock beside the folder shows that its owner lives."""

    def __init__(self, parent: Path) -> None:
        self.token = secrets.token_hex(6)
        self.folder = parent / self.token
        self._in_use = lock(parent.parent / IN_USE, shared=True)
        self._lock = lock(self.folder.with_suffix(".lock"))
        self.folder.mkdir(mode=0o700)

    def abandoned(self) -> list[Path]:
        folders = (each for each in self.folder.parent.iterdir() if not each.suffix)
        return [folder for folder in folders if not is_held(folder.with_suffix(".lock"))]

    def release(self) -> None:
        self.folder.with_suffix(".lock").unlink(missing_ok=True)
        self._lock.close()
        self._in_use.close()
