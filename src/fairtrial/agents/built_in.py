"""The harnesses that come with fairtrial. To add one, give it a folder in this package and a line here.

Each line maps a name to the folder that defines its `HARNESS`. The order matters where a log could be that of two
harnesses: the first one wins. This module imports nothing, so `--help` can list the names without loading them.
"""

IMPORT_ONLY = {
    "swe-agent": "swe_agent",
}
"""The harnesses that fairtrial cannot run, but whose logs it can import."""

RUNNABLE = {
    "codex": "codex",
    "opencode": "opencode",
    "gemini": "gemini",
    "mini-swe-agent": "mini_swe_agent",
    "claude-code": "claude_code",
    "terminus-2": "terminus",
}
"""The harnesses that `-a` can name."""
