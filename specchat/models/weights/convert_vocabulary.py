"""Carries a byte-level BPE tokenizer and its chat template into a GGUF file."""

from pathlib import Path
from typing import Any

import gguf

from specchat.errors import UnsupportedModelError
from specchat.models.weights.folder import generation_config, read_json
from specchat.text.tokenizer import ENDS_KEY

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp knows each way of splitting text by a name. A wrong one would change the tokens.
_PRE_TOKENIZERS: dict[tuple[str, ...], str] = {
    ("bytes and words",): "gpt-2",
    ("single digits", "bytes and words"): "smollm",
    (_WORDS % r"\p{N}{1,3}", "bytes"): "llama-bpe",
    (_WORDS % r"\p{N}", "bytes"): "qwen2",
}


def pre_tokenizer(tokenizer: dict[str, Any]) -> str:
    """llama.cpp's name for the way that this `tokenizer.json` splits text."""
    splitter = tokenizer.get("pre_tokenizer") or {}
    name = _PRE_TOKENIZERS.get(tuple(map(_describe, splitter.get("pretokenizers", [splitter]))))
    if name is None or "merges" not in tokenizer["model"]:
        raise UnsupportedModelError("its tokenizer is not a known kind of byte-level BPE")
    return name


def _describe(step: dict[str, Any]) -> str:
    if step.get("type") == "ByteLevel" and not step.get("add_prefix_space"):
        return "bytes and words" if step.get("use_regex", True) else "bytes"
    if step.get("type") == "Digits" and step.get("individual_digits"):
        return "single digits"
    return str(step.get("pattern", {}).get("Regex"))


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    settings = read_json(folder / "tokenizer_config.json", required=False)

    entries = {
        id_: (text, gguf.TokenType.NORMAL) for text, id_ in tokenizer["model"]["vocab"].items()
    }
    for added in tokenizer.get("added_tokens", []):
        control = added["special"] or added["content"].startswith("<|")
        kind = gguf.TokenType.CONTROL if control else gguf.TokenType.USER_DEFINED
        entries[added["id"]] = (added["content"], kind)
    rows = [
        entries.get(n, (f"[PAD{n}]", gguf.TokenType.UNUSED)) for n in range(config["vocab_size"])
    ]
    ids = {text: id_ for id_, (text, _) in entries.items()}
    merges = tokenizer["model"]["merges"]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer(tokenizer))
    writer.add_token_list([text for text, _ in rows])
    writer.add_token_types([kind for _, kind in rows])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])

    def named(key: str) -> int | None:
        value = settings.get(key)
        return ids.get(value["content"] if isinstance(value, dict) else value)

    bos = next(
        (id_ for id_ in (named("bos_token"), config.get("bos_token_id")) if id_ is not None), None
    )
    if bos is not None:
        writer.add_bos_token_id(bos)
    writer.add_add_bos_token(
        bos is not None and _opens_with_control(tokenizer.get("post_processor"))
    )
    ends = [named("eos_token")]
    for source in (generation_config(folder), config):
        listed = source.get("eos_token_id")
        ends += listed if isinstance(listed, list) else [listed]
    setters = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    distinct = dict.fromkeys(end for end in ends if end is not None)
    for add, end in zip(setters, distinct, strict=False):
        add(end)
    writer.add_string(ENDS_KEY, " ".join(map(str, distinct)))

    separate = folder / "chat_template.jinja"
    template = separate.read_text("utf-8") if separate.exists() else settings.get("chat_template")
    if template:
        writer.add_chat_template(template)


def _opens_with_control(processor: dict[str, Any] | None) -> bool:
    processor = processor or {}
    steps = processor.get("processors", [processor])
    return any("SpecialToken" in step.get("single", [{}])[0] for step in steps)
