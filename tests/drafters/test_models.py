import pytest

from specchat.decoding.events import Request, Sampling
from specchat.loading import vocabularies as pairing
from specchat.loading.pair import Pair
from specchat.settings.options import LoadSettings
from tests.support.models.architectures import torch_folder
from tests.support.models.vocabulary import BYTES, write_tokenizer
from tests.support.pairs import draft_of, engine_of
from tests.support.simulation import run

REQUEST = Request([*b"Once upon a time"], Sampling(0.8), seed=5, max_tokens=60)


def both_ways(target, draft, request=REQUEST, **choice):
    choice = LoadSettings(str(target), str(draft), 3, lookup=False, **choice)
    with Pair(choice) as pair:
        plain, drafted = run(engine_of(pair, "none"), request), run(engine_of(pair), request)
        assert drafted.tokens == plain.tokens
        return drafted, pairing.describe(pair.tokenizer, draft_of(pair, str(draft)).model.tokenizer)


@pytest.mark.parametrize("draft_backend", ["llamacpp", "pytorch"])
def test_a_copy_of_the_target_shares_its_noise_on_either_backend(tiny, draft_backend):
    folder = tiny("full", "pytorch")
    draft = f"{folder}:f32" if draft_backend == "llamacpp" else folder
    drafted, _ = both_ways(folder, draft, dtype="float32", draft_backend=draft_backend)
    assert drafted.acceptance > 0.9


@pytest.mark.parametrize("suffix", ["", ":f32"], ids=["pytorch", "llamacpp"])
@pytest.mark.parametrize("sizes", [(260, 512), (512, 260)])
def test_a_padded_vocabulary_pairs_and_padding_is_never_drawn(tiny, sizes, suffix):
    target, draft = (f"{tiny('full', 'pytorch', vocab_size=size)}{suffix}" for size in sizes)
    drafted, vocabularies = both_ways(target, draft, dtype="float32")
    assert vocabularies == "match (260 and 260 tokens)"
    assert drafted.drafted and max(drafted.tokens) < 260


def test_equal_sizes_with_other_tokens_are_not_equal(tiny, tmp_path):
    other = torch_folder(tmp_path / "other", "full")
    write_tokenizer(other, pieces=BYTES[::-1])
    drafted, vocabularies = both_ways(tiny(), f"{other}:f32")
    assert "differ, so drafts pass through text" in vocabularies
    assert "256 ids differ, first at id 0" in vocabularies
    assert drafted.drafted


def test_the_reply_goes_on_past_the_drafts_context(tiny):
    draft = tiny("gpt2", "pytorch", max_position_embeddings=48)
    request = Request([*b"word " * 20], Sampling(min_p=0), max_tokens=120)
    drafted, _ = both_ways(tiny(), draft, request)
    assert len(drafted.tokens) > 60 and drafted.rounds[-4].drafted


@pytest.mark.parametrize("backend", ["llamacpp", "pytorch"])
def test_a_shallow_draft_is_the_targets_first_layers(tiny, backend):
    dtype = "float32" if backend == "pytorch" else "auto"
    path = tiny("full", backend)
    one, two = (both_ways(path, f"shallow:{n}", dtype=dtype)[0] for n in (1, 2))
    assert 0 < one.acceptance < two.acceptance < 1


def test_a_shallow_draft_shares_pytorch_weights(tiny):
    with Pair(LoadSettings(str(tiny("full", "pytorch")), "shallow:2")) as pair:
        modules = (draft_of(pair, "shallow:2").model.module, pair.target.module)
        shallow, whole = ({p.data_ptr() for p in module.parameters()} for module in modules)
    assert shallow < whole
