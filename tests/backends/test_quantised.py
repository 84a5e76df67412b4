import pytest

from specchat.loading.pair import Pair
from specchat.settings.options import LoadSettings, Settings
from tests.support.pairs import draft_of, engine_of, one_reply, worst_shortfall
from tests.support.simulation import run


@pytest.mark.parametrize(
    "choice",
    [
        LoadSettings("smollm2-small"),
        LoadSettings("smollm2-small", slots=2),
        LoadSettings("smollm2-135m", "lookup", backend="pytorch", dtype="int8", device="cpu"),
    ],
    ids=["q8_0", "two slots", "int8"],
)
def test_each_drafted_token_is_the_targets_choice_within_rounding(choice, real_models):
    with Pair(choice) as pair:
        prompt = "Copy this sentence, and add another: The capital of France is Paris."
        request = one_reply(pair, Settings(temp=0, max_tokens=32), prompt)
        drafted = run(engine_of(pair, choice.draft, 4), request)
        assert drafted.accepted and "Paris" in drafted.text
        assert worst_shortfall(pair, drafted) < 0.5


def test_a_pytorch_target_on_a_processor_gets_its_draft_from_llamacpp(real_models):
    with Pair(LoadSettings("smollm2-small", backend="pytorch", device="cpu")) as pair:
        assert draft_of(pair, "auto").model.setup.startswith("llama.cpp")
        request = one_reply(pair, Settings(temp=0), "What is the capital of France?")
        drafted = run(engine_of(pair, "auto", 3, lookup=False), request)
    assert drafted.accepted and "Paris" in drafted.text
