"""The list of languages, and the questions that the rest of fairtrial asks about all of them at once."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar

from fairtrial.errors import InputError
from fairtrial.languages import go, java, javascript, others, php, python, rust, shell, typescript
from fairtrial.languages.base import Language, Regex, TestRunner
from fairtrial.plugins import load_plugin_instance, plugin_names

T = TypeVar("T")

ENTRY_POINT_GROUP = "fairtrial.languages"
_BUILT_IN = (
    python.PYTHON,
    javascript.JAVASCRIPT,
    typescript.TYPESCRIPT,
    typescript.TSX,
    php.PHP,
    shell.SHELL,
    go.GO,
    rust.RUST,
    java.JAVA,
    *others.LANGUAGES,
)
_PROSE_SUFFIXES = (".md", ".rst", ".txt", ".adoc", ".log", ".gitignore", ".gitattributes")


@cache
def all_languages() -> tuple[Language, ...]:
    """Return the built-in languages, and then those that other installed packages provide."""
    languages = list(_BUILT_IN)
    for name in plugin_names(ENTRY_POINT_GROUP):
        plugin = load_plugin_instance(ENTRY_POINT_GROUP, name, Language)
        problem = _plugin_problem(plugin)
        if any(language.name == plugin.name for language in languages):
            problem = f'there is already a language called "{plugin.name}"'
        if problem:
            raise InputError(f'the plugin "{name}" in {ENTRY_POINT_GROUP} cannot be used: {problem}')
        languages.append(plugin)
    return tuple(languages)


def _plugin_problem(part: Any) -> str | None:
    """Look through a language, or a part of one, for a regex that cannot be joined or a string in a tuple's place."""
    for field in fields(part):
        value = getattr(part, field.name)
        if field.type == "Regex":  # In base.py, annotations are kept as text.
            try:
                re.compile(f"x|{value}")
            except re.error as error:
                return f"{field.name} must be a regex that can be joined to others with |, but: {error.msg}"
        elif str(field.type).startswith("tuple[") and isinstance(value, str):
            return f"{field.name} must be a tuple, such as ({value!r},)"
        for inner in value if isinstance(value, tuple) else [value]:
            problem = _plugin_problem(inner) if is_dataclass(inner) else None
            if problem:
                return problem
    return None


@cache
def all_runners() -> tuple[TestRunner, ...]:
    """Return the test runners of every language."""
    return tuple(runner for language in all_languages() for runner in language.runners)


def collect(values_of: Callable[[Language], Iterable[T]]) -> tuple[T, ...]:
    """Join one list from every language, without repeats."""
    return tuple(dict.fromkeys(value for language in all_languages() for value in values_of(language)))


def merge(mapping_of: Callable[[Language], Mapping[str, T]]) -> dict[str, T]:
    """Join one mapping from every language. Where two have the same key, the first language keeps it."""
    merged: dict[str, T] = {}
    for language in all_languages():
        for key, value in mapping_of(language).items():
            merged.setdefault(key, value)
    return merged


def any_language(pattern_of: Callable[[Language], Regex]) -> str:
    """Join one regex from every language into a group that matches what any of them matches."""
    return _any_of(map(pattern_of, all_languages()))


def any_runner(pattern_of: Callable[[TestRunner], Regex]) -> str:
    """Join one regex from every test runner into a group that matches what any of them matches."""
    return _any_of(map(pattern_of, all_runners()))


def any_name(names_of: Callable[[Language], Iterable[str]]) -> str:
    """Join one list of names from every language into a regex group that matches any of them literally."""
    return _any_of(map(re.escape, collect(names_of)))


def _any_of(patterns: Iterable[Regex]) -> str:
    alternatives = "|".join(pattern for pattern in patterns if pattern)
    return f"(?:{alternatives})" if alternatives else "(?!)"


def list_titles(is_wanted: Callable[[Language], object]) -> str:
    """Name the languages that pass a test, for a message: "Python, shell or Go"."""
    *first, last = dict.fromkeys(language.title or language.name for language in all_languages() if is_wanted(language))
    return f"{', '.join(first)} or {last}" if first else last


@cache
def _parsed_by_suffix() -> dict[str, Language]:
    return merge(lambda language: dict.fromkeys(language.suffixes, language) if language.grammar else {})


@cache
def _unparsed_suffixes() -> frozenset[str]:
    return frozenset(collect(lambda language: () if language.grammar else language.suffixes))


@cache
def _declaration_suffixes() -> tuple[str, ...]:
    return collect(lambda language: language.declaration_suffixes)


def language_of(path: str, text: bytes = b"") -> Language | None:
    """Return a file's language, by its suffix or else its `#!` line. Only languages that have a grammar count."""
    by_suffix = _parsed_by_suffix().get(posixpath.splitext(path)[1])
    if by_suffix or not text.startswith(b"#!"):
        return by_suffix
    named_at: dict[Language, int] = {}
    for language in all_languages():
        if language.grammar and language.shebang:
            match = re.match(rf"(#![^\n]{{0,100}}?)(?:{language.shebang})".encode(), text)
            if match:
                named_at[language] = match.end(1)
    return min(named_at, key=named_at.__getitem__, default=None)


def is_code(path: str, text: bytes = b"") -> bool:
    """Return whether a file is source code, in any language, with or without a grammar."""
    if path.endswith(_declaration_suffixes()) or b"\0" in text:
        return False
    if language_of(path, text) or text.startswith(b"#!"):
        return True
    return posixpath.splitext(path)[1].lower() in _unparsed_suffixes()


def is_prose(path: str) -> bool:
    """Return whether a file is documentation, a log or a git setting, which cannot change what code does."""
    return path.lower().endswith(_PROSE_SUFFIXES)
