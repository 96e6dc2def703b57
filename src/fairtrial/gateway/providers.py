"""Which provider serves a model, where, in which protocol, and with which key."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from fairtrial.errors import InputError
from fairtrial.records.ledger import Protocol
from fairtrial.records.run import AgentSpec

SUBSCRIPTION_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"


@dataclass(frozen=True)
class Provider:
    url: str
    key_variables: tuple[str, ...]
    protocols: tuple[Protocol, ...] = ("chat",)


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", ("OPENAI_API_KEY",), ("responses", "chat")),
    "anthropic": Provider("https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",), ("messages",)),
    "google": Provider("https://generativelanguage.googleapis.com", ("GEMINI_API_KEY", "GOOGLE_API_KEY"), ("gemini",)),
    "openrouter": Provider("https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), ("chat", "messages", "responses")),
    "cerebras": Provider("https://api.cerebras.ai/v1", ("CEREBRAS_API_KEY",)),
    "deepseek": Provider("https://api.deepseek.com/v1", ("DEEPSEEK_API_KEY",)),
    "fireworks": Provider("https://api.fireworks.ai/inference/v1", ("FIREWORKS_API_KEY",)),
    "groq": Provider("https://api.groq.com/openai/v1", ("GROQ_API_KEY",)),
    "mistral": Provider("https://api.mistral.ai/v1", ("MISTRAL_API_KEY",)),
    "moonshotai": Provider("https://api.moonshot.ai/v1", ("MOONSHOTAI_API_KEY",)),
    "together": Provider("https://api.together.xyz/v1", ("TOGETHER_API_KEY",)),
    "xai": Provider("https://api.x.ai/v1", ("XAI_API_KEY",)),
    "zai": Provider("https://api.z.ai/api/paas/v4", ("ZAI_API_KEY",)),
}
_ALIASES = {"gemini": "google"}
_BY_NAME = {"claude": "anthropic", "gemini": "google", "gpt": "openai"}
_BY_PROTOCOL: dict[Protocol, str] = {
    "messages": "anthropic",
    "gemini": "google",
    "responses": "openai",
    "chat": "openai",
}


@dataclass(frozen=True)
class Endpoint:
    provider: str
    model: str
    base_url: str | None
    protocol: Protocol
    key: str | None = field(repr=False)
    is_subscription: bool = False

    @property
    def address(self) -> str:
        return self.base_url or PROVIDERS[self.provider].url

    def speaks(self, protocol: Protocol) -> bool:
        return protocol in (self.protocol, *PROVIDERS[self.provider].protocols)

    def url(self, path: str) -> str:
        """`path` begins with the protocol's version, which an address may or may not end in."""
        base = self.address.rstrip("/")
        if path.startswith(("/v1beta/", "/v1/messages")) or not urlsplit(base).path:
            return base.removesuffix("/v1").removesuffix("/v1beta") + path
        return base + path.removeprefix("/v1")

    def credentials(self, protocol: Protocol) -> dict[str, str]:
        if not self.key:
            return {}
        bearer = {"Authorization": f"Bearer {self.key}"}
        if protocol == "gemini":
            return {"x-goog-api-key": self.key}
        if protocol != "messages" or self.is_subscription:
            return bearer
        # Servers that imitate Anthropic differ on which header they read.
        return {"x-api-key": self.key} | (bearer if self.base_url or self.provider != "anthropic" else {})


def find_endpoint(spec: AgentSpec, protocols: Sequence[Protocol]) -> Endpoint:
    """`protocols` are the agent's, its own first. The gateway does not translate between them."""
    if not spec.model:
        raise InputError(f"-a {spec.name} needs a model: add -m PROVIDER/MODEL")
    if spec.base_url:
        _check_url(spec.base_url)
    name, model = _split(spec.model, spec.provider or _provider_at(spec.base_url), spec.base_url, protocols[0])
    if name not in PROVIDERS:
        raise InputError(f'there is no provider "{name}"; choose {", ".join(PROVIDERS)}, or add --base-url')
    if not model or not model.isprintable() or " " in model:
        raise InputError(f'-m "{spec.model}" is not the name of a model')
    served = PROVIDERS[name].protocols
    if spec.base_url:  # Servers that imitate OpenAI all speak Chat Completions; fewer speak Responses.
        served = (*sorted(served, key=lambda each: each != "chat"), protocols[0])
    if not (protocol := next((each for each in served if each in protocols), None)):
        raise InputError(
            f"{spec.name} speaks only the {protocols[0]} protocol, which {name} does not serve; choose another model,"
            " or name a proxy that translates with --base-url"
        )
    if spec.subscription and (name, spec.name) != ("anthropic", "claude-code"):
        raise InputError("--subscription goes only with -a claude-code and Anthropic's models")
    return Endpoint(name, model, spec.base_url, protocol, _key(spec, name), spec.subscription)


def _key(spec: AgentSpec, provider: str) -> str | None:
    chosen = spec.api_key_name or (SUBSCRIPTION_VARIABLE if spec.subscription else None)
    if chosen and not (chosen.isidentifier() and chosen.isascii()):
        raise InputError("--api-key-name takes the name of a variable, not the key itself")
    for name in (names := (chosen,) if chosen else PROVIDERS[provider].key_variables):
        if key := os.environ.get(name, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"{name} holds a line break or a character that no key has; set it again")
            return key
    if chosen or not spec.base_url or _provider_at(spec.base_url):
        raise InputError(
            f"{names[0]} is not set; export the key for {provider} there, or name another with --api-key-name"
        )
    return None


def _provider_at(url: str | None) -> str | None:
    hosts = {urlsplit(each.url).hostname: name for name, each in PROVIDERS.items()}
    return hosts.get(urlsplit(url).hostname) if url else None


def _split(model: str, provider: str | None, base_url: str | None, protocol: Protocol) -> tuple[str, str]:
    prefix, slash, rest = model.partition("/")
    prefix = _ALIASES.get(prefix, prefix)
    if provider:
        provider = _ALIASES.get(provider, provider)
        return provider, rest if slash and prefix == provider else model
    if slash and (prefix in (*_BY_PROTOCOL.values(), "openrouter") or not base_url):
        return prefix, rest
    if base_url:
        return _BY_PROTOCOL[protocol], model
    if known := _BY_NAME.get(model.partition("-")[0]):
        return known, model
    raise InputError(f"which provider serves {model}? Write -m PROVIDER/{model}, or add --provider or --base-url")


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound:
        raise InputError("--base-url must be an http or https address, such as http://localhost:8000/v1")
    if parts.username or parts.password or parts.query or parts.fragment:
        raise InputError(
            "--base-url is stored with the run, so it cannot hold a password or a query; use --api-key-name"
        )
