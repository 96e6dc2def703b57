"""What an image holds, found once by looking from inside it."""

import os
import posixpath
from contextlib import closing
from dataclasses import dataclass

from fairtrial.sandbox.accounts import Accounts
from fairtrial.sandbox.base import DEFAULT_PATH, Image, Runtime, SandboxSpec, require_success
from fairtrial.sandbox.disk_cache import cached_on_disk
from fairtrial.sandbox.values import Command

_SCRIPT = r"""
end() { printf '\0'; }
cat /etc/passwd 2>/dev/null; end
cat /etc/group 2>/dev/null; end
for shell in /bin/bash /usr/bin/bash /usr/local/bin/bash /bin/sh; do [ -x $shell ] && break; done; echo $shell; end
(cd "$1" 2>/dev/null && pwd -P); end
for path in /* /home/*; do [ -d "$path" ] && [ ! -L "$path" ] && echo "$path"; done; end
for path in /*; do
  case $path in /proc|/sys|/dev) continue;; esac
  [ -d "$path" ] && [ ! -L "$path" ] && [ -z "$(find "$path" ! -type d | head -n 1)" ] && echo "$path"
done 2>/dev/null; end
(IFS=:; for folder in $2; do ls "$folder/"; done) 2>/dev/null; end
(IFS=:; for folder in $2; do ls "$folder"/../lib*/python3*/*-packages/; done) 2>/dev/null; end
for path in /tests /tests/test.sh /logs/verifier /logs/artifacts; do [ -e $path ] && echo $path; done; end
"""


@dataclass(frozen=True)
class ImageFacts:
    accounts: Accounts
    shell: str
    """bash where the image has it, as Harbor uses."""
    workdir: str
    """With its links resolved."""
    has_workdir: bool
    folders: tuple[str, ...]
    """Those at the top level and in /home."""
    empty_folders: tuple[str, ...]
    search_path: tuple[str, ...]
    commands: frozenset[str]
    modules: frozenset[str]
    """The Python modules that are installed beside them."""
    present: frozenset[str]
    """Which of the paths that a verifier uses are there."""


def inspect_image(runtime: Runtime, image: Image, workdir: str, search_path: str) -> ImageFacts:
    def look() -> bytes:
        with closing(runtime.start(SandboxSpec(image))) as sandbox:
            argv = ("/bin/sh", "-c", _SCRIPT, "sh", workdir, search_path)
            return require_success(
                sandbox.exec(Command(argv, env={"PATH": DEFAULT_PATH}, timeout_sec=300)), "reading the image"
            ).output

    parts = os.fsdecode(cached_on_disk(runtime.cache, (_SCRIPT, image.id, workdir, search_path), look)).split("\0")
    passwd, group, shell, real_workdir, folders, empty, commands, modules, present, _ = parts
    return ImageFacts(
        accounts=Accounts(passwd, group),
        shell=shell.strip(),
        workdir=real_workdir.strip("\n") or workdir,
        has_workdir=bool(real_workdir),
        folders=tuple(folders.splitlines()),
        empty_folders=tuple(empty.splitlines()),
        search_path=tuple(posixpath.normpath(posixpath.join(workdir, each)) for each in search_path.split(":")),
        commands=frozenset(commands.splitlines()),
        modules=frozenset(name.partition(".")[0] for name in modules.splitlines()),
        present=frozenset(present.splitlines()),
    )
