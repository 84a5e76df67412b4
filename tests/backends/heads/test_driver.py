"""Our guesses against those of llama.cpp's own driver, on the same files and rounds.

`guesses.json` holds the driver's output. To compare with the driver itself too, compile
`driver.cpp` with llama.cpp's `common` library, and set TEST_LLAMA_DRIVER to the program.
"""

import json
import os
import random
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from specchat.decoding.contracts import Ask, Feed
from specchat.decoding.events import Sampling
from specchat.decoding.sampling import Sampler
from specchat.decoding.tokens import as_tokens
from specchat.loading.pair import Pair
from specchat.settings.options import LoadSettings
from tests.support.models.head_models import PAIRS, pair_files
from tests.support.pairs import draft_of

RECORDED = Path(__file__).with_name("guesses.json")
LENGTH = 4


def rounds():
    """Sequences and drafts. Any part of a draft is accepted, and a second turn comes halfway."""
    luck = random.Random(0)
    sequence = luck.choices(range(250), k=30)
    for number in range(14):
        draft = luck.choices(range(250), k=LENGTH)
        yield sequence, draft
        sequence = [*sequence, *draft[: number % (LENGTH + 1)], 250 + number % 5]
        sequence += luck.choices(range(250), k=20 * (number == 6))


def our_guesses(target, head):
    with Pair(LoadSettings(target, head, device="cpu")) as pair:
        drafter, found = draft_of(pair, head).drafter, []
        for sequence, draft in rounds():
            if pair.context.cached(as_tokens(sequence)) < len(sequence) - 1:
                pair.context.score([Feed(as_tokens(sequence[:-1]), rows=0)])
            ask, chain = Ask(as_tokens(sequence), (), Sampler(Sampling(), 0), limit=LENGTH), []
            while len(chain) < LENGTH:
                (proposal,) = drafter.propose([replace(ask, path=tuple(chain))])
                assert proposal.chain
                chain += [guess.token for guess in proposal.chain]
            found.append(" ".join(map(str, chain)))
            pair.context.score([Feed(as_tokens(sequence), draft)])
    return found


@pytest.mark.parametrize("kind", PAIRS)
def test_the_chain_is_the_drivers_across_rejections_and_a_second_turn(kind, tmp_path):
    target, head = pair_files(tmp_path, kind)
    recorded = json.loads(RECORDED.read_text())
    if driver := os.environ.get("TEST_LLAMA_DRIVER"):
        lines = "".join(" ".join(map(str, [*s, "|", *d, "\n"])) for s, d in rounds())
        name = "draft-" + kind.split()[0].replace("assistant", "mtp")
        printed = subprocess.check_output(
            [driver, target, head, name, str(LENGTH)], input=lines.encode()
        )
        assert [line.strip() for line in printed.decode().splitlines()] == recorded[kind]
    assert our_guesses(target, head) == recorded[kind]
    assert len(set(recorded[kind])) >= 10
