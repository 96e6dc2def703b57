"""Other people's text in Markdown, where it must stay text."""

import re

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#@$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def escaped(text: object) -> str:
    """On one line."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in " ".join(str(text).split()))
    return _MARKUP.sub(r"\\\g<0>", shown)


def fenced(text: str) -> str:
    fence = "`" * max(3, *(len(each) + 1 for each in re.findall("`*", text)))
    return f"{fence}\n{text.rstrip()}\n{fence}"
