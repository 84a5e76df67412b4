"""Sizes that the options' ranges and help share with the engine. Importing them costs nothing."""

MAX_DRAFT = 63
"""The most guesses that one pass scores for one sequence."""
PENALTY_WINDOW = 64
"""How many of the latest tokens the repeat penalty applies to."""
HEAD_CONTEXT = 2048
"""How many of the latest tokens' hidden states are kept for a head."""
REWIND_STATES = 8
"""Copies of a hybrid model's recurrent state, to take drafts back. One may be 100 MB."""
