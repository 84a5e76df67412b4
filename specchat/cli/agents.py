"""How each coding agent is told of a server, for one run and with none of its files changed."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from specchat.storage.servers import Server

_PATIENCE_MS = 3_600_000  # A processor may take many minutes to read an agent's first prompt.


@dataclass(frozen=True)
class Setup:
    arguments: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Agent:
    install: str
    setup: Callable[[Server, str, Path], Setup]
    """It takes the server's key, and a folder that lasts for the run."""
    least_context: int
    """With less, its own prompt leaves too little room for the work."""


def _longest_reply(server: Server) -> int:
    """An agent keeps this much of the context free."""
    return min(server.context // 8, 32_000)


def _claude(server: Server, key: str, _: Path) -> Setup:
    models = ("MODEL", *(f"DEFAULT_{size}_MODEL" for size in ("OPUS", "SONNET", "HAIKU")))
    waits = ("API", "CLAUDE_STREAM_FIRST_BYTE", "CLAUDE_STREAM_IDLE")
    environment = {
        "ANTHROPIC_BASE_URL": server.url,
        "ANTHROPIC_AUTH_TOKEN": key,
        "ANTHROPIC_API_KEY": "",
        **{f"CLAUDE_CODE_USE_{cloud}": "" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")},
        **{f"ANTHROPIC_{name}": server.model for name in models},
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(server.context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(_longest_reply(server)),
        **{f"{name}_TIMEOUT_MS": str(_PATIENCE_MS) for name in waits},
    }
    # The user's settings file outranks the environment, and may name another provider.
    public = {name: value for name, value in environment.items() if "AUTH" not in name}
    return Setup(["--settings", json.dumps({"env": public})], environment)


def _codex(server: Server, key: str, _: Path) -> Setup:
    provider = {"name": "specchat", "base_url": f"{server.url}/v1", "env_key": "SPECCHAT_API_KEY"}
    settings = {
        "model": server.model,
        "model_provider": "specchat",
        "model_context_window": server.context,
        "model_auto_compact_token_limit": server.context - 2 * _longest_reply(server),
        **{f"model_providers.specchat.{name}": value for name, value in provider.items()},
    }
    pairs = (("-c", f"{name}={json.dumps(value)}") for name, value in settings.items())
    return Setup([word for pair in pairs for word in pair], {"SPECCHAT_API_KEY": key})


def _opencode(server: Server, key: str, _: Path) -> Setup:
    limit = {"context": server.context, "output": _longest_reply(server)}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{server.url}/v1", "apiKey": key, "timeout": _PATIENCE_MS},
        "models": {server.model: {"limit": limit}},
    }
    models = dict.fromkeys(("model", "small_model"), f"specchat/{server.model}")
    settings = json.dumps({"provider": {"specchat": provider}, **models})
    return Setup((), {"OPENCODE_CONFIG_CONTENT": settings})


def _aider(server: Server, key: str, scratch: Path) -> Setup:
    model, reply = f"openai/{server.model}", _longest_reply(server)
    limits = {"max_input_tokens": server.context - reply, "max_output_tokens": reply}
    about = {model: limits | {"litellm_provider": "openai", "mode": "chat"}}
    (path := scratch / "models.json").write_text(json.dumps(about))
    options = {
        **dict.fromkeys(("model", "weak-model", "editor-model"), model),
        "openai-api-base": f"{server.url}/v1",
        "model-metadata-file": path,
        "timeout": _PATIENCE_MS // 1000,
        "map-refresh": "files",  # Or its map changes the prompt's start at each turn.
    }
    arguments = [f"--{name}={value}" for name, value in options.items()]
    return Setup(arguments, {"AIDER_OPENAI_API_KEY": key})


AGENTS = {
    "claude": Agent("npm install -g @anthropic-ai/claude-code", _claude, 49_152),
    "codex": Agent("npm install -g @openai/codex", _codex, 24_576),
    "opencode": Agent("npm install -g opencode-ai", _opencode, 24_576),
    "aider": Agent("pipx install aider-chat", _aider, 8192),
}
