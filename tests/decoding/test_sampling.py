from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from specchat.decoding import engine
from specchat.decoding.engine import Engine
from specchat.decoding.events import Request, Sampling
from specchat.decoding.sampling import Sampler, survivors
from specchat.decoding.tokens import as_tokens
from specchat.drafters.model import ModelDrafter
from specchat.errors import UserError
from tests.support.models.vocabulary import byte_tokenizer
from tests.support.simulation import Formula, run

TARGET, DRAFT = 1.2 * np.random.default_rng(3).standard_normal((2, 5, 5))
SETTINGS = [
    Sampling(1.0),
    Sampling(0.6, top_k=3),
    Sampling(1.4, top_p=0.8),
    Sampling(1.5, min_p=0.15),
    Sampling(0.9, top_k=4, top_p=0.9, min_p=0.1, repeat_penalty=1.6),
]


def distribution(logits, sampling, seen=()):
    """The textbook's way, with a full sort."""
    logits = np.array(logits, float)
    for token in set(seen):
        logits[token] *= sampling.repeat_penalty ** (-1 if logits[token] > 0 else 1)
    shares = np.exp((logits - logits.max()) / sampling.temp)
    order = np.argsort(-shares)
    shares[order[sampling.top_k or len(order) :]] = 0
    shares /= shares.sum()
    shares[order[shares[order].cumsum() - shares[order] >= sampling.top_p]] = 0
    shares[shares < sampling.min_p * shares.max()] = 0
    return shares / shares.sum()


def fit_to_target(sampling, replies=1100):
    """The p-value of three-token replies, drafted by a model that disagrees with the target."""
    target, draft = (Formula(lambda past, t=table: t[past[-1]]) for table in (TARGET, DRAFT))
    drafted = Engine(target, byte_tokenizer(), [ModelDrafter("d", draft, 0.1, 5)], draft_length=2)
    seen = Counter(
        tuple(run(drafted, Request([0], sampling, seed, 4)).tokens[:3]) for seed in range(replies)
    )
    expected = {(): replies}
    for _ in range(3):
        expected = {
            (*past, token): count * share
            for past, count in expected.items()
            for token, share in enumerate(
                distribution(TARGET[(0, *past)[-1]], sampling, (0, *past))
            )
            if share
        }
    if not seen.keys() <= expected.keys():
        return 0
    bins = np.zeros((2, len(expected) + 1))
    for index, (reply, count) in enumerate(expected.items()):
        bins[:, index if count >= 5 else -1] += seen[reply], count
    return chisquare(*bins[:, bins[1] > 0]).pvalue


@pytest.mark.parametrize("sampling", SETTINGS)
def test_drafted_replies_follow_the_targets_distribution(sampling):
    assert fit_to_target(sampling) > 0.001


@pytest.mark.parametrize("sampling", SETTINGS[:2])
def test_the_same_test_fails_a_verifier_that_accepts_any_likely_guess(sampling, monkeypatch):
    def lenient(draft, scores, verify=engine.verify):
        scores = scores.copy()
        for row, node in zip(scores, draft.chain, strict=False):
            row[node.guess.token] += 100 * (row[node.guess.token] > row.max() - 1)
        return verify(draft, scores)

    monkeypatch.setattr(engine, "verify", lenient)
    assert fit_to_target(sampling) < 1e-6


def test_the_filters_leave_what_a_full_sort_leaves():
    random = np.random.default_rng(0)
    for _ in range(200):
        logits = (2 * random.standard_normal(500)).astype(np.float32)
        top_k, top_p, min_p = (
            random.choice(x) for x in ([0, 1, 40], [1, 0.9, 0.3], [0, 0.05, 0.5])
        )
        sampling = Sampling(random.uniform(0.7, 2), top_k, top_p, min_p)
        wanted = np.flatnonzero(distribution(logits, sampling))
        assert sorted(survivors(logits, sampling)) == wanted.tolist()


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(1e-30), *SETTINGS])
def test_a_draft_model_with_the_targets_logits_makes_the_targets_draw(sampling):
    logits, tokens = np.random.default_rng(1).standard_normal(300, np.float32), as_tokens([4, 9])
    for seed in range(30):
        sampler = Sampler(sampling, seed)
        assert sampler.rank(logits, tokens[:1], [9])[0][0] == sampler.draw(logits, tokens)


@pytest.mark.parametrize("temp", [0, 1])
def test_logits_that_are_not_numbers_are_an_error(temp):
    with pytest.raises(UserError, match="not a number"):
        Sampler(Sampling(temp), 0).draw(np.full(9, np.nan, np.float32), as_tokens([1]))
