"""Text from tasks and agents, made safe for a terminal."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Control characters are spelled out, so that an agent's output cannot redraw the screen."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def reward_text(reward: float | None) -> str:
    return "not measured" if reward is None else repr(reward).removesuffix(".0")
