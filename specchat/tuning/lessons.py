"""Chooses what the draft learns from in each step."""

import random
from collections.abc import Sequence
from typing import TypeAlias

from specchat.tuning.examples import Example

Lesson: TypeAlias = list[tuple[Example, int]]
"""Examples, each with the place from which the draft reads it."""

_TOKENS = 600  # Of replies, in a step.
_MOST_PASSES = 2
_PROMPT_READ = (48, 48, 96, 160)  # Tokens. A system prompt is the same every time.


def lessons_from(
    new: Sequence[Example], every: Sequence[Example], luck: random.Random
) -> list[Lesson]:
    """All that is new, and then a revision of everything, of which time may allow only a part."""
    order = luck.sample(new, len(new))
    for _ in range(_MOST_PASSES - 1):
        order += luck.sample(every, len(every))
    lessons: list[Lesson] = []
    tokens = _TOKENS
    for example in order:
        if tokens >= _TOKENS:
            lessons.append([])
            tokens = 0
        lessons[-1].append((example, max(example.origin - luck.choice(_PROMPT_READ), 0)))
        tokens += len(example.likeliest)
    return lessons
