"""A scripted model behind real HTTP, speaking Chat Completions, Messages and Gemini."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 100, 40, 20


def _chat(call, number):
    function = {"name": "bash", "arguments": call if isinstance(call, str) else json.dumps(call)}
    message = {"tool_calls": [{"id": f"c{number}", "type": "function", "function": function}]} if call else {}
    choice = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
    return {
        "id": "r",
        "object": "chat.completion",
        "created": 1,
        "model": "scripted",
        "choices": [{**choice, "message": {"role": "assistant", "content": None if call else "Done.", **message}}],
        "usage": {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": 120,
            "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
        },
    }


def _messages(call, number):
    block = {"type": "tool_use", "id": f"c{number}", "name": "bash", "input": call}
    return {
        "id": "r",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [block if call else {"type": "text", "text": "Done."}],
        "stop_reason": "tool_use" if call else "end_turn",
        "usage": {
            "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
            "cache_read_input_tokens": CACHED_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
        },
    }


def _gemini(call, number):
    part = {"functionCall": {"name": "bash", "args": call}} if call else {"text": "Done."}
    return {
        "modelVersion": "scripted",
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": INPUT_TOKENS,
            "cachedContentTokenCount": CACHED_TOKENS,
            "candidatesTokenCount": OUTPUT_TOKENS,
        },
    }


def _as_events(message):
    """A Messages reply as the stream that the SDK asks for when a reply may be long."""
    (block,) = message["content"]
    if block["type"] == "text":
        start, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
    else:
        start, delta = {**block, "input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    events = [
        {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]},
        {"type": "message_stop"},
    ]
    return "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.requests.append({"path": self.path, "headers": dict(self.headers), "body": body})
        turn = sum(each.get("role") in ("assistant", "model") for each in body.get("messages") or body["contents"])
        step = server.steps[turn] if turn < len(server.steps) else None
        if step is ...:
            server.closing.wait()
            return None
        if isinstance(step, tuple):
            return self._send(step[0], "application/json", json.dumps({"error": step[1]}))
        render = _messages if "/messages" in self.path else _chat if "/chat/" in self.path else _gemini
        reply = render(step, turn)
        if body.get("stream"):
            return self._send(200, "text/event-stream", _as_events(reply))
        return self._send(200, "application/json", json.dumps(reply))

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text.encode())))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def model_server(*steps):
    """A step is a tool call's arguments, `(status, error)`, or `...` for no answer. After the last, it is done."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.steps, server.requests, server.closing = steps, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            thread.join()
