"""Run by Harbor's own Python, which has no fairtrial. Standard input is a socket, for lines of JSON each way."""

import asyncio
import json
import os
import shlex
import socket
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit


class Environment:
    """As much of Harbor's BaseEnvironment as terminus-2 uses. Every command runs as the agent's user."""

    default_user = None
    session_id = "fairtrial"

    def __init__(self, requests: asyncio.StreamWriter, replies: "asyncio.Queue[dict[str, Any]]") -> None:
        self._requests = requests
        self._replies = replies
        self._turn = asyncio.Lock()

    async def exec(self, command: str, timeout_sec: float | None = None, **_: object) -> SimpleNamespace:
        async with self._turn:
            self._requests.write(json.dumps({"command": command, "timeout_sec": timeout_sec}).encode() + b"\n")
            reply = await self._replies.get()
        code, output = reply["code"], reply["output"]
        return SimpleNamespace(return_code=code, stdout=output, stderr=output if code else "")

    async def is_dir(self, path: str, **_: object) -> bool:
        return not (await self.exec(f"test -d {shlex.quote(path)}")).return_code


def _confine(port: int | None) -> None:
    """Harbor and LiteLLM look things up on the internet by default. They are to reach the gateway and nothing else."""

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        address = (
            arguments[1] if event == "socket.connect" else arguments[:2] if event == "socket.getaddrinfo" else None
        )
        if address and (address[0] not in ("127.0.0.1", b"127.0.0.1") or str(address[1]) != str(port)):
            raise ConnectionRefusedError("only the gateway is in reach")

    sys.addaudithook(check)


async def _act(order: dict[str, Any], environment: Environment) -> None:
    agent = import_module("harbor.agents.terminus_2").Terminus2(
        logs_dir=Path.cwd(),
        model_name=order["model"],
        api_base=order["base_url"],
        llm_kwargs={"api_key": order["key"]},
        skills_dir=order["skills"],
        record_terminal_session=False,
    )
    await agent.setup(environment)
    await agent.run(order["instruction"], environment, import_module("harbor.models.agent.context").AgentContext())


async def _main() -> None:
    lines, requests = await asyncio.open_connection(sock=socket.socket(fileno=0), limit=1 << 30)
    order = json.loads(await lines.readline())
    _confine(urlsplit(order["base_url"]).port)
    replies: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
    acting = asyncio.create_task(_act(order, Environment(requests, replies)))

    async def listen() -> None:
        try:
            async for line in lines:
                replies.put_nowait(json.loads(line))
        finally:
            acting.cancel()

    listening = asyncio.create_task(listen())
    await acting
    requests.write(b'{"done": true}\n')
    await listening


if __name__ == "__main__":
    os.environ.update(
        HARBOR_TELEMETRY="0", LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True"
    )
    with suppress(asyncio.CancelledError):
        asyncio.run(_main())
