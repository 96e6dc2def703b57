"""Time to a stream's first byte through the gateway, beside a direct call to the same server.

The server, the gateway and the callers each have a process. Every caller is a trial with its own connection, and
sends its next request when its last reply ends, so that the number of open streams stays the same.
"""

import asyncio
import json
import multiprocessing
import random
import socket
import statistics
import tempfile
import time
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path

import aiohttp
from aiohttp import web

from fairtrial.gateway.budget import CostBudget
from fairtrial.gateway.model_config import ModelConfig
from fairtrial.gateway.providers import Endpoint
from fairtrial.gateway.server import Gateway
from fairtrial.records.provenance import ModelSettings

MODEL, PATH = "gpt-4.1", "/v1/chat/completions"
EVENTS, GAP_SEC, ROUNDS, REQUESTS = 40, 0.05, 3, 4
TURN = [{"role": "assistant", "content": "word " * 100}, {"role": "user", "content": "line\n" * 300}]
BODY = json.dumps({"model": MODEL, "stream": True, "messages": TURN * 20}).encode()
Target = tuple[int, str]
"""The port that a caller sends to, and its key."""


def event(delta: dict[str, str], finish: str | None = None, **more: object) -> bytes:
    chunk = {"model": MODEL, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def run_provider(listener: socket.socket) -> None:
    word, last = event({"content": "word "}), event({}, "stop", usage={"prompt_tokens": 9000, "completion_tokens": 40})

    async def reply(request: web.Request) -> web.StreamResponse:
        await request.read()
        stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await stream.prepare(request)
        for _ in range(EVENTS):
            await stream.write(word)
            await asyncio.sleep(GAP_SEC)
        await stream.write(last + b"data: [DONE]\n\n")
        return stream

    app = web.Application()
    app.router.add_post(PATH, reply)
    web.run_app(app, sock=listener, print=None)


def run_gateway(port: int, trials: int, parent: Connection) -> None:
    endpoint = Endpoint("openai", MODEL, f"http://127.0.0.1:{port}/v1", "chat", "a made-up provider key")
    model_config = ModelConfig(endpoint, ModelSettings())
    with tempfile.TemporaryDirectory() as folder, closing(Gateway(CostBudget(), [endpoint])) as gateway:
        connections = [
            gateway.open(model_config, Path(folder, str(number)), lambda _: None) for number in range(trials)
        ]
        parent.send([(connection.serve_on_host(), connection.session.key) for connection in connections])
        parent.recv()
        for connection in connections:
            connection.close()
        parent.send(sum(call.outcome == "ok" for connection in connections for call in connection.session.ledger.calls))


async def first_bytes(targets: list[Target]) -> list[float]:
    """Return each request's wait for its first byte, in ms. A caller's first request, which connects, is left out."""

    async def call(target: Target) -> list[float]:
        await asyncio.sleep(random.uniform(0, EVENTS * GAP_SEC) if len(targets) > 1 else 0)
        waits = []
        async with aiohttp.ClientSession(
            headers={"authorization": f"Bearer {target[1]}"}, raise_for_status=True
        ) as http:
            for _ in range(1 + REQUESTS):
                began = time.perf_counter()
                async with http.post(f"http://127.0.0.1:{target[0]}{PATH}", data=BODY) as response:
                    await response.content.readany()
                    waits.append(1000 * (time.perf_counter() - began))
                    await response.read()
        return waits[1:]

    return [wait for waits in await asyncio.gather(*map(call, targets)) for wait in waits]


def compare(port: int, streams: int) -> None:
    ours, theirs = multiprocessing.Pipe()
    gateway = multiprocessing.Process(target=run_gateway, args=(port, streams, theirs), daemon=True)
    gateway.start()
    targets = {"direct": [(port, "")] * streams, "gateway": ours.recv()}
    waits: dict[str, list[float]] = {name: [] for name in targets}
    for _ in range(ROUNDS):
        for name in targets:
            waits[name] += asyncio.run(first_bytes(targets[name]))
    ours.send(None)
    assert ours.recv() == streams * ROUNDS * (1 + REQUESTS), "the ledger is missing calls"
    gateway.join()
    direct, through = (statistics.median(waits[name]) for name in targets)
    slow_direct, slow_through = (statistics.quantiles(waits[name], n=20, method="inclusive")[-1] for name in targets)
    print(
        f"first byte, {streams:3} streams: direct {direct:.1f} ms, gateway {through:.1f} ms ({through / direct:.1f}x),"
        f" added {through - direct:.1f} ms (target 5); 95th percentile {slow_direct:.1f} and {slow_through:.1f} ms"
    )


def main() -> None:
    random.seed(0)
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    server = multiprocessing.Process(target=run_provider, args=(listener,), daemon=True)
    server.start()
    for streams in (1, 200):
        compare(listener.getsockname()[1], streams)
    server.terminate()


if __name__ == "__main__":
    main()
