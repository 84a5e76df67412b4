"""Sizes that the options' ranges and help share with the engine. Importing them costs nothing."""

MAX_DRAFT = 63
"""The most guesses that one pass scores for one sequence."""
PENALTY_WINDOW = 64
"""How many of the latest tokens the repeat penalty applies to."""
HEAD_CONTEXT = 2048
"""How many of the latest tokens' hidden states are kept for a head."""
REWIND_STATES = 8
"""Copies of a hybrid model's recurrent state, to take drafts back. One may be 100 MB."""
SHORT_CONTEXT = 8192
"""Up to this, a sliding window's layers keep every token, so that rivals can be scored."""
CHECKPOINTS = 3
"""Of a slot's recurrent state or sliding window."""
ROOM_BESIDE = 4096
"""Tokens for each further slot, beside one that is full."""
PROCESSOR_CHUNK, WORKERS_CHUNK, GPU_CHUNK = 64, 128, 512
"""llama.cpp's prefill. A processor reads short chunks as fast, and Ctrl-C waits for only one."""
PROCESSOR_RIVALS, GPU_RIVALS = 4, 12
"""Each rival costs llama.cpp a sequence to keep up, and a processor's passes are narrow."""


def pool_size(capacity: int, slots: int) -> int:
    """Tokens of all slots together. Any one may take `capacity` of them."""
    return capacity + (slots - 1) * min(capacity, ROOM_BESIDE)


def rewind_depth(slots: int) -> int:
    """How many drafted tokens each slot of a hybrid model can take back at no cost."""
    return max(REWIND_STATES // slots - 1, 2)
