"""The variables in a compose file. None comes from the host, unless the user names it."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairtrial.errors import InputError
from fairtrial.tasks.text import read_text

OWN_IMAGE = "the-tasks-own-image"
_VARIABLE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)(?:(:?[-+?])((?:[^{}]|\{[^{}]*\})*))?\})")
_TEMPLATE = re.compile(r"\$\{(\w+)(:-[^${}]*)?\}")
_HARBORS = {
    **dict.fromkeys(("MAIN_IMAGE_NAME", "PREBUILT_IMAGE_NAME"), OWN_IMAGE),
    **{
        f"{side}_{name.upper()}_LOGS_PATH": f"/logs/{name}"
        for side in ("HOST", "ENV")
        for name in ("agent", "verifier")
    },
    **{f"{side}_ARTIFACTS_PATH": "/logs/artifacts" for side in ("HOST", "ENV")},
    "CONTEXT_DIR": ".",
    "CPUS": "1",
    "MEMORY": "1G",
    "TEST_DIR": "/tests",
}


def environment_of(value: Any) -> dict[str, str]:
    """From a table, or a list of `NAME=value`. A bare name asks for the host's variable."""
    pairs = [[*each.split("=", 1), None][:2] for each in value] if isinstance(value, list) else dict(value).items()
    return {
        str(name): f"${{{name}:-}}" if each is None else str(each).lower() if isinstance(each, bool) else str(each)
        for name, each in pairs
    }


@dataclass(frozen=True)
class Interpolator:
    variables: Mapping[str, str]
    """The task's own, from task.toml and `.env`."""

    def document(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: self._environment(each) if key == "environment" and each else self.document(each)
                for key, each in value.items()
                if not str(key).startswith("x-")
            }
        if isinstance(value, list):
            return [self.document(each) for each in value]
        return _VARIABLE.sub(self._value, value) if isinstance(value, str) else value

    def _environment(self, value: Any) -> dict[str, str]:
        """A whole value that asks for a host variable is left for `--pass-env` to fill."""
        found = {}
        for name, text in environment_of(value).items():
            template = _TEMPLATE.fullmatch(text)
            is_open = template and template[1] not in _HARBORS
            found[name] = self.variables.get(template[1], text) if template and is_open else self.document(text)
        return found

    def _value(self, match: re.Match[str]) -> str:
        name, operator = match[2] or match[3], match[4] or ""
        value = "$" if match[1] else {**_HARBORS, **self.variables}.get(name)
        value = None if value and _TEMPLATE.fullmatch(value) else value
        is_set = bool(value) if operator.startswith(":") else value is not None
        if operator.endswith("+" if is_set else "-"):
            return str(self.document(match[5]))
        if value is None and not operator.endswith("+"):
            raise InputError(f"${name} has no value; a host variable can only be the whole of an `environment` entry")
        return value or ""


def read_env_file(path: Path) -> dict[str, str]:
    """A value may use those above it. The library's own expansion would read the host's."""
    from dotenv import dotenv_values

    values: dict[str, str] = {}
    for name, text in dotenv_values(stream=io.StringIO(read_text(path)), interpolate=False).items():
        values[name] = _VARIABLE.sub(lambda match: values.get(match[2] or match[3], match[0]), text or "")
    return values
