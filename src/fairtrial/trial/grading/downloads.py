"""Signs that a verifier fetches its tools while it grades, and that it could not."""

import re

_DOWNLOAD = re.compile(
    r"\b((apt(-get)?|apk|yum|dnf) +(-\S+ +)*(install|update|add)|pip[\d.]* +(-\S+ +)*(install|download)"
    r"|uvx|uv +(add|sync|run|tool|python)|(npm|pnpm|yarn|bun) +(install|ci|i|add)|npx"
    r"|composer +(install|require|update)|go +(get|install|mod)|(cargo|gem|bundle|conda) +install"
    r"|git +clone|curl|wget|(urlretrieve|urlopen)(?=\())\b"
)
_OUTAGE = re.compile(
    r"(Could not|unable to) resolve|Temporary failure (in name resolution|resolving)|Name or service not known"
    r"|Network is unreachable|Failed to (fetch|download)|Could not fetch URL|No matching distribution|dns error"
    r"|\b(ENOTFOUND|EAI_AGAIN|ENETUNREACH)\b|Unable to locate package"
)
_NO_ANSWER = re.compile(
    r"Failed to (connect|establish a new connection)|Connection refused|Couldn't connect to server|dial tcp"
    r"|\b(ECONNREFUSED|ECONNRESET|ETIMEDOUT)\b|curl(:| error) \(?\d+|urlopen error"
    r"|(HTTP Error|ERROR|code E) ?(429|5\d\d)|(Connection|Read|Operation) timed out"
)


def download_lines(scripts: str) -> list[str]:
    return [line.strip()[:200] for line in scripts.splitlines() if _DOWNLOAD.search(line)]


def download_failure(output: str) -> str | None:
    """The line that best tells of a failed download."""
    if not (match := _OUTAGE.search(output) or _NO_ANSWER.search(output)):
        return None
    start = output.rfind("\n", 0, match.start()) + 1
    return output[max(start, match.start() - 200) : match.end() + 200].partition("\n")[0].strip()


def is_outage(failure: str | None) -> bool:
    """A server that does not answer may be the submission's own; a name that does not resolve is not."""
    return bool(_OUTAGE.search(failure or ""))
