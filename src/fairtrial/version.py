"""Which fairtrial this is."""

import shutil
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

_PACKAGE = Path(__file__).parent


@cache
def version() -> str:
    return metadata.version("fairtrial")


@cache
def commit() -> str | None:
    """The commit that this copy was built from, or that its checkout is at."""
    if (_PACKAGE / "COMMIT").exists():
        return (_PACKAGE / "COMMIT").read_text().strip() or None
    checkout = _PACKAGE.parent.parent
    if _PACKAGE.parent.name == "src" and (checkout / ".git").exists():
        return git_output(checkout, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")
    return None


def git_output(folder: Path, *arguments: str) -> str | None:
    """What git prints in `folder`, or None where there is no git or no repository."""
    if not shutil.which("git"):
        return None
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, check=False)
    return done.stdout.strip() if done.returncode == 0 else None
