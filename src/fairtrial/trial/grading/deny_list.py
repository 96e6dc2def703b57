"""The deny-list: which of an agent's writes never reach a fresh verifier."""

import posixpath
import re
from dataclasses import dataclass
from functools import cached_property

from fairtrial.sandbox.values import is_under

SYSTEM_FOLDERS = frozenset(
    f"/{name}" for name in "bin boot dev etc lib lib32 lib64 libx32 nix opt proc run sbin snap sys usr var".split()
)
VERIFIER_FOLDERS = ("/tests", "/logs/verifier")

SYSTEM = "system folder"
VERIFIER = "the verifier's own folder"
START_UP = "start-up file under HOME"
PACKAGES = "installed package under HOME"
HARNESS = "harness state"
CACHE = "cache"
BYTECODE = "bytecode"
SPECIAL = "pipe, socket or device"
SCRATCH = "too large a scratch file"
UNDECLARED = "not a declared artifact"
BY_PRODUCTS = frozenset({HARNESS, CACHE, BYTECODE})
"""Dropping these cannot be why a trial failed."""

_UNDER_HOME = {
    START_UP: r"\.(bash.*|profile|z(sh.*|profile|login|logout)|[\w.-]*rc(\.\w+)?|gitconfig|env|pam_environment|pip"
    r"|pydistutils\.cfg|python_?startup.*|R(profile|environ)|tool-versions|\w+-version"
    r"|config/(fish|git|go|pip|uv|composer|pypoetry|environment\.d))",
    PACKAGES: r"\.(local/(bin|lib|lib64|share/(uv|gem|pipx|pnpm|mise|virtualenvs))|cargo|rustup|nvm|pyenv|rbenv|rvm|gem"
    r"|bundle|m2|gradle|ivy2|sdkman|conda|composer|node_modules|node_libraries|npm-global|yarn|bun|deno|asdf|volta"
    r"|dotnet|nuget|julia|opam|cabal|ghcup|elan|virtualenvs)|(mini|ana)conda\d?|miniforge\d?|go/(bin|pkg)|perl5",
    HARNESS: r"\.(claude(\.json.*)?|codex|gemini|opencode|aider.*|\w*_history|lesshst|viminfo|wget-hsts"
    r"|(config|local/share)/(opencode|mini-swe-agent)|local/state)",
    CACHE: r"\.(cache|npm)",
}
_HOME_RULES = {reason: re.compile(f"(?:{pattern})(/|$)") for reason, pattern in _UNDER_HOME.items()}


def is_system(path: str) -> bool:
    return f"/{path.split('/')[1]}" in SYSTEM_FOLDERS


def can_be_own(folder: str) -> bool:
    """Whether a working directory or HOME is a place of its own, as /usr/src/app is and /usr is not."""
    return folder not in {"/", "/usr/local", "/var/lib", *SYSTEM_FOLDERS} - {"/opt"} and not re.fullmatch(
        r"/(usr/(local/)?(s?bin|lib)|dev/.*|proc/.*)", folder
    )


@dataclass(frozen=True)
class DenyList:
    workdir: str
    home: str
    search_path: tuple[str, ...]

    @cached_property
    def _own(self) -> list[str]:
        return [folder for folder in (self.workdir, self.home) if can_be_own(folder)]

    def drops(self, path: str) -> str | None:
        """Why a path does not cross, if it does not."""
        if any(is_under(path, folder) for folder in VERIFIER_FOLDERS):
            return VERIFIER
        if is_under(path, "/logs/agent") or is_under(path, "/solution") or path in ("/tmp/opencode", "/var/tmp"):
            return HARNESS
        if path.endswith(".pyc") and posixpath.dirname(path).endswith("/__pycache__"):
            return BYTECODE
        if is_system(path) and not any(is_under(path, folder) for folder in self._own):
            return SYSTEM
        match = re.match(r"/root|/home/[^/]+", path)
        home = self.home if can_be_own(self.home) and is_under(path, self.home) else match[0] if match else None
        if not home or not path.startswith(f"{home}/") or (self._in_workdir(path) and not is_under(home, self.workdir)):
            return None
        relative = path[len(home) + 1 :]
        if reason := next((reason for reason, rule in _HOME_RULES.items() if rule.match(relative)), None):
            return reason
        installed = (
            re.search(r"(^|/)(site-packages|node_modules)/", relative) or posixpath.dirname(path) in self.search_path
        )
        return PACKAGES if installed and not self._in_workdir(path) else None

    def _in_workdir(self, path: str) -> bool:
        return self.workdir != "/" and is_under(path, self.workdir)
