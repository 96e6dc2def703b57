"""Environment templates. A host variable reaches a task only when the user names it."""

import os
import re
from collections.abc import Iterable, Mapping

from fairtrial.errors import InputError

_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")


def named_variables(names: Iterable[str]) -> dict[str, str]:
    for name in names:
        if "=" in name:
            raise InputError("--pass-env takes a variable's name alone; export its value, so that it is never stored")
        if name not in os.environ:
            raise InputError(f"--pass-env {name}: that variable is not set")
    return {name: os.environ[name] for name in names}


def resolve(table: Mapping[str, str], passed: Mapping[str, str]) -> dict[str, str]:
    """As on Harbor, only a whole value is a template, and a variable that is set but empty stays empty."""
    resolved = {}
    for key, value in table.items():
        if template := _TEMPLATE.fullmatch(value):
            name, default = template.groups()
            if name not in passed and default is None:
                raise InputError(f"it asks for the host variable {name}; if you trust it, add --pass-env {name}")
            value = passed.get(name, default)
        resolved[key] = value
    return resolved
