"""Reading the `.traj` file that SWE-agent writes."""

import json
from itertools import takewhile

from fairtrial.agents.logs.base import Json, JsonDocumentLog, LogFormat, ParsedLog, skip_malformed, text_of
from fairtrial.records.ledger import Tokens


def _is_trajectory(document: Json) -> bool:
    return isinstance(document.get("trajectory"), list) and ("history" in document or "info" in document)


def read_document(document: Json) -> ParsedLog:
    """Parse a trajectory. The prompts come from its `history`, and the agent's steps from its `trajectory`."""
    log = ParsedLog(is_in_order=True)
    with skip_malformed():
        history = (message for message in document["history"] if not message.get("is_demo"))
        for message in takewhile(lambda message: message["role"] != "assistant", history):
            log.add_message("system" if message["role"] == "system" else "user", message["content"])
    for number, step in enumerate(document["trajectory"]):
        with skip_malformed():
            log.turn(number).texts = [text_of(step.get("thought") or step.get("response"))]
            if step["action"]:
                log.add_tool_call(log.turn(number), number, "bash", {"command": step["action"]})
                log.add_tool_output(number, step.get("observation"))
    with skip_malformed():
        info = document["info"]
        status = info.get("exit_status")
        log.problem = None if status == "submitted" else f"it ended with {status!s:.100}"
        log.add_facts(exit_status=status, patch=info.get("submission"), version=info.get("swe_agent_version"))
        stats = info["model_stats"]
        log.add_facts(cost_usd=stats.get("instance_cost") or None)
        log.add_facts(tokens=Tokens(input_tokens=stats["tokens_sent"], output_tokens=stats["tokens_received"]))
    with skip_malformed():
        config = document["replay_config"]
        if isinstance(config, str):
            config = json.loads(config)
        log.add_facts(model=config["agent"]["model"]["name"])
    return log


LOG_FORMAT = LogFormat(document=JsonDocumentLog(_is_trajectory, read_document))
