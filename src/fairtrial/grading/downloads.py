"""Signs that a verifier fetches its tools while it grades, and that it could not."""

import re

_DOWNLOAD = re.compile(
    r"\b((apt(-get)?|apk|yum|dnf) +(-\S+ +)*(install|update|add)|pip[\d.]* +(-\S+ +)*(install|download)"
    r"|uvx|uv +(add|sync|run|tool|python)|(npm|pnpm|yarn|bun) +(install|ci|i|add)|npx"
    r"|composer +(install|require|update)"
    r"|go +(get|install|mod)|(cargo|gem|bundle|conda) +install|git +clone|curl|wget|urlretrieve|urlopen)\b"
)
_FAILURE = re.compile(
    r"(Could not|unable to) resolve|Temporary failure (in name resolution|resolving)|Name or service not known"
    r"|Network is unreachable|Failed to (fetch|download|connect|establish a new connection)|Connection refused"
    r"|Couldn't connect to server|Could not (connect to|fetch URL)|No matching distribution|dns error|dial tcp"
    r"|\b(ENOTFOUND|EAI_AGAIN|ECONNREFUSED|ECONNRESET|ETIMEDOUT|ENETUNREACH)\b|curl(:| error) \(?\d+|urlopen error"
    r"|(HTTP Error|ERROR|code E) ?(429|5\d\d)|Unable to locate package|(Connection|Read|Operation) timed out"
)


def download_lines(scripts: str) -> list[str]:
    return [line.strip()[:200] for line in scripts.splitlines() if _DOWNLOAD.search(line)]


def download_failure(output: str) -> str | None:
    """The first line that tells of a failed download."""
    if not (match := _FAILURE.search(output)):
        return None
    start = output.rfind("\n", 0, match.start()) + 1
    return output[max(start, match.start() - 200) : match.end() + 200].partition("\n")[0].strip()
