"""The gateway alone, called as an agent would call it."""

import http.client
import json
from contextlib import closing, contextmanager

from fairtrial.gateway.budget import CostBudget
from fairtrial.gateway.model_config import ModelConfig
from fairtrial.gateway.providers import Endpoint
from fairtrial.gateway.server import Gateway
from fairtrial.records.provenance import ModelSettings

REAL_KEY = "the provider's made-up key"
PATHS = {
    "messages": "/v1/messages",
    "responses": "/v1/responses",
    "chat": "/v1/chat/completions",
    "gemini": "/v1beta/models/{model}:generateContent",
}
_PROVIDERS = {"messages": "anthropic", "gemini": "google"}


class Caller:
    def __init__(self, line):
        self.line, self.session, self.port = line, line.session, line.serve_on_host()
        self.endpoint = line.session.model_config.endpoint

    @contextmanager
    def send(self, body=None, *, stream=False, path=None, key=None, method="POST", headers=None):
        """Yields the response, unread. A body that is not bytes is added to a request that is sound."""
        protocol, model = self.endpoint.protocol, self.endpoint.model
        path = path or PATHS[protocol].format(model=model)
        sound = {"contents": []} if protocol == "gemini" else {"model": model, "stream": stream}
        if stream and protocol == "gemini":
            path = path.replace("generate", "streamGenerate") + "?alt=sse"
        content = body if isinstance(body, bytes) else json.dumps(sound | (body or {}))
        headers = {"authorization": f"Bearer {key or self.session.key}", **(headers or {})}
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, content, headers)
            yield connection.getresponse()

    def call(self, body=None, **options):
        with self.send(body, **options) as response:
            return response.status, response.read().decode()

    def ledger(self):
        """Ends the trial."""
        self.line.close()
        return [json.loads(line) for line in self.session.ledger.path.read_text().splitlines()]


@contextmanager
def callers(url, folder, protocol="chat", *, model="scripted", trials=1, **settings):
    endpoint = Endpoint(_PROVIDERS.get(protocol, "openai"), model, url, protocol, REAL_KEY)
    terms = ModelConfig(endpoint, ModelSettings(**settings))
    with closing(Gateway(CostBudget(), [endpoint])) as gateway:
        opened = [Caller(gateway.open(terms, folder / f"ledger-{each}", lambda _: None)) for each in range(trials)]
        try:
            yield opened
        finally:
            for each in opened:
                each.line.close()
