"""A byte-level tokenizer for models that are built in tests."""

import json

from specchat.text.tokenizer import Tokenizer

CONTROLS = [
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<|fim_prefix|>",
    "<|fim_suffix|>",
    "<|fim_middle|>",
]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
BYTES = [bytes([byte]) for byte in range(256)]
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
ALPHABET = {b: chr(b) for b in _PRINTABLE} | {b: chr(256 + n) for n, b in enumerate(_OTHERS)}


def write_tokenizer(folder, more=(), template=CHATML, infill=False, pieces=BYTES, markers=()):
    """Ids are `pieces`, one merge, `more`, and then the controls. Returns the controls' ids."""
    spelled = ["".join(ALPHABET[b] for b in piece) for piece in (*pieces, b"\xfe\xff", *more)]
    names = [*CONTROLS[: 6 if infill else 3], *markers]
    controls = {name: len(spelled) + n for n, name in enumerate(names)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": id_, "content": name, "special": True, **flags} for name, id_ in controls.items()
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {text: id_ for id_, text in enumerate(spelled)},
            "merges": [["þ", "ÿ"]],
        },
    }
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|im_end|>",
        "chat_template": template,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return controls


def byte_tokenizer(**fields):
    """The same idea with no library: a token for each byte, and then the controls."""
    controls = {name: 256 + n for n, name in enumerate(CONTROLS)}

    def split(text, parse_controls):
        parts = tokenizer.control_pattern.split(text) if parse_controls else [text]
        return [
            token
            for n, part in enumerate(parts)
            for token in ([controls[part]] if n % 2 else part.encode())
        ]

    pieces = BYTES + [b""] * len(controls)
    tokenizer = Tokenizer(split, pieces, controls, frozenset({256, 258}), **fields)
    return tokenizer
