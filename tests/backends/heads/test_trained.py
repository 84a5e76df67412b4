"""A random head is accepted by chance however it is wired. A trained one shows the wiring."""

import numpy as np
import pytest

from specchat.backends.llamacpp.heads.hidden import HiddenStates
from specchat.decoding.contracts import Feed
from specchat.decoding.events import Request
from specchat.decoding.tokens import as_tokens
from specchat.loading.pair import Pair
from specchat.settings.options import LoadSettings
from tests.support.models.architectures import VOCABULARY
from tests.support.models.head_models import LAYERS, WIDTH, qwen35
from tests.support.pairs import described, engine_of
from tests.support.simulation import run

# Each pair of letters stands once in the cycle, so the next letter depends on the last two.
CYCLE = b"aabacadbbcbdccdd"
HEAD = f"blk.{LAYERS}."


def text(start, length):
    return [CYCLE[(start + n) % len(CYCLE)] for n in range(length)]


def fit(inputs, outputs):
    """Ridge regression."""
    gram = inputs.T @ inputs + 0.1 * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, inputs.T @ outputs).T.astype(np.float32, order="C")


def normed(rows):
    return rows / np.sqrt((rows**2).mean(axis=1, keepdims=True))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The target's output layer learns the language, and the head to predict the next state."""
    folder, ones = tmp_path_factory.mktemp("trained"), np.ones(WIDTH, np.float32)
    embedding = np.random.default_rng(0).standard_normal((VOCABULARY, WIDTH), np.float32)
    norms = ("output_norm", f"{HEAD}nextn.enorm", f"{HEAD}nextn.hnorm")
    fixed = {"token_embd.weight": embedding, **{f"{name}.weight": ones for name in norms}}
    for name, columns in (("attn_output", WIDTH), ("ffn_down", 2 * WIDTH)):
        fixed[f"{HEAD}{name}.weight"] = np.zeros((WIDTH, columns), np.float32)
    samples = []
    with Pair(
        LoadSettings(str(qwen35(folder / "raw.gguf", fixed=fixed)), "mtp", device="cpu")
    ) as pair:
        for start in range(len(CYCLE)):
            tokens = as_tokens(text(start, 200))
            pair.context.score([Feed(tokens, rows=0)])
            states = pair.context.listeners[0].rows(0, 0, len(tokens))
            samples.append((states[7:-2], tokens[8:-1], states[8:-1], tokens[9:]))
    before, token, state, following = map(np.concatenate, zip(*samples, strict=True))
    fixed["output.weight"] = fit(state, 10 * np.eye(VOCABULARY)[following])
    fixed[f"{HEAD}nextn.eh_proj.weight"] = fit(np.hstack([normed(embedding[token]), before]), state)
    return str(qwen35(folder / "trained.gguf", fixed=fixed))


def acceptance(model, length):
    with Pair(LoadSettings(model, lookup=False, draft_length=length, device="cpu")) as pair:
        assert described(pair).endswith("drafted by mtp")
        request = Request(text(3, 20), max_tokens=120)
        drafted = run(engine_of(pair), request)
    assert drafted.tokens == text(23, 120)
    return drafted.acceptance


@pytest.mark.parametrize("length", [1, 3])
def test_a_trained_head_is_accepted(trained, length):
    assert acceptance(trained, length) >= 0.9


def test_it_fails_when_its_hidden_states_are_shifted_by_one(trained, monkeypatch):
    rows = HiddenStates.rows

    def shifted(self, slot, start, end):
        return rows(self, slot, 0, end)[np.maximum(np.arange(start, end) - 1, 0)]

    monkeypatch.setattr(HiddenStates, "rows", shifted)
    assert acceptance(trained, 1) < 0.7
