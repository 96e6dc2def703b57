"""Looking up users in an image's /etc/passwd and /etc/group."""

from dataclasses import dataclass, replace

from fairtrial.errors import TaskError
from fairtrial.sandbox.values import ROOT, User


@dataclass(frozen=True)
class Accounts:
    """The text of an image's /etc/passwd and /etc/group."""

    passwd: str
    group: str

    def user(self, spec: str) -> User:
        """Look up `user[:group]` as a Dockerfile's USER gives it, by name or number. An empty string means root."""
        name, _, group_name = (spec or "0").partition(":")
        user = self._find_user(name)
        groups = _rows(self.group, min_fields=4)
        if not group_name:
            return replace(user, groups=tuple(int(row[2]) for row in groups if user.name in row[3].split(",")))
        gid = next((row[2] for row in groups if row[0] == group_name), group_name)
        if not gid.isdigit():
            raise TaskError(f'the image has no group "{group_name}"')
        return replace(user, gid=int(gid))

    def _find_user(self, name: str) -> User:
        for row in _rows(self.passwd, min_fields=6):
            if name in (row[0], row[2]):
                return User(name=row[0], uid=int(row[2]), gid=int(row[3] or 0), home=row[5] or "/")
        if name in ("0", "root"):
            return ROOT
        if name.isdigit():
            return User(name, uid=int(name), gid=0)
        raise TaskError(f'the image has no user "{name}"; add it in the Dockerfile, or name another')


def _rows(text: str, min_fields: int) -> list[list[str]]:
    """Split the lines of a passwd or group file into fields, skipping those that are too short or have no id."""
    rows = [line.split(":") for line in text.splitlines()]
    return [row for row in rows if len(row) >= min_fields and row[2].isdigit()]
