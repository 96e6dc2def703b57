"""Taking an owner's name out of a codebase, and finding the secrets in it."""

import os
import re
from collections.abc import Callable, Iterator, Sequence

from fairtrial.authoring.codebase import File, Tree
from fairtrial.errors import InputError

_WORDS = re.compile(r"[A-Z]?[a-z\d]+|[A-Z\d]+(?![a-z])|[^\W_]+")
_SECRETS = {
    "a private key": rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(\\n|\s)*([\w-]+: .*\s+)*[A-Za-z0-9+/]{20}",
    "an AWS key": rb"\b(AKIA|ASIA)[0-9A-Z]{16}\b",
    "a GitHub or GitLab token": rb"\b(gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,})",
    "a provider's key": rb"\b(sk-(ant-|proj-|or-|svcacct-|admin-)[\w-]{20,}|sk-[A-Za-z0-9]{32,}|AIza[\w-]{35}"
    rb"|[sr]k_live_\w{16,}|hf_[A-Za-z]{34})",
    "a Slack token": rb"\bxox[abprs]-[\w-]{20,}|hooks\.slack\.com/services/T\w+/B\w+/\w+",
    "a registry's token": rb"\b(npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{40,})|_authToken=[\w-]{20,}",
    "a password in a URL": (
        rb"://[\w.-]*:(?=[^@\s/]*\d)(?=[^@\s/]*[A-Za-z])([^@\s/$<{%]|%[0-9A-F]{2}){8,}@(?!localhost|127\.|[\w.]*example\.)"
    ),
    "a password or key": (
        rb"(?i:secret|passw(or)?d|api_?key|token)\w*[\"']?\s*(=>|[:=,])\s*[\"']?(?=[\w+/-]*\d)(?=[\w+/-]*[A-Za-z])"
        rb"(?![A-Za-z_]+\d{0,3}[A-Za-z_]*\b)[\w+/-]{20,}=*([\"']|\s*$|\s+#)"
    ),
    "a password in a setting": (
        rb"\b[A-Z_]*(SECRET|PASSWORD|PASSWD|SECRET_KEY|APP_KEY)(=|[\"']?[ \t]*(=>|[:=,])[ \t]*[\"'])"
        rb"(?![$<{%])(?=[^\s\"']*\d)(?=[^\s\"']*[A-Za-z])(?![\w.]+[(\[])[^\s\"']{12,}"
    ),
}
_PATTERNS = {what: re.compile(pattern, re.MULTILINE) for what, pattern in _SECRETS.items()}


class Anonymiser:
    """`Acme Corp` is also `acme-corp`, `ACME_CORP` and `AcmeCorp`. Each becomes the new name, spelled likewise."""

    def __init__(self, pairs: Sequence[str]) -> None:
        self._rules = []
        for pair in sorted(pairs, key=lambda each: -len(each.partition("=")[0])):
            old, new = (_WORDS.findall(each) for each in pair.partition("=")[::2])
            if len("".join(old)) < 2 or not new:
                raise InputError(f'--anonymise takes OLD=NEW, each a name; not "{pair}"')
            self._rules.append((re.compile("(?i)" + r"([-_.+@]?|\s+|%20)".join(map(re.escape, old))), new))
        for pattern, _ in self._rules:
            if kept := next((new for _, new in self._rules if pattern.search("".join(new))), None):
                raise InputError(f"--anonymise: the new name {''.join(kept)} still holds an old one")

    def text(self, text: str) -> str:
        for pattern, words in self._rules:
            text = pattern.sub(lambda match, words=words: _like(match, words), text)  # type: ignore[misc]
        return text

    def tree(self, tree: Tree, warn: Callable[[str], None]) -> Tree:
        scrubbed: Tree = {}
        for name, file in tree.items() if self._rules else ():
            text = os.fsdecode(file.content)
            content = file.content if "\0" in text else os.fsencode(self.text(text))
            bare = content.replace(b"\0", b"")
            if any(self.text(each) != each for each in (os.fsdecode(bare), bare.decode("latin-1"))):
                warn(f"{name} is not UTF-8 text, and holds the old name, so it is left out")
                continue
            if (path := self.text(name)) in scrubbed:
                raise InputError(f"--anonymise would give two files the name {path}")
            scrubbed[path] = File(content, file.runs)
        return scrubbed if self._rules else tree


def _like(match: re.Match[str], words: Sequence[str]) -> str:
    old, joint = match[0], next(filter(None, match.groups()), "")
    if old.isupper() or old.islower():
        return joint.join(map(str.upper if old.isupper() else str.lower, words))
    titled = joint.join(each[0].upper() + each[1:] for each in words)
    return titled if old[0].isupper() else titled[0].lower() + titled[1:]


def secrets_in(tree: Tree) -> Iterator[str]:
    """Where each is, and never what."""
    for name, file in tree.items():
        content = file.content.replace(b"\0", b"")  # So that UTF-16 is read too.
        for what, pattern in _PATTERNS.items():
            if match := pattern.search(content):
                line = content.count(b"\n", 0, match.start()) + 1
                yield f"{name}:{line} looks like {what}"
