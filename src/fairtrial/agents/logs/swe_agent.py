"""SWE-agent: its `.traj` file."""

import json
from itertools import takewhile

from fairtrial.agents.logs.base import Json, ParsedLog, text_of, tolerant
from fairtrial.records.ledger import Tokens


def read_document(document: Json) -> ParsedLog:
    account = ParsedLog(is_in_order=True)
    with tolerant():
        own = (each for each in document["history"] if not each.get("is_demo"))
        for message in takewhile(lambda each: each["role"] != "assistant", own):
            account.told("system" if message["role"] == "system" else "user", message["content"])
    for number, step in enumerate(document["trajectory"]):
        with tolerant():
            account.turn(number).texts = [text_of(step.get("thought") or step.get("response"))]
            if step["action"]:
                account.call(account.turn(number), number, "bash", {"command": step["action"]})
                account.answer(number, step.get("observation"))
    with tolerant():
        info = document["info"]
        status = info.get("exit_status")
        account.problem = None if status == "submitted" else f"it ended with {status!s:.100}"
        account.note(exit_status=status, patch=info.get("submission"), version=info.get("swe_agent_version"))
        stats = info["model_stats"]
        account.note(cost_usd=stats.get("instance_cost") or None)
        account.note(tokens=Tokens(input_tokens=stats["tokens_sent"], output_tokens=stats["tokens_received"]))
    with tolerant():
        config = document["replay_config"]
        account.note(model=(json.loads(config) if isinstance(config, str) else config)["agent"]["model"]["name"])
    return account
