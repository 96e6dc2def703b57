"""Puts untrusted text into Markdown so that it is shown as text, never as markup."""

import re

# Matches a character that Markdown or GitHub could read as markup: special punctuation, an underscore that is not
# inside a word, and the ":" of "://" or the "." of "www.", which would start a link.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#@$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def escaped(text: object) -> str:
    """Return the text on one line, with markup escaped and unprintable characters spelled out."""
    line = " ".join(str(text).split())
    visible = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
    return _MARKUP.sub(r"\\\g<0>", visible)


def fenced(text: str) -> str:
    """Return the text as a code block, with a fence longer than any run of backticks inside it."""
    longest_run = max(len(run) for run in re.findall("`*", text))
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}\n{text.rstrip()}\n{fence}"
