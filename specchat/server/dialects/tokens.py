"""llama.cpp's routes that need no pass: the model's properties, its tokens and its template."""

from pydantic import BaseModel, Field

from specchat import __version__
from specchat.server.bodies import parsed
from specchat.server.dialects.exchange import Chunk
from specchat.server.dialects.openai import chat_of
from specchat.server.models import ServedModel
from specchat.server.refusals import RefusalError
from specchat.settings.defaults import PROSE_TEMP

_CAPABILITIES = ("tools", "tool_calls", "parallel_tool_calls", "system_role", "string_content")


class _Text(BaseModel):
    content: str = Field("", max_length=2 << 20)
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class _Tokens(BaseModel):
    tokens: list[int] = []


def properties(llm: ServedModel, _: bytes) -> Chunk:
    settings, tokenizer = llm.settings.with_recommended(llm.info.sampling), llm.tokenizer
    sampling = {
        name: vars(settings)[name] for name in ("top_k", "top_p", "min_p", "repeat_penalty")
    }
    sampling["temperature"] = PROSE_TEMP if settings.temp is None else settings.temp
    return {
        "default_generation_settings": {"n_ctx": llm.info.capacity, "params": sampling},
        "total_slots": llm.slots,
        "model_alias": llm.public_name,
        "model_path": llm.info.weights_name,
        "modalities": {"vision": llm.sees, "audio": False},
        "chat_template": tokenizer.chat_template or "",
        # Whatever a template lacks is written into its messages.
        "chat_template_caps": {f"supports_{name}": True for name in _CAPABILITIES},
        "bos_token": tokenizer.bos_text,
        "eos_token": tokenizer.eos_text,
        "build_info": f"specchat {__version__}",
    }


def tokenize(llm: ServedModel, data: bytes) -> Chunk:
    body = parsed(_Text, data)
    tokens = llm.tokenizer.split(body.content, body.parse_special)
    tokens = llm.tokenizer.started(tokens) if body.add_special else tokens
    if not body.with_pieces:
        return {"tokens": tokens}
    pieces = zip(tokens, map(_text_or_bytes, _pieces(llm, tokens)), strict=True)
    return {"tokens": [{"id": token, "piece": piece} for token, piece in pieces]}


def detokenize(llm: ServedModel, data: bytes) -> Chunk:
    tokens, size = parsed(_Tokens, data).tokens, len(llm.tokenizer.pieces)
    if not all(0 <= token < size for token in tokens):
        raise RefusalError(400, f"'tokens' takes ids from 0 to {size - 1}.", "tokens")
    return {"content": b"".join(_pieces(llm, tokens)).decode(errors="replace")}


def apply_template(llm: ServedModel, data: bytes) -> Chunk:
    return {"prompt": llm.service.render(chat_of(llm, data)[1]).text}


def _pieces(llm: ServedModel, tokens: list[int]) -> list[bytes]:
    names = {token: name.encode() for name, token in llm.tokenizer.controls.items()}
    return [names.get(token) or llm.tokenizer.pieces[token] for token in tokens]


def _text_or_bytes(piece: bytes) -> str | list[int]:
    text = piece.decode(errors="ignore")
    return text if text.encode() == piece else [*piece]
