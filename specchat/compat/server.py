"""The first release's protocols, whose functions took a pair and its defaults."""

from typing import Any

from specchat.compat.adapters import Pair, llm_of
from specchat.server.dialects import exchange, llamacpp, openai


def model_id(pair: Pair) -> str:
    return llm_of(pair).public_name


def check_size(pair: Pair, field: str, *texts: str) -> None:
    exchange.check_size(llm_of(pair), field, *texts)


def chat_exchange(pair: Pair, defaults: Any, data: bytes) -> Any:
    return openai.chat_exchange(llm_of(pair, defaults), data)


def completion_exchange(pair: Pair, defaults: Any, data: bytes) -> Any:
    return openai.completion_exchange(llm_of(pair, defaults), data)


class OpenAIExchange(openai.OpenAIExchange):
    def __init__(self, pair: Pair, body: Any, request: Any, predicted: str | None) -> None:
        super().__init__(llm_of(pair), body, request, predicted)


class InfillExchange(llamacpp.InfillExchange):
    def __init__(self, pair: Pair, defaults: Any, data: bytes) -> None:
        super().__init__(llm_of(pair, defaults), data)
