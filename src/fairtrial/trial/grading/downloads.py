"""Noticing that a verifier downloads its tools while it grades, and that a download failed."""

import re

from fairtrial.languages.registry import any_language

# A command that fetches something: the system's package manager, a general tool, or a language's own.
_DOWNLOAD = re.compile(
    r"\b((apt(-get)?|apk|yum|dnf) +(-\S+ +)*(install|update|add)|git +clone|curl|wget"
    rf"|{any_language(lambda language: language.installation.download_commands)})\b"
)
# Errors that show that the network, or a package registry, is out of reach.
_OUTAGE = re.compile(
    r"(Could not|unable to) resolve|Temporary failure (in name resolution|resolving)|Name or service not known"
    r"|Network is unreachable|Failed to (fetch|download)|Could not fetch URL|No matching distribution|dns error"
    r"|\b(ENOTFOUND|EAI_AGAIN|ENETUNREACH)\b|Unable to locate package"
)
# Errors that show only that some server did not answer properly.
_NO_ANSWER = re.compile(
    r"Failed to (connect|establish a new connection)|Connection refused|Couldn't connect to server|dial tcp"
    r"|\b(ECONNREFUSED|ECONNRESET|ETIMEDOUT)\b|curl(:| error) \(?\d+|urlopen error"
    r"|(HTTP Error|ERROR|code E) ?(429|5\d\d)|(Connection|Read|Operation) timed out"
)


def download_lines(scripts: str) -> list[str]:
    """Return the lines of a verifier's scripts that download something."""
    return [line.strip()[:200] for line in scripts.splitlines() if _DOWNLOAD.search(line)]


def download_failure(output: str) -> str | None:
    """Return the line of a verifier's output that best shows a failed download, if there is one."""
    match = _OUTAGE.search(output) or _NO_ANSWER.search(output)
    if not match:
        return None
    start = output.rfind("\n", 0, match.start()) + 1
    return output[max(start, match.start() - 200) : match.end() + 200].partition("\n")[0].strip()


def is_outage(failure: str | None) -> bool:
    """Return whether a line from `download_failure` shows a network outage, such as a name that does not resolve.

    A server that does not answer is no proof of one, since that server may be the submission's own.
    """
    return bool(_OUTAGE.search(failure or ""))
