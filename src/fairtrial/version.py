"""The version and the git commit of this copy of fairtrial."""

import shutil
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

_PACKAGE = Path(__file__).parent


@cache
def version() -> str:
    """Return the installed package's version number."""
    return metadata.version("fairtrial")


@cache
def commit() -> str | None:
    """Return the commit that this copy was built from or is checked out at, or None if that is not known."""
    if (_PACKAGE / "COMMIT").exists():
        return (_PACKAGE / "COMMIT").read_text().strip() or None
    checkout = _PACKAGE.parent.parent
    if _PACKAGE.parent.name == "src" and (checkout / ".git").exists():
        return git_output(checkout, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")
    return None


def git_output(folder: Path, *arguments: str) -> str | None:
    """Run git in `folder` and return what it prints, or None if git is missing or fails, as outside a repository."""
    if not shutil.which("git"):
        return None
    result = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, check=False)
    return result.stdout.strip() if result.returncode == 0 else None
