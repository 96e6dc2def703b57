"""Where a store is: a folder, and perhaps a database and a bucket elsewhere."""

import os
from dataclasses import dataclass, field
from pathlib import Path

DATABASE_VARIABLE, ARTIFACTS_VARIABLE = "FAIRTRIAL_DATABASE_URL", "FAIRTRIAL_ARTIFACTS_URL"
_SECRET_VARIABLES = ("PGPASSWORD", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_OTHER_VARIABLES = ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")


@dataclass(frozen=True)
class StoreLocation:
    """It can be given wherever a `home` is taken, and no variable then changes it."""

    home: Path
    database_url: str | None = field(default=None, repr=False)
    artifacts_url: str | None = None

    def __fspath__(self) -> str:
        return str(self.home)

    @classmethod
    def of(cls, home: str | os.PathLike[str] | None) -> "StoreLocation":
        if isinstance(home, StoreLocation):
            return home
        urls = (os.environ.get(name, "").strip() or None for name in (DATABASE_VARIABLE, ARTIFACTS_VARIABLE))
        return cls(Path(home or os.environ.get("FAIRTRIAL_HOME") or "~/.fairtrial").expanduser().resolve(), *urls)

    @property
    def cache(self) -> Path:
        return Path(os.environ.get("FAIRTRIAL_CACHE") or self.home / "cache").expanduser().resolve()

    @property
    def is_served(self) -> bool:
        """Whether another machine can reach all of it."""
        return bool(self.database_url and self.artifacts_url)

    def variables(self) -> dict[str, str]:
        """What the clients of its servers read from the environment."""
        prefixes = ("PG",) * bool(self.database_url) + ("AWS_",) * bool(self.artifacts_url)
        names = (each for each in (*_SECRET_VARIABLES, *_OTHER_VARIABLES) if each.startswith(prefixes))
        return {name: value for name in names if (value := os.environ.get(name))}

    def credentials(self) -> set[str]:
        secrets = {value for name, value in self.variables().items() if name in _SECRET_VARIABLES}
        return secrets | ({self.database_url} if self.database_url else set())
