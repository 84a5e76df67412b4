"""The tokenizer inside a GGUF file."""

import ctypes
import re

import llama_cpp as llama

from specchat.backends.llamacpp.kernels.install import ggml_library
from specchat.backends.llamacpp.library import metadata
from specchat.text.tokenizer import ENDS_KEY, Infill, Tokenizer, any_of, split_inner

_CONTROL = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN
# Markers of channels and calls that llama.cpp counts as text, and would find in a user's text.
_MARKER = re.compile(rb"<\|[^\s<>]+>|<[^\s<>]+\|>")


def read_tokenizer(model: llama.llama_model_p) -> Tokenizer:
    vocab = llama.llama_model_get_vocab(model)
    assert vocab is not None

    def tokenise(text: str, controls: bool) -> list[int]:
        data = text.encode(errors="replace")
        tokens = (llama.llama_token * (len(data) + 4))()
        count = llama.llama_tokenize(vocab, data, len(data), tokens, len(tokens), False, controls)
        return list(tokens[:count])

    def name(token: int) -> str:
        return (
            llama.llama_vocab_get_text(vocab, token).decode(errors="replace") if token >= 0 else ""
        )

    pieces = _pieces(vocab)
    markers = {
        piece.decode(errors="replace"): token
        for token, piece in enumerate(pieces)
        if piece.endswith(b">")
        and _MARKER.fullmatch(piece)
        and llama.llama_vocab_get_attr(vocab, token) & llama.LLAMA_TOKEN_ATTR_USER_DEFINED
    }
    inside_marker = re.compile(f"(?<=<)(?={any_of(name[1:] for name in markers).pattern})")

    def split(text: str, controls: bool) -> list[int]:
        first, *rest = [text] if controls or not markers else inside_marker.split(text)[::2]
        later = (token for part in rest for token in split_inner(tokenise, part, False))
        return [*tokenise(first, controls), *later]

    for token in markers.values():
        pieces[token] = b""
    silent = [token for token, piece in enumerate(pieces) if not piece]
    controls = {name(t): t for t in silent if llama.llama_vocab_get_attr(vocab, t) & _CONTROL}
    size = len(pieces)
    while llama.llama_vocab_get_attr(vocab, size - 1) & llama.LLAMA_TOKEN_ATTR_UNUSED:
        size -= 1
    bos, eos = llama.llama_vocab_bos(vocab), llama.llama_vocab_eos(vocab)
    last = (*silent, eos, llama.llama_vocab_eot(vocab))
    ends = {token for token in last if token >= 0 and llama.llama_vocab_is_eog(vocab, token)}
    ends |= {*map(int, metadata(model, ENDS_KEY).split())}
    infill = (
        llama.llama_vocab_fim_pre(vocab),
        llama.llama_vocab_fim_suf(vocab),
        llama.llama_vocab_fim_mid(vocab),
    )
    for_files = (llama.llama_vocab_fim_rep(vocab), llama.llama_vocab_fim_sep(vocab))
    count = ctypes.c_int32()
    suppressed = llama.llama_vocab_get_suppress_tokens(vocab, ctypes.pointer(count))
    template = llama.llama_model_chat_template(model, None)
    return Tokenizer(
        split=split,
        pieces=pieces[:size],
        controls=controls | markers,
        ends=frozenset(ends),
        start=bos if llama.llama_vocab_get_add_bos(vocab) and bos >= 0 else None,
        infill=Infill(*infill, *(t if t >= 0 else None for t in for_files))
        if min(infill) >= 0
        else None,
        chat_template=template.decode(errors="replace") if template else None,
        bos_text=name(bos),
        eos_text=name(eos),
        suppressed=frozenset(suppressed[: count.value]),
    )


def _pieces(vocab: llama.llama_vocab_p) -> list[bytes]:
    # The bindings' own function gives up the GIL at each call, which takes longer than the call.
    to_piece = ctypes.PyDLL(ggml_library()._name).llama_token_to_piece
    handle, buffer, pieces = ctypes.c_void_p(vocab), ctypes.create_string_buffer(256), []
    for token in range(llama.llama_vocab_n_tokens(vocab)):
        while (length := to_piece(handle, token, buffer, len(buffer), 0, False)) < 0:
            buffer = ctypes.create_string_buffer(-length)
        pieces.append(buffer.raw[:length])
    return pieces
