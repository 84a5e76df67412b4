"""Real models in float32, against plain decoding and against each library's own loop."""

import pytest

from specchat.loading.pair import Pair
from specchat.settings.options import LoadSettings, Settings
from tests.support.pairs import engine_of, one_reply
from tests.support.simulation import run

PROMPT = "Explain the saying that a stitch in time saves nine, and give an example."
LENGTH = 20

pytestmark = pytest.mark.real_models


@pytest.fixture(scope="module", params=["llamacpp", "pytorch"])
def pair(request):
    choice = LoadSettings(
        "smollm2-135m", "none", backend=request.param, dtype="float32", ctx_size=512
    )
    with Pair(choice) as pair:
        yield pair


@pytest.fixture(scope="module", params=[0, 0.8], ids=["greedy", "seeded"])
def plain(request, pair):
    settings = Settings(temp=request.param, seed=11, max_tokens=LENGTH)
    return run(engine_of(pair, "none"), one_reply(pair, settings, PROMPT))


@pytest.mark.parametrize(
    ("draft", "length"),
    [("smollm2-135m:q4_0", None), ("smollm2-135m:q4_0", 5), ("shallow:28", 2), ("gpt2", 2)],
)
def test_every_draft_gives_the_tokens_of_plain_decoding(pair, plain, draft, length, real_models):
    drafted = run(engine_of(pair, draft, length, lookup=length is None), plain.request)
    assert drafted.tokens == plain.tokens
    assert len(plain.tokens) > 15
    assert length is None or drafted.accepted


def test_greedy_decoding_equals_the_librarys_own(pair):
    request = one_reply(pair, Settings(temp=0, max_tokens=LENGTH), PROMPT)
    ours = run(engine_of(pair, "none"), request).tokens
    if pair.weights.path.is_file():
        from llama_cpp import Llama

        stream = Llama(str(pair.weights.path), verbose=False).generate(request.prompt, temp=0)
        theirs = [next(stream) for _ in ours]
    else:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        ids = AutoTokenizer.from_pretrained(pair.weights.path).apply_chat_template(
            [{"role": "user", "content": PROMPT}], add_generation_prompt=True
        )["input_ids"]
        model = AutoModelForCausalLM.from_pretrained(pair.weights.path, dtype=torch.float32)
        written = model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=len(ours))
        theirs = written[0, len(ids) :].tolist()
    assert ours == theirs
