"""Where everything lies in a site, and the list of its hashes."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from fairtrial.records.base import fingerprint
from fairtrial.store import blobs
from fairtrial.store.artifacts import Artifacts

SUMS = "SHA256SUMS"
CONTENTS, INDEX, SCHEMA = "data/contents.json", "data/runs.json", "data/runs.schema.json"
HOSTING = (".git", ".nojekyll", "CNAME", ".DS_Store")
"""What a static host or a desktop adds. No page reads these."""
SUM_LINE = re.compile(r"([0-9a-f]{64})  ([^\r\n]+)")


def record_path(trial_id: str) -> str:
    return f"data/trials/{slug(trial_id)}.json"


def trial_page(trial_id: str) -> str:
    return f"trials/{slug(trial_id)}.html"


def task_page(name: str) -> str:
    return f"tasks/{slug(name)}.html"


def artifact_path(digest: str) -> str:
    """As text whatever it holds, so that no host serves an agent's file as a page."""
    return f"data/artifacts/{slug(digest)[:2]}/{slug(digest)}.txt"


def slug(name: str) -> str:
    """Safe in a path and a URL, and different for different names, on a disk that ignores case too."""
    if re.fullmatch(r"trial-[0-9a-f]{16}|[0-9a-f]{64}", name):
        return name
    return f"{re.sub(r'[^a-z0-9]+', '-', name.lower()).strip('-')[:60]}-{fingerprint(name)[:10]}".lstrip("-")


def files_in(folder: Path) -> Iterator[str]:
    """With links, which are never followed."""
    for top, folders, names in os.walk(folder):
        links = [each for each in folders if Path(top, each).is_symlink()]
        folders[:] = [each for each in folders if each != ".git" or top != str(folder)]
        kept = (
            each for each in (*names, *links) if each not in HOSTING or (top != str(folder) and each != ".DS_Store")
        )
        yield from (Path(top, each).relative_to(folder).as_posix() for each in kept)


class Shipped(Artifacts):
    """A site's artifacts, read as the store's are."""

    def __init__(self, site: Path) -> None:
        super().__init__(blobs.FolderBackend(site))

    def _key(self, digest: str) -> str:
        return artifact_path(digest)


class SiteFolder:
    """A site as it is written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.sums: dict[str, str] = {}

    def _place(self, name: str) -> Path:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        return self.path / name

    def write(self, name: str, content: bytes) -> None:
        self._place(name).write_bytes(content)
        self.sums[name] = hashlib.sha256(content).hexdigest()

    def add(self, content: bytes) -> str:
        self.write(artifact_path(digest := hashlib.sha256(content).hexdigest()), content)
        return digest

    def copy(self, artifacts: Artifacts, digest: str) -> None:
        if (name := artifact_path(digest)) not in self.sums:
            shutil.copyfile(artifacts.path(digest), self._place(name))
            self.sums[name] = digest

    def seal(self) -> str:
        """In the form that `sha256sum -c` reads."""
        listing = "".join(f"{digest}  {name}\n" for name, digest in sorted(self.sums.items())).encode()
        self._place(SUMS).write_bytes(listing)
        return hashlib.sha256(listing).hexdigest()
