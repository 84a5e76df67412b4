"""A state that comes from disk gives what reading the prompt would have given."""

import os
import random
import shutil
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest

import specchat
from specchat.backends.llamacpp.model import LlamaModel
from specchat.backends.placement import Placement
from specchat.decoding.contracts import Feed
from specchat.decoding.tokens import as_tokens
from specchat.storage import prompts
from tests.backends.kernels.test_same_bits import wander
from tests.support.kernels import needs_kernels
from tests.support.models.architectures import KINDS
from tests.support.models.head_models import PAIRS, pair_files
from tests.support.pairs import DEVICE, draft_of, pair_of

TEXT = "".join(random.Random(0).choices("abcdefgh \n", k=400))
MODELS = [(kind, backend) for backend in ("llamacpp", "pytorch") for kind in KINDS]
MODELS += [("gemma2", "pytorch")]


@dataclass
class Reply:
    tokens: tuple
    logits: np.ndarray

    def __eq__(self, other):
        return self.tokens == other.tokens and np.allclose(self.logits, other.logits, atol=1e-3)


def ask(model, prompt, cache=True, raw=False, **options):
    """How much needed no reading, and the reply with the logits after it, from a new pair."""
    options = {"draft": "none", "prompt_cache_after": 0, "device": DEVICE} | options
    if os.path.isdir(model):
        options["dtype"] = "float32"
    with specchat.load(model, prompt_cache=cache, **options) as llm:
        stream = llm.generate(prompt, raw=raw, seed=1, max_tokens=12)
        tokens = stream.result().tokens
        ((logits,),) = pair_of(llm).context.score(
            [Feed(as_tokens([*stream.request.prompt, *tokens]))]
        )
        return stream.tally.cached, Reply(tokens, logits.copy())


@pytest.mark.parametrize(("kind", "backend"), MODELS)
def test_a_second_question_reads_little_and_gets_the_cold_reply(tiny, kind, backend):
    model, drafting = tiny(kind, backend), {"draft": "lookup", "draft_length": 3}
    assert ask(model, f"{TEXT} Why?")[0] == 0
    cached, reply = ask(model, f"{TEXT} How so?", **drafting)
    assert cached > len(TEXT) - 64
    assert (0, reply) == ask(model, f"{TEXT} How so?", cache=False)
    if kind in ("full", "experts"):  # The others forget what is far back.
        assert reply != ask(model, f"{TEXT[:300][::-1]}{TEXT[300:]} How so?", cache=False)[1]


@pytest.mark.parametrize("kind", ["sliding", "hybrid"])
def test_a_state_that_cannot_be_cut_serves_only_whole_and_learns_where_prompts_part(tiny, kind):
    model, (first, second, third) = tiny(kind), (TEXT + letter * 150 for letter in "xyz")
    ask(model, first)
    assert ask(model, second) == ask(model, second, cache=False)
    cached, reply = ask(model, third)
    assert cached >= len(TEXT) and reply == ask(model, third, cache=False)[1]


@pytest.mark.parametrize("kind", PAIRS)
def test_a_head_drafts_on_after_a_restored_prompt(kind, tmp_path):
    target, head = pair_files(tmp_path, kind, weights="Q8_0")
    ask(target, f"{TEXT} Why?", draft=head)
    cached, reply = ask(target, f"{TEXT} How?", draft=head, draft_length=2)
    assert cached > len(TEXT) - 64
    assert reply.tokens == ask(target, f"{TEXT} How?", cache=False)[1].tokens


@needs_kernels
@pytest.mark.parametrize("kind", ["full", "sliding"])
def test_cells_that_lie_out_of_order_come_back_with_the_same_bits(tiny, kind):
    path = tiny(kind, width=256, weights="F16")
    with (
        closing(LlamaModel(path, Placement(2, "cpu"))) as model,
        closing(model.open(512, slots=3)) as mixed,
        closing(model.open(256)) as other,
    ):
        for _ in wander(mixed, random.Random(0)):
            pass
        for slot in range(3):
            held = mixed._slots[slot].held
            assert other.import_state(held, mixed.export_state(slot), 0)
            tokens = as_tokens([*held, 7])
            expected = mixed.score([Feed(tokens, slot=slot)])[0].copy()
            assert other.cached(tokens) == len(held)
            np.testing.assert_array_equal(other.score([Feed(tokens)])[0], expected)


def test_the_draft_model_is_restored_too(tiny):
    options = {"draft": tiny("experts"), "draft_length": 2, "prompt_cache_after": 0}
    ask(tiny(), f"{TEXT} Why?", **options)
    with specchat.load(tiny(), prompt_cache=True, **options) as llm:
        prompt = (stream := llm.generate(f"{TEXT} How?", max_tokens=1)).request.prompt
        stream.result()  # The draft reads nothing before the second token.
        assert draft_of(pair_of(llm)).context.cached(as_tokens(prompt)) > len(TEXT)


def test_other_weights_in_the_same_file_are_a_miss(tiny, tmp_path):
    model = shutil.copy(tiny(), tmp_path / "model.gguf")
    ask(model, TEXT)
    stat, data = model.stat(), model.read_bytes()
    model.write_bytes(data[:-4] + bytes(4))
    os.utime(model, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert ask(model, TEXT)[0] == 0 < ask(model, TEXT)[0]


def test_another_number_type_is_a_miss(tiny):
    ask(tiny("full", "pytorch"), TEXT)
    options = {"dtype": "bfloat16", "prompt_cache": True, "prompt_cache_after": 0}
    with specchat.load(tiny("full", "pytorch"), max_tokens=1, **options) as llm:
        (stream := llm.generate(TEXT)).result()
    assert stream.tally.cached == 0


def test_any_damage_is_only_a_miss(tiny):
    _, reply = ask(tiny(), TEXT)
    (entry,) = prompts.entries()
    data, luck = entry.path.read_bytes(), random.Random(0)
    places = [*luck.sample(range(150), 8), 300, len(data) // 2, len(data) - 1]
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in places]
    newer = data.replace(b'"version": 1', b'"version": 2', 1)
    for damaged in (*flipped, newer, b"", data[:-1], data[:200], bytes(len(data)), b"[1]\n"):
        entry.path.write_bytes(damaged)
        assert ask(tiny(), TEXT) == (0, reply)
        assert entry.path.stat().st_size > len(data) - 50  # It has been stored again.


def test_the_least_lately_used_go_first_and_the_files_are_private(tiny):
    ask(tiny(), f"1{TEXT}", raw=True)
    (entry,) = prompts.entries()
    assert (entry.path.stat().st_mode & 0o777, prompts.folder().stat().st_mode & 0o777) == (
        0o600,
        0o700,
    )
    for first in "213":
        ask(tiny(), first + TEXT, raw=True, prompt_cache_size=2.5 * entry.size / 1e9)
    assert sorted(chr(entry.tokens[0]) for entry in prompts.entries()) == ["1", "3"]


def test_what_was_quick_or_is_too_large_is_not_stored(tiny):
    ask(tiny(), TEXT, prompt_cache_after=1000)
    ask(tiny(), TEXT, prompt_cache_size=1e-6)
    with specchat.load(tiny(), prompt_cache_after=0, max_tokens=1) as llm:  # It must ask.
        llm.generate(TEXT).result()
    assert not list(prompts.entries())


def test_a_longer_prompt_takes_the_place_of_its_start(tiny):
    for length in (200, 400):
        with specchat.load(tiny(), prompt_cache=True, prompt_cache_after=0) as llm:
            llm.generate(TEXT[:length], raw=True, max_tokens=1).result()
    assert [len(entry.tokens) for entry in prompts.entries()] == [399]


@needs_kernels
def test_a_retired_pair_keeps_its_state_without_its_weights(tiny):
    model = tiny("full", width=256, weights="Q4_0")
    with specchat.load(model, draft="none", device="cpu") as llm:
        context, feed = pair_of(llm).context, Feed(as_tokens([n % 200 for n in range(300)]))
        logits, state = context.score([feed])[0].copy(), context.export_state(0)
        pair_of(llm).target.release_weights()
        assert all(map(np.array_equal, state, context.export_state(0)))
        assert not np.array_equal(logits, context.score([feed])[0])


def test_a_lower_bound_holds_at_once(tiny):
    ask(tiny(), TEXT)
    assert list(prompts.entries())
    specchat.load(tiny(), prompt_cache=True, prompt_cache_size=1e-6).close()
    assert not list(prompts.entries())


def test_an_entry_stays_if_the_longer_one_proves_too_large(tiny, monkeypatch):
    ask(tiny(), TEXT[:200], raw=True)
    (entry,) = prompts.entries()
    nearly_full = prompts.shutil.disk_usage(".")._replace(free=entry.size)
    monkeypatch.setattr(prompts.shutil, "disk_usage", lambda _: nearly_full)
    ask(tiny(), TEXT, raw=True)
    assert [other.path for other in prompts.entries()] == [entry.path]
