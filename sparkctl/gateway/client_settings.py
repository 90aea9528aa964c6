"""The settings with which each client reaches the gateway. The names in them are from the clients' own documents."""

import json
import shlex
from collections.abc import Callable, Mapping
from typing import NamedTuple

KEY_VARIABLE = "SPARKCTL_API_KEY"
# Clients refuse to start without a key, also where the server needs none.
NO_KEY = "none"


class Endpoint(NamedTuple):
    url: str
    model: str
    contexts: Mapping[str, int | None]
    """Every model, with its context length if that is known."""
    needs_key: bool
    patience: int
    """The seconds for which a request may be held, and then be silent."""


class Settings(NamedTuple):
    where: str
    text: str


def _opencode(to: Endpoint) -> Settings:
    """OpenCode 2 reads this form of version 1 too."""
    options = {"baseURL": f"{to.url}/v1", "apiKey": f"{{env:{KEY_VARIABLE}}}" if to.needs_key else NO_KEY}
    models = {
        name: {"name": name} | ({"limit": {"context": context, "output": context // 4}} if context else {})
        for name, context in to.contexts.items()
    }
    provider = {"npm": "@ai-sdk/openai-compatible", "name": "sparkctl", "options": options, "models": models}
    document = {
        "$schema": "https://opencode.ai/config.json",
        "model": f"sparkctl/{to.model}",
        "provider": {"sparkctl": provider},
    }
    return Settings("Put this in ~/.config/opencode/opencode.json.", json.dumps(document, indent=2))


def _claude_code(to: Endpoint) -> Settings:
    tiers = (f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("OPUS", "SONNET", "HAIKU"))
    values = {
        "ANTHROPIC_BASE_URL": to.url,
        **dict.fromkeys(["ANTHROPIC_MODEL", *tiers], to.model),
        "API_TIMEOUT_MS": str(1000 * to.patience),
    }
    where = "Run this in the shell in which you start `claude`. The engine must have /v1/messages."
    return Settings(where, _exports(to, values, "ANTHROPIC_AUTH_TOKEN"))


def _codex(to: Endpoint) -> Settings:
    context = to.contexts.get(to.model)
    top = {"model": to.model, "model_provider": "sparkctl", "model_context_window": context}
    provider = {
        "name": "sparkctl",
        "base_url": f"{to.url}/v1",
        "wire_api": "responses",
        "env_key": KEY_VARIABLE if to.needs_key else None,
        "stream_idle_timeout_ms": 1000 * to.patience,
    }

    def lines(values: Mapping[str, object]) -> list[str]:
        return [
            f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in values.items() if value
        ]

    where = "Put this in ~/.codex/config.toml, its first lines above any [table]. The engine must have /v1/responses."
    return Settings(where, "\n".join([*lines(top), "", "[model_providers.sparkctl]", *lines(provider)]))


def _open_webui(to: Endpoint) -> Settings:
    values = {"OPENAI_API_BASE_URL": f"{to.url}/v1", "AIOHTTP_CLIENT_TIMEOUT": str(to.patience)}
    where = (
        "Set this before Open WebUI's first start; after that, it takes the address and the key only in its "
        "admin settings, under Connections. A container reaches a loopback address only with `--network host`."
    )
    return Settings(where, _exports(to, values, "OPENAI_API_KEY"))


def _openai(to: Endpoint) -> Settings:
    call = f"client.chat.completions.create(model={json.dumps(to.model)}, messages=messages)"
    return _python(to, "openai", "OpenAI", f"{to.url}/v1", call, "reply.choices[0].message.content")


def _anthropic(to: Endpoint) -> Settings:
    call = f"client.messages.create(model={json.dumps(to.model)}, max_tokens=256, messages=messages)"
    return _python(
        to,
        "anthropic",
        "Anthropic",
        to.url,
        call,
        '"".join(one.text for one in reply.content if one.type == "text")',
    )


def _python(to: Endpoint, package: str, kind: str, url: str, call: str, answer: str) -> Settings:
    key = f'os.environ["{KEY_VARIABLE}"]' if to.needs_key else f'"{NO_KEY}"'
    lines = [
        *(["import os", ""] if to.needs_key else []),
        f"from {package} import {kind}",
        "",
        f'client = {kind}(base_url="{url}", api_key={key}, timeout={to.patience})',
        'messages = [{"role": "user", "content": "What is the capital of France?"}]',
        f"reply = {call}",
        f"print({answer})",
    ]
    return Settings(f"Run this with Python, after `pip install {package}`.", "\n".join(lines))


def _exports(to: Endpoint, values: Mapping[str, str], key_name: str) -> str:
    lines = [f"export {name}={shlex.quote(value)}" for name, value in values.items()]
    key = f'"${KEY_VARIABLE}"' if to.needs_key else NO_KEY
    return "\n".join([lines[0], f"export {key_name}={key}", *lines[1:]])


CLIENTS: dict[str, Callable[[Endpoint], Settings]] = {
    "opencode": _opencode,
    "claude-code": _claude_code,
    "codex": _codex,
    "open-webui": _open_webui,
    "openai": _openai,
    "anthropic": _anthropic,
}
