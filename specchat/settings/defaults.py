"""Defaults that depend on the task or the model, for the options that are left on `auto`."""

PROSE_TEMP, CODE_TEMP = 0.7, 0.0
COMPLETION_LENGTH = 256
DEFAULT_CONTEXT = 8192
"""Tokens, where the model was trained on at least as many."""
KEEP_ALIVE = 300
"""Seconds, for a command at a terminal and for a server's further models."""
STREAMS = 8
"""Replies that a program's model, or one in the resident process, decodes at once."""
MAX_STEPS = 16
"""Replies in a row that may call tools."""
