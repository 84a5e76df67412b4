"""A transformers tokenizer, seen through specchat's `Tokenizer`."""

import json
import re
import threading
from collections.abc import Callable
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

from specchat.text.tokenizer import Infill, Tokenizer

_INFILL_NAMES = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    ("<\uff5cfim▁begin\uff5c>", "<\uff5cfim▁hole\uff5c>", "<\uff5cfim▁end\uff5c>"),
    ("▁<PRE>", "▁<SUF>", "▁<MID>"),
)
# Models write these to end a turn or a file, whether or not their settings say so.
_END_NAMES = (
    *("<|endoftext|>", "<|im_end|>", "<|eot_id|>", "<end_of_turn>"),
    *("<|fim_pad|>", "<|file_sep|>", "▁<EOT>"),
    *("<|eom_id|>", "<turn|>", "<|tool_response>", "<|return|>", "<|call|>"),
)
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


def wrap_tokenizer(source: Any, model: Any) -> Tokenizer:
    size = model.config.get_text_config().vocab_size
    if max(source.added_tokens_decoder, default=0) >= size:
        _drop_added_tokens(source, size)
    vocabulary: dict[str, int] = source.get_vocab()
    infill = next((names for names in _INFILL_NAMES if all(n in vocabulary for n in names)), ())
    added = source.added_tokens_decoder
    unmarked = [
        t.content
        for t in added.values()
        if not t.special and (t.content.startswith("<|") or t.content in infill)
    ]
    if unmarked:  # Or users' text could spell them.
        source.add_tokens(unmarked, special_tokens=True)
    controls = {t.content: id_ for id_, t in added.items() if t.special or t.content in unmarked}

    to_bytes = _piece_decoder(source)
    pieces = [b""] * min(max(vocabulary.values()) + 1, size)
    for name, id_ in vocabulary.items():
        if id_ < len(pieces) and name not in controls:
            pieces[id_] = name.encode() if id_ in added else to_bytes(name)

    lock = threading.Lock()  # Each call sets a mode on the shared tokenizer.

    def split(text: str, parse_controls: bool) -> list[int]:
        text = text.encode(errors="replace").decode()
        with lock:
            options = {"add_special_tokens": False, "split_special_tokens": not parse_controls}
            return list(source.encode(text, **options))

    listed = model.generation_config.eos_token_id
    ends = {*(listed if isinstance(listed, list) else [listed]), source.eos_token_id}
    ends |= {controls.get(name) for name in _END_NAMES}
    prefix, suffix, middle = (vocabulary[name] for name in infill) if infill else (0, 0, 0)
    for_files = [
        controls.get(f"<|{name}|>", controls.get(f"<{name}>")) for name in ("repo_name", "file_sep")
    ]
    template = source.chat_template
    return Tokenizer(
        split=split,
        pieces=pieces,
        controls=controls,
        ends=frozenset(end for end in ends if end is not None),
        start=source.bos_token_id if source.encode("a")[0] == source.bos_token_id else None,
        infill=Infill(prefix, suffix, middle, *for_files) if infill else None,
        chat_template=template.get("default") if isinstance(template, dict) else template,
        bos_text=source.bos_token or "",
        eos_text=source.eos_token or "",
        suppressed=frozenset(model.generation_config.suppress_tokens or ()),
    )


def _drop_added_tokens(source: Any, size: int) -> None:
    """Those that the weights have no row for, so that their text is split as any other."""
    whole = json.loads(source.backend_tokenizer.to_str())
    whole["added_tokens"] = [token for token in whole["added_tokens"] if token["id"] < size]
    source._tokenizer = source.backend_tokenizer.from_str(json.dumps(whole))


def _piece_decoder(source: Any) -> Callable[[str], bytes]:
    """A vocabulary spells bytes in GPT-2's alphabet, or in SentencePiece's way."""
    decoder = getattr(getattr(source, "backend_tokenizer", None), "decoder", None)
    if decoder is not None and b"ByteLevel" in decoder.__getstate__():
        alphabet = {ord(char): byte for byte, char in bytes_to_unicode().items()}
        return lambda name: name.translate(alphabet).encode("latin-1", "replace")

    def sentencepiece(name: str) -> bytes:
        byte = _BYTE_TOKEN.fullmatch(name)
        return bytes.fromhex(byte[1]) if byte else name.replace("▁", " ").encode()

    return sentencepiece
