"""Users, as an image's /etc/passwd and /etc/group name them."""

from dataclasses import dataclass

from fairtrial.errors import TaskError
from fairtrial.sandbox.values import ROOT, User


@dataclass(frozen=True)
class Accounts:
    passwd: str
    group: str

    def user(self, spec: str) -> User:
        """`spec` is a name or a uid, with an optional `:group`, as in a Dockerfile. Empty means root."""
        name, _, group_name = (spec or "0").partition(":")
        groups = [row for row in _rows(self.group) if len(row) >= 4]
        row = next((row for row in _rows(self.passwd) if len(row) >= 6 and name in (row[0], row[2])), None)
        if row:
            name, uid, gid, home = row[0], int(row[2]), int(row[3] or 0), row[5] or "/"
        elif name in ("0", "root"):
            name, uid, gid, home = ROOT.name, ROOT.uid, ROOT.gid, ROOT.home
        elif name.isdigit():
            uid, gid, home = int(name), 0, "/"
        else:
            raise TaskError(f'the image has no user "{name}"; add it in the Dockerfile, or name another')
        if not group_name:
            return User(name, uid, gid, home, tuple(int(g[2]) for g in groups if name in g[3].split(",")))
        number = next((g[2] for g in groups if g[0] == group_name), group_name)
        if not number.isdigit():
            raise TaskError(f'the image has no group "{group_name}"')
        return User(name, uid, int(number), home)


def _rows(text: str) -> list[list[str]]:
    return [row for line in text.splitlines() if len(row := line.split(":")) > 2 and row[2].isdigit()]
