"""Finding out what an image holds (users, shell, folders, commands) by running a script inside it."""

import os
import posixpath
from contextlib import closing
from dataclasses import dataclass

from fairtrial.sandbox.accounts import Accounts
from fairtrial.sandbox.base import DEFAULT_PATH, Image, Runtime, SandboxSpec, require_success
from fairtrial.sandbox.disk_cache import cached_on_disk
from fairtrial.sandbox.values import Command

# Prints one NUL-terminated section for each fact. $1 is the working directory, and $2 is the PATH.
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
    """What setting up a trial needs to know about the contents of an image."""

    accounts: Accounts
    shell: str
    """The path of bash, which Harbor uses, or /bin/sh if the image has no bash."""
    workdir: str
    """The working directory, with its symlinks resolved."""
    has_workdir: bool
    folders: tuple[str, ...]
    """The folders directly in / and in /home."""
    empty_folders: tuple[str, ...]
    """The folders directly in / that hold no file at any depth."""
    search_path: tuple[str, ...]
    """The folders of PATH, made absolute."""
    commands: frozenset[str]
    """The names of the programs in those folders."""
    modules: frozenset[str]
    """The top-level Python modules that are installed for the interpreters in those folders."""
    present: frozenset[str]
    """Which of /tests, /tests/test.sh, /logs/verifier and /logs/artifacts exist."""


def inspect_image(runtime: Runtime, image: Image, workdir: str, search_path: str) -> ImageFacts:
    """Return the facts about an image, given its working directory and PATH. They are cached on disk."""

    def run_script() -> bytes:
        with closing(runtime.start(SandboxSpec(image))) as sandbox:
            argv = ("/bin/sh", "-c", _SCRIPT, "sh", workdir, search_path)
            result = sandbox.exec(Command(argv, env={"PATH": DEFAULT_PATH}, timeout_sec=300))
            return require_success(result, "reading the image").output

    output = cached_on_disk(runtime.cache, (_SCRIPT, image.id, workdir, search_path), run_script)
    parts = os.fsdecode(output).split("\0")
    passwd, group, shell, real_workdir, folders, empty, commands, modules, present, _ = parts
    return ImageFacts(
        accounts=Accounts(passwd, group),
        shell=shell.strip(),
        workdir=real_workdir.strip("\n") or workdir,
        has_workdir=bool(real_workdir),
        folders=tuple(folders.splitlines()),
        empty_folders=tuple(empty.splitlines()),
        search_path=tuple(posixpath.normpath(posixpath.join(workdir, folder)) for folder in search_path.split(":")),
        commands=frozenset(commands.splitlines()),
        modules=frozenset(name.partition(".")[0] for name in modules.splitlines()),
        present=frozenset(present.splitlines()),
    )
