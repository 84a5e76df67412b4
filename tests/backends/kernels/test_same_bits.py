"""Whole models: a token's logits depend on the tokens before it, and on nothing else."""

import random
from contextlib import closing

import numpy as np
import pytest

from specchat.backends.llamacpp.model import LlamaModel
from specchat.backends.placement import Placement
from specchat.decoding.contracts import Feed
from specchat.decoding.tokens import as_tokens
from specchat.loading.pair import Pair
from specchat.settings.options import LoadSettings, Settings
from tests.support.kernels import TYPES, needs_kernels
from tests.support.pairs import engine_of, one_reply, together
from tests.support.simulation import random_rivals, rival_paths, run

pytestmark = needs_kernels


def load(path, threads, own_kernels=True, **how):
    return closing(LlamaModel(path, Placement(threads, "cpu", own_kernels=own_kernels, **how)))


def wander(context, luck):
    """Yields sequences with their logits, from passes of mixed widths, branches, slots and cuts."""
    sequences = {slot: luck.choices(range(256), k=luck.choice([1, 9, 70])) for slot in range(3)}
    for slot, tokens in sequences.items():
        context.score([Feed(as_tokens(tokens[: luck.randrange(len(tokens))]), slot=slot, rows=0)])
    for _ in range(14):
        slots, feeds = luck.sample(range(3), luck.choice([1, 1, 2, 3])), []
        context.focus(slots)
        for slot in slots:
            draft = luck.choices(range(256), k=luck.choice([0, 1, 3, 3, 12]))
            rivals = random_rivals(luck, len(draft), min(4, len(draft)) * (len(slots) == 1))
            feeds.append(Feed(as_tokens(sequences[slot]), draft, rivals, slot))
        for feed, rows in zip(feeds, context.score(feeds), strict=True):
            paths = [feed.draft[:n] for n in range(len(feed.draft) + 1)]
            paths += rival_paths(feed)
            before = sequences[feed.slot]
            yield from ((before + path, row.copy()) for path, row in zip(paths, rows, strict=True))
            sequences[feed.slot] = [*before, *luck.choice(paths[-4:]), luck.randrange(256)]


def differences(path, own_kernels, **how):
    """For each row of a wander: the largest difference from one token at a time on one thread."""
    with (
        load(path, 3, own_kernels, **how) as mixed,
        load(path, 1, own_kernels, **how) as single,
        closing(mixed.open(512, slots=3)) as context,
        closing(single.open(512)) as plain,
    ):
        found = []
        for tokens, logits in sorted(wander(context, random.Random(0)), key=lambda pair: pair[0]):
            tokens = as_tokens(tokens)
            for end in range(min(plain.cached(tokens) + 1, len(tokens)), len(tokens) + 1):
                ((expected,),) = plain.score([Feed(tokens[:end])])
            assert expected.std() > 0.3
            found.append(np.abs(logits - expected).max())
        return found


@pytest.mark.parametrize("kind", ["full", "sliding", "experts"])
@pytest.mark.parametrize("weights", [name for name in TYPES if name != "F32"])
def test_logits_are_the_same_across_widths_branches_slots_cuts_and_threads(tiny, kind, weights):
    found = differences(tiny(kind, width=256, weights=weights), own_kernels=True)
    assert len(found) > 50 and not any(found)


def test_llama_cpps_own_routines_fail_that_test(tiny):
    paths = (tiny("full", width=256, weights=weights) for weights in ("F16", "Q4_0"))
    assert any(any(differences(path, own_kernels=False)) for path in paths)


@pytest.mark.parametrize("kind", ["full", "sliding", "experts"])
@pytest.mark.parametrize(("weights", "allowed"), [("F16", 0.02), ("Q4_K", 0.15), ("Q3_K", 0.15)])
def test_logits_are_llama_cpps_within_rounding(tiny, kind, weights, allowed):
    tokens, logits = as_tokens(random.Random(1).choices(range(256), k=40)), []
    for own_kernels in (True, False):
        path = tiny(kind, width=256, weights=weights)
        with load(path, 2, own_kernels) as model, closing(model.open(64)) as context:
            logits.append(context.score([Feed(tokens, rows=40)])[0].copy())
    assert np.median(np.abs(logits[0] - logits[1])) < allowed * logits[1].std()


@pytest.mark.parametrize("temp", [0, 0.8])
def test_a_real_model_gives_plain_decodings_reply_alone_and_among_others(real_models, temp):
    topics = "tides", "yeast", "the abacus"
    with Pair(
        LoadSettings("smollm2-135m:q4_0", "smollm2-135m", ctx_size=256, slots=len(topics))
    ) as pair:
        settings = Settings(temp=temp, seed=5, max_tokens=20)
        requests = [one_reply(pair, settings, f"Tell me about {topic}.") for topic in topics]
        plain = [run(engine_of(pair, "none"), request).tokens for request in requests]
        drafted = [run(engine_of(pair, pair.settings.draft, 5), request) for request in requests]
        assert [tally.tokens for tally in drafted] == plain
        assert all(tally.accepted for tally in drafted)

        assert [tally.tokens for tally in together(pair, requests)] == plain


@pytest.mark.parametrize("kind", ["full", "sliding"])
def test_an_8_bit_cache_gives_the_same_bits_at_any_width(tiny, kind):
    assert not any(differences(tiny(kind, width=256, weights="Q8_0"), True, small_cache=True))


@pytest.mark.parametrize("own_kernels", [True, False])
def test_an_8_bit_cache_is_near_a_16_bit_one_and_outlasts_an_export(tiny, own_kernels):
    tokens, found = as_tokens(random.Random(0).choices(range(256), k=150)), []
    for small in (False, True):
        path = tiny(width=256, weights="Q8_0")
        with (
            load(path, 2, own_kernels, small_cache=small) as model,
            closing(model.open(512, 2)) as context,
        ):
            context.score([Feed(tokens[:-1], rows=0)])
            assert context.import_state(tokens[:-1], context.export_state(0), 1)
            first, copied = (context.score([Feed(tokens, slot=n)])[0].copy() for n in (0, 1))
            np.testing.assert_allclose(first, copied, atol=0 if own_kernels else 0.1, rtol=0)
            found.append(first)
    assert 0 < np.abs(found[0] - found[1]).max() < 0.05 * np.abs(found[0]).max()
