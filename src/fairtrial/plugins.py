"""Finding the runtimes, languages and agents that other installed packages provide through entry points."""

from functools import cache
from importlib import metadata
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
