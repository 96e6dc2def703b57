"""Calling the judge: through the gateway, never twice for one question, and never past the cap."""

import asyncio
import lzma
import tempfile
import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import httpx2
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, SystemPromptPart, TextPart, UserPromptPart

from fairtrial.agents.base import ModelAccess
from fairtrial.agents.minimal import pydantic_ai_model
from fairtrial.errors import ProviderError
from fairtrial.gateway import prices
from fairtrial.gateway.budget import CostBudget
from fairtrial.gateway.model_config import ModelConfig
from fairtrial.gateway.server import Gateway
from fairtrial.records.base import fingerprint
from fairtrial.records.judgement import StoredReply
from fairtrial.records.ledger import Usage
from fairtrial.store.store import Store
from fairtrial.trial.redaction import SecretRedactor

MAX_REPLY_TOKENS = 8192


class TooLongError(ProviderError):
    """The question does not fit the model's context."""


class JudgeClient:
    def __init__(self, store: Store, model_config: ModelConfig, cap_usd: float | None) -> None:
        self.model_config = model_config
        self.usage: Usage | None = None
        self._store = store
        self._budget = CostBudget(cap_usd)
        # The cap is kept by reserving each call's cost before it is made, so the gateway never has to refuse one.
        self._gateway = Gateway(self._budget, [model_config.endpoint])
        self._usage_lock = threading.Lock()
        self._secrets = SecretRedactor([model_config.endpoint.key or ""])

    def close(self) -> None:
        self._gateway.close()

    def ask(self, run_id: str | None, subject: str, salt: object, texts: Sequence[str]) -> StoredReply:
        """`texts` are the system's, and then the user's and the model's in turn."""
        endpoint = self.model_config.endpoint
        key = fingerprint(
            endpoint.provider, endpoint.model, self.model_config.settings.model_dump(), subject, salt, texts
        )
        if known := self._store.audit_records(kind="reply", key=key):
            return StoredReply.model_validate(known[-1].body)
        with self._budget.reserve(self._highest_cost_usd(texts)), tempfile.TemporaryDirectory() as folder:
            with closing(self._gateway.open(self.model_config, Path(folder, "ledger"), lambda _: None)) as line:
                access = ModelAccess(
                    f"http://127.0.0.1:{line.serve_on_host()}", line.session.key, endpoint.model, endpoint.protocol
                )
                text = asyncio.run(_request(access, texts))
            session = line.session
            usage = Usage.total(map(Usage.of, session.ledger.calls))
            with self._usage_lock:
                self.usage = Usage.total([self.usage, usage])
            if session.trouble:
                raise session.trouble
            if rejection := session.last_rejection:
                kind = TooLongError if rejection.outcome == "overflow" else ProviderError
                raise kind(f"the provider rejected the call: {rejection.detail}")
            if not session.answered:
                raise ProviderError("the call did not reach the provider")
            ledger = self._store.artifacts.put(
                lzma.compress(self._secrets.from_bytes(session.ledger.path.read_bytes()), preset=1)
            )
        reply = StoredReply(text=self._secrets.from_text(text), usage=usage, ledger=ledger)
        if run_id:
            self._store.add_audit_records(run_id, "reply", [(subject, key, reply)])
        return reply

    def _highest_cost_usd(self, texts: Sequence[str]) -> float:
        sent = sum(len(each.encode(errors="replace")) for each in texts)
        return prices.estimate_usd(self.model_config.endpoint, sent * 3 // 2, 3 * MAX_REPLY_TOKENS)


async def _request(access: ModelAccess, texts: Sequence[str]) -> str:
    """Empty if it fails: the gateway saw that too, and knows why."""
    messages: list[ModelMessage] = [ModelRequest([SystemPromptPart(texts[0]), UserPromptPart(texts[1])])]
    for reply, question in zip(texts[2::2], texts[3::2], strict=True):
        messages += [ModelResponse([TextPart(reply or "(nothing)")]), ModelRequest([UserPromptPart(question)])]
    async with httpx2.AsyncClient(trust_env=False, timeout=None) as client:
        try:
            answer = await model_request(
                pydantic_ai_model(access, client), messages, model_settings={"max_tokens": MAX_REPLY_TOKENS}
            )
        except Exception:  # noqa: BLE001 - each SDK has errors of its own
            return ""
    return answer.text or ""
