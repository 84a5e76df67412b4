"""Keeps escape codes in users' and models' text from reaching a terminal as codes."""

_PICTURES: dict[int, str | None] = {
    **{code: chr(0x2400 + code) for code in range(32) if chr(code) not in "\n\t"},
    **{code: f"\\x{code:02x}" for code in range(0x7F, 0xA0)},
    **dict.fromkeys(range(0xD800, 0xE000), "?"),  # Bytes of a file name that are not text.
    ord("\r"): None,
}


def visible(text: str) -> str:
    """Control characters become their pictures, such as ␛."""
    return text.translate(_PICTURES)


def one_line(text: str) -> str:
    return visible(text).replace("\n", "␊")
