"""A very small agent CLI. It runs the commands that its model asks for, and logs them in a format of its own."""

import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]


def call_model(messages):
    body = json.dumps({"model": sys.argv[1], "messages": messages, "tools": TOOLS}).encode()
    headers = {"authorization": f"Bearer {os.environ['TOY_KEY']}"}
    request = urllib.request.Request(f"{os.environ['TOY_URL']}/chat/completions", body, headers)
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


def log(**record):
    folder = Path.home() / ".toy"
    folder.mkdir(exist_ok=True)
    with (folder / "session.jsonl").open("a") as file:
        print(json.dumps(record), file=file)


def main():
    messages = [{"role": "user", "content": sys.stdin.read()}]
    while True:
        reply = call_model(messages)
        messages.append(reply)
        if not reply.get("tool_calls"):
            log(toy_event="finished", text=reply["content"])
            return
        for call in reply["tool_calls"]:
            command = json.loads(call["function"]["arguments"])["command"]
            output = subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
            log(toy_event="ran", shell_line=command, output=output)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})


if __name__ == "__main__":
    main()
