"""One suite for both backends and every kind of architecture."""

import random
from dataclasses import replace

import numpy as np
import pytest

from specchat.decoding.contracts import Feed
from specchat.decoding.engine import Engine
from specchat.decoding.events import Request, Sampling
from specchat.decoding.tokens import as_tokens
from specchat.loading.pair import Pair
from specchat.settings.options import LoadSettings
from tests.support.models.architectures import KINDS
from tests.support.pairs import DEVICE
from tests.support.simulation import Guesser, Timed, random_rivals, rival_paths, run

MODELS = [(kind, backend) for backend in ("llamacpp", "pytorch") for kind in KINDS]
MODELS += [(kind, "pytorch") for kind in ("mistral", "gemma2", "gpt2")]


@pytest.fixture(scope="module", params=MODELS, ids="-".join)
def pair(request, tiny):
    dtype = "float32" if request.param[1] == "pytorch" else "auto"
    with Pair(
        LoadSettings(str(tiny(*request.param)), "none", dtype=dtype, device=DEVICE, slots=3)
    ) as pair:
        pair.kind = request.param[0]
        yield pair


@pytest.fixture
def afresh(pair):
    """Logits after a sequence that is read from nothing."""
    context = pair.target.open(1024)

    def logits(tokens):
        context.clear()
        return context.score([Feed(as_tokens(tokens))])[0][0].copy()

    pair.context.clear()
    yield logits
    context.close()


def test_logits_depend_only_on_the_sequence_whatever_came_before(pair, afresh):
    luck, context = random.Random(0), pair.context
    sequences = {slot: luck.choices(range(256), k=12) for slot in range(3)}
    for _ in range(24):
        slots, feeds = luck.sample(range(3), luck.choice([1, 1, 2, 3])), []
        if luck.random() < 0.3:
            context.focus(slots)
        for slot in slots:
            draft = luck.choices(range(256), k=luck.choice([0, 1, 3, 11]))
            count = min(context.max_rivals, len(draft)) if len(slots) == 1 else 0
            rivals = random_rivals(luck, len(draft), count)
            feeds.append(Feed(as_tokens(sequences[slot]), draft, rivals, slot))
        for feed, rows in zip(feeds, context.score(feeds), strict=True):
            paths = [feed.draft[:n] for n in range(len(feed.draft) + 1)]
            paths += rival_paths(feed)
            before = sequences[feed.slot]
            np.testing.assert_allclose(rows, [afresh(before + p) for p in paths], atol=2e-3)
            kept = before + luck.choice(paths)
            if luck.random() < 0.15:  # As after /undo.
                kept = kept[: luck.randrange(len(kept))]
            sequences[feed.slot] = [*kept, luck.randrange(256)]


def test_the_model_remembers_enough_for_these_tests_to_fail(afresh):
    assert np.abs(afresh([1, 2, 3, 4]) - afresh([1, 9, 3, 4])).max() > 0.02


def test_a_long_prompt_is_read_in_pieces_and_only_scored_rows_come_back(pair, afresh):
    tokens = random.Random(1).choices(range(256), k=900)
    pair.context.score([Feed(as_tokens(tokens[:333]), rows=0)])
    assert pair.context.cached(as_tokens(tokens)) == 333
    (rows,) = pair.context.score([Feed(as_tokens(tokens[:-2]), tokens[-2:])])
    assert rows.shape == (3, len(pair.tokenizer.pieces))
    np.testing.assert_allclose(rows[-1], afresh(tokens), atol=2e-3)


@pytest.mark.parametrize(("temp", "length"), [(0, None), (0.8, None), (0, 13), (0.8, 1)])
def test_rejected_drafts_and_trees_leave_the_text_of_plain_decoding(pair, temp, length):
    prompt = [*b"It was a dark and stormy night"]
    endless = replace(pair.tokenizer, ends=frozenset())
    request = Request(prompt, Sampling(temp), seed=3, max_tokens=50)
    plain = run(Engine(pair.context, endless), request).tokens
    target = Timed(pair.context)
    guesser = Guesser([*prompt, *plain], 0.6, target.clock)
    drafted = run(target.engine(endless, [guesser], length=length), request)
    assert drafted.tokens == plain
    assert 0 < drafted.accepted < drafted.drafted
    if length is None and pair.context.max_rivals:
        assert any(feed.rivals for feeds in target.passes for feed in feeds)


def test_only_a_recurrent_model_reports_a_cost_for_a_rollback(pair):
    tokens = as_tokens(range(20))
    pair.context.score([Feed(tokens[:10], [10, 11, *[99] * 8])])  # Too long to be free.
    pair.context.score([Feed(tokens[:13])])
    assert (pair.context.rewind_s > 0) == (pair.kind in ("recurrent", "hybrid"))
