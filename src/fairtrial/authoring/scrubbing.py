"""Replaces an owner's name throughout a codebase, and scans a codebase for secrets."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from fairtrial.authoring.codebase import File, Tree
from fairtrial.errors import InputError

# One word of a name, in any style: `AcmeCorp`, `acme-corp` and `ACME_CORP` each have two.
_WORDS = re.compile(r"[A-Z]?[a-z\d]+|[A-Z\d]+(?![a-z])|[^\W_]+")
# What may stand between the words of a name: nothing, one of `-_.+@`, white space, or a URL-encoded space.
_WORD_SEPARATOR = r"([-_.+@]?|\s+|%20)"
_SECRETS = {
    # A PEM header, any header fields, and the start of the key itself, so that a header alone does not match.
    "a private key": rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(\\n|\s)*([\w-]+: .*\s+)*[A-Za-z0-9+/]{20}",
    "an AWS key": rb"\b(AKIA|ASIA)[0-9A-Z]{16}\b",
    "a GitHub or GitLab token": rb"\b(gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,})",
    "a provider's key": rb"\b(sk-(ant-|proj-|or-|svcacct-|admin-)[\w-]{20,}|sk-[A-Za-z0-9]{32,}|AIza[\w-]{35}"
    rb"|[sr]k_live_\w{16,}|hf_[A-Za-z]{34})",
    "a Slack token": rb"\bxox[abprs]-[\w-]{20,}|hooks\.slack\.com/services/T\w+/B\w+/\w+",
    "a registry's token": rb"\b(npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{40,})|_authToken=[\w-]{20,}",
    # `://user:PASSWORD@host`, with 8 or more characters that include a letter and a digit. Placeholders such as
    # `$VAR` do not match, and neither do local or example hosts.
    "a password in a URL": (
        rb"://[\w.-]*:(?=[^@\s/]*\d)(?=[^@\s/]*[A-Za-z])([^@\s/$<{%]|%[0-9A-F]{2}){8,}@(?!localhost|127\.|[\w.]*example\.)"
    ),
    # A name such as `secret`, `password`, `api_key` or `token` that is given a value of 20 or more key-like
    # characters, with a letter and a digit. A value that looks like an identifier does not match.
    "a password or key": (
        rb"(?i:secret|passw(or)?d|api_?key|token)\w*[\"']?\s*(=>|[:=,])\s*[\"']?(?=[\w+/-]*\d)(?=[\w+/-]*[A-Za-z])"
        rb"(?![A-Za-z_]+\d{0,3}[A-Za-z_]*\b)[\w+/-]{20,}=*([\"']|\s*$|\s+#)"
    ),
    # An upper-case setting such as `DB_PASSWORD=` with a value of 12 or more characters, with a letter and a digit.
    # A placeholder, a function call or a subscript does not match.
    "a password in a setting": (
        rb"\b[A-Z_]*(SECRET|PASSWORD|PASSWD|SECRET_KEY|APP_KEY)(=|[\"']?[ \t]*(=>|[:=,])[ \t]*[\"'])"
        rb"(?![$<{%])(?=[^\s\"']*\d)(?=[^\s\"']*[A-Za-z])(?![\w.]+[(\[])[^\s\"']{12,}"
    ),
}
_PATTERNS = {kind: re.compile(pattern, re.MULTILINE) for kind, pattern in _SECRETS.items()}


class Anonymiser:
    """Replaces names according to `OLD=NEW` pairs, in every style of spelling.

    `Acme Corp` also matches `acme-corp`, `ACME_CORP` and `AcmeCorp`, and each is replaced by the new name in the same
    style.
    """

    def __init__(self, pairs: Sequence[str]) -> None:
        self._rules: list[tuple[re.Pattern[str], list[str]]] = []
        longest_first = sorted(pairs, key=lambda pair: -len(pair.partition("=")[0]))
        for pair in longest_first:
            old, _, new = pair.partition("=")
            old_words = _WORDS.findall(old)
            new_words = _WORDS.findall(new)
            if len("".join(old_words)) < 2 or not new_words:
                raise InputError(f'--anonymise takes OLD=NEW, each a name; not "{pair}"')
            pattern = re.compile("(?i)" + _WORD_SEPARATOR.join(map(re.escape, old_words)))
            self._rules.append((pattern, new_words))
        new_names = ["".join(new_words) for _, new_words in self._rules]
        for pattern, _ in self._rules:
            for new_name in new_names:
                if pattern.search(new_name):
                    raise InputError(f"--anonymise: the new name {new_name} still holds an old one")

    def text(self, text: str) -> str:
        """Return the text with every old name replaced."""
        for pattern, new_words in self._rules:
            text = pattern.sub(partial(_spell_like, words=new_words), text)
        return text

    def tree(self, tree: Tree, warn: Callable[[str], None]) -> Tree:
        """Return the files with every old name replaced, in both paths and contents.

        A file that holds an old name and is not UTF-8 text cannot be edited safely, so it is left out with a warning.
        """
        if not self._rules:
            return tree
        scrubbed: Tree = {}
        for name, file in tree.items():
            content = file.content
            if b"\0" not in content:
                content = os.fsencode(self.text(os.fsdecode(content)))
            if self._holds_old_name(content):
                warn(f"{name} is not UTF-8 text, and holds the old name, so it is left out")
                continue
            path = self.text(name)
            if path in scrubbed:
                raise InputError(f"--anonymise would give two files the name {path}")
            scrubbed[path] = File(content, file.is_executable)
        return scrubbed

    def _holds_old_name(self, content: bytes) -> bool:
        content = content.replace(b"\0", b"")  # So that UTF-16 is read too.
        return any(self.text(text) != text for text in (os.fsdecode(content), content.decode("latin-1")))


def _spell_like(match: re.Match[str], words: Sequence[str]) -> str:
    """Join the words of the new name with the letter case and the first separator of the old name that matched."""
    old = match[0]
    separator = next((group for group in match.groups() if group), "")
    if old.isupper():
        return separator.join(word.upper() for word in words)
    if old.islower():
        return separator.join(word.lower() for word in words)
    capitalised = separator.join(word[0].upper() + word[1:] for word in words)
    if old[0].isupper():
        return capitalised
    return capitalised[0].lower() + capitalised[1:]


def secrets_in(tree: Tree) -> Iterator[str]:
    """Yield a message for each kind of secret that a file seems to hold. It gives the line, and never the secret."""
    for name, file in tree.items():
        content = file.content.replace(b"\0", b"")  # So that UTF-16 is read too.
        for kind, pattern in _PATTERNS.items():
            match = pattern.search(content)
            if match:
                line = content.count(b"\n", 0, match.start()) + 1
                yield f"{name}:{line} looks like {kind}"
