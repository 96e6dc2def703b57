"""Finding the runtimes, languages and agents that other installed packages provide through entry points."""

import hashlib
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import TypeVar

from fairtrial.errors import InputError

T = TypeVar("T")


@cache
def _entry_points(group: str) -> dict[str, metadata.EntryPoint]:
    return {entry_point.name: entry_point for entry_point in metadata.entry_points(group=group)}


def plugin_names(group: str) -> list[str]:
    """Return the names that packages have registered in an entry point group. No plugin is imported."""
    return sorted(_entry_points(group))


def _load(group: str, name: str) -> object:
    entry_point = _entry_points(group)[name]
    try:
        return entry_point.load()
    except Exception as error:
        raise InputError(
            f'the plugin "{name}" ({entry_point.value}, in {group}) cannot be loaded: {type(error).__name__}: {error}.'
            " Mend or uninstall the package that provides it"
        ) from error


@cache
def plugins_digest(group: str) -> str:
    """Return a hash that changes when a plugin in this group is installed, removed, upgraded or edited.

    It covers each plugin's name and version, and the source of the module that its entry point names.
    """
    digest = hashlib.sha256()
    for name, entry_point in sorted(_entry_points(group).items()):
        _load(group, name)
        version = entry_point.dist.version if entry_point.dist else ""
        digest.update(f"{name} {entry_point.value} {version}\n".encode())
        source = import_module(entry_point.module).__file__
        if source and Path(source).is_file():
            digest.update(Path(source).read_bytes())
    return digest.hexdigest()


def load_plugin_class(group: str, name: str, base: type[T]) -> type[T]:
    """Import a plugin that must be a subclass of `base`."""
    plugin = _load(group, name)
    if not (isinstance(plugin, type) and issubclass(plugin, base)):
        raise InputError(f'the plugin "{name}" in {group} must be a subclass of {base.__module__}.{base.__name__}')
    return plugin


def load_plugin_instance(group: str, name: str, kind: type[T]) -> T:
    """Import a plugin that must be an instance of `kind`."""
    plugin = _load(group, name)
    if not isinstance(plugin, kind):
        raise InputError(f'the plugin "{name}" in {group} must be an instance of {kind.__module__}.{kind.__name__}')
    return plugin
