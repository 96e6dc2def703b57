"""Which provider serves a model, and the client for it."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from fairtrial.errors import InputError
from fairtrial.records.run import AgentSpec

if TYPE_CHECKING:
    from pydantic_ai.models import Model

KEY_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "google": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "openrouter": ("OPENROUTER_API_KEY",),
}
"""Providers whose address can be set. Any other that Pydantic AI knows is reached at its own, with its own variable."""
_ALIASES = {"gemini": "google"}
_BY_NAME = {"claude": "anthropic", "gemini": "google", "gpt": "openai"}
_NO_KEY = "no-key"


@dataclass(frozen=True)
class Endpoint:
    provider: str
    model: str
    base_url: str | None
    key: str | None

    def __repr__(self) -> str:
        return f"Endpoint({self.provider}/{self.model})"

    def connect(self) -> "Model":
        """A new client, for one event loop."""
        from pydantic_ai.models import infer_model
        from pydantic_ai.providers import infer_provider_class

        if self.provider not in KEY_VARIABLES and not self.key:
            return infer_model(f"{self.provider}:{self.model}")
        options = {"api_key": self.key or _NO_KEY} | ({"base_url": self.base_url} if self.base_url else {})
        # Servers that imitate OpenAI all speak Chat Completions; few speak Responses.
        protocol = "openai-chat" if self.provider == "openai" and self.base_url else self.provider
        return infer_model(f"{protocol}:{self.model}", lambda _: infer_provider_class(self.provider)(**options))


def find_endpoint(spec: AgentSpec) -> Endpoint:
    if not spec.model:
        raise InputError(f"-a {spec.name} needs a model: add -m PROVIDER/MODEL")
    provider, model = _split(spec.model, spec.provider, spec.base_url)
    if spec.base_url:
        _check_url(spec.base_url, provider)
    names = (spec.api_key_name,) if spec.api_key_name else KEY_VARIABLES.get(provider, ())
    key = next((os.environ[name].strip() for name in names if os.environ.get(name)), None)
    if names and not key and (spec.api_key_name or not spec.base_url):
        raise InputError(
            f"{names[0]} is not set; export the key for {provider} there, or name another with --api-key-name"
        )
    endpoint = Endpoint(provider, model, spec.base_url, key)
    from pydantic_ai.exceptions import UserError

    try:
        endpoint.connect()
    except (UserError, ImportError, ValueError, TypeError) as error:
        raise InputError(f"the provider {provider} cannot be used: {error}") from error
    return endpoint


def _split(model: str, provider: str | None, base_url: str | None) -> tuple[str, str]:
    prefix, slash, rest = model.partition("/")
    prefix = _ALIASES.get(prefix, prefix)
    if provider:
        provider = _ALIASES.get(provider, provider)
        return provider, rest if slash and prefix == provider else model
    if slash and (prefix in KEY_VARIABLES or not base_url):
        return prefix, rest
    if base_url:
        return "openai", model
    if known := _BY_NAME.get(model.partition("-")[0]):
        return known, model
    raise InputError(f"which provider serves {model}? Write -m PROVIDER/{model}, or add --provider or --base-url")


def _check_url(url: str, provider: str) -> None:
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound:
        raise InputError("--base-url must be an http or https address, such as http://localhost:8000/v1")
    if parts.username or parts.password:
        raise InputError("--base-url is stored with the run, so it cannot hold a password; use --api-key-name")
    if provider not in KEY_VARIABLES:
        raise InputError(
            f"--base-url goes with one of {', '.join(KEY_VARIABLES)}; most servers speak --provider openai"
        )
