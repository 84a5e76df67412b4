"""What a GPU runs, on any device: fixed shapes, padding, sampling beside the logits, fall-backs."""

from dataclasses import replace

import pytest
import torch

from specchat.backends.placement import Placement
from specchat.backends.pytorch import devices
from specchat.backends.pytorch.general import GeneralContext
from specchat.backends.pytorch.graphs import WIDTHS, cuda_capture
from specchat.backends.pytorch.model import load_model
from specchat.backends.pytorch.static import StaticContext
from specchat.decoding.contracts import Feed
from specchat.decoding.engine import Engine
from specchat.decoding.events import Request, Sampling
from specchat.decoding.tokens import as_tokens
from specchat.drafters.model import ModelDrafter
from specchat.errors import UserError
from tests.support.simulation import Guesser, Timed, run

PROMPT = [*b"The quick brown fox. " * 11]  # The reply crosses from one span to the next.
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))
SETTINGS = [
    Sampling(),
    Sampling(0.8),
    Sampling(0, repeat_penalty=1.5),
    Sampling(1.2, top_k=20, top_p=0.9, min_p=0.05, repeat_penalty=1.2),
]


def rerun(function):
    """Like a graph, it keeps one output tensor and reads its inputs where they were."""
    result = function()
    return lambda: result.copy_(function())


def frozen(function):
    """A capture that has missed its inputs."""
    result = function()
    return lambda: result


def refused(function):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.fixture(params=["cpu", GPU])
def model(request, tiny):
    loaded = load_model(tiny("sliding", "pytorch"), Placement(2, request.param, "float32"))
    loaded.tokenizer = replace(loaded.tokenizer, ends=frozenset())
    return loaded


def opened(model, capture=None, notices=None):
    device = model.module.device
    capture = capture or (cuda_capture(device) if device.type == "cuda" else rerun)
    return StaticContext(
        model.module, 260, 512, 1, capture, ([] if notices is None else notices).append
    )


def drafted_and_plain(model, context, sampling=SETTINGS[1]):
    request = Request(PROMPT, sampling, seed=2**63 + 9, max_tokens=80)
    plain = run(Engine(GeneralContext(model.module, 260, 512, 1), model.tokenizer), request).tokens
    target = Timed(context)
    guesser = Guesser([*PROMPT, *plain], 0.6, target.clock)
    return run(target.engine(model.tokenizer, [guesser]), request).tokens, plain


@pytest.mark.parametrize("sampling", SETTINGS)
def test_trees_through_graphs_and_device_sampling_give_the_hosts_plain_text(model, sampling):
    notices = []
    drafted, plain = drafted_and_plain(model, opened(model, notices=notices), sampling)
    assert (drafted, notices) == (plain, [])


@pytest.mark.parametrize(
    "extreme",
    [{"temp": 1e-50, "top_p": 0.9}, {"top_p": 0}, {"top_p": 1e-300}, {"min_p": 1}, {"top_k": 1}],
    ids=str,
)
def test_values_at_their_limits_give_the_greedy_text_on_host_and_device(model, extreme):
    greedy = drafted_and_plain(model, opened(model), Sampling())
    assert drafted_and_plain(model, opened(model), Sampling(**{"temp": 1} | extreme)) == greedy


@pytest.mark.parametrize("penalty", [1e-300, 100])
def test_a_penalty_at_its_limits_gives_the_same_text_on_host_and_device(model, penalty):
    drafted, plain = drafted_and_plain(model, opened(model), Sampling(100, repeat_penalty=penalty))
    assert drafted == plain


def test_a_draft_model_on_the_device_shares_the_noise(model):
    drafter = ModelDrafter("copy", opened(model), 0.1, 260)
    engine = Engine(opened(model), model.tokenizer, [drafter], draft_length=5)
    assert run(engine, Request(PROMPT, SETTINGS[3], max_tokens=40)).acceptance == 1


def test_passes_are_padded_to_a_few_shapes(model):
    shapes = []

    def noting(function):
        shapes.append(len(function()))
        return rerun(function)

    context = opened(model, noting)
    context.score([Feed(as_tokens(PROMPT[:100]), rows=0)])
    for width in range(1, 41):
        assert len(context.score([Feed(as_tokens(PROMPT[:100]), [7] * (width - 1))])[0]) == width
    assert shapes == list(WIDTHS)


@pytest.mark.parametrize("capture", [frozen, refused])
def test_a_bad_capture_falls_back_with_one_notice_and_the_right_text(model, capture):
    notices = []
    drafted, plain = drafted_and_plain(model, opened(model, capture, notices))
    assert drafted == plain
    assert len(notices) == 1 and "CUDA graphs failed" in notices[0]


@pytest.mark.parametrize("static", [True, False])
def test_running_out_of_memory_is_a_clear_error_and_the_next_reply_is_right(model, static):
    context = model.open(512) if static else GeneralContext(model.module, 260, 512, 1)
    engine, request = Engine(context, model.tokenizer), Request(PROMPT, max_tokens=10)
    expected = run(engine, request).tokens

    def exhaust(*_):
        raise torch.OutOfMemoryError

    hook = model.module.model.layers[1].register_forward_hook(exhaust)
    with pytest.raises(UserError, match="ran out of memory"):
        run(engine, replace(request, prompt=[*PROMPT[:50], *range(200)]))
    hook.remove()
    assert run(engine, request).tokens == expected


@pytest.mark.parametrize(
    ("kind", "static"),
    [("full", True), ("sliding", True), ("experts", True), ("gemma2", False), ("hybrid", False)],
)
def test_the_static_cache_is_used_where_the_architecture_allows(tiny, kind, static):
    context = load_model(tiny(kind, "pytorch"), Placement(2, "cpu", "float32")).open(64)
    assert isinstance(context, StaticContext) == static


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_processor_gets_bfloat16_only_if_it_computes_in_it(monkeypatch, native, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert devices.pick_dtype(Placement(2, "cpu")) == dtype


def test_only_a_target_with_no_gpu_named_spreads_over_several(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    placements = [Placement(2), Placement(2, "cuda:1"), Placement(2, draft=True)]
    assert list(map(devices.device_map, placements)) == ["sequential", "cuda:1", "cuda"]
    with pytest.raises(UserError, match="no device cuda:2"):
        devices.device_map(Placement(2, "cuda:2"))


def test_transformers_fetches_no_kernels_from_the_hub(tiny):
    """It would on a GPU, even offline, and run their code."""
    assert not load_model(tiny("full", "pytorch"), Placement(2, "cpu")).module.use_kernels


def test_the_passes_that_capture_or_check_a_graph_are_not_timed(model):
    context, timed = opened(model), []
    for width in (1, 1, 1, 3, 4, 2, 1):
        context.score([Feed(as_tokens(PROMPT[:1]), [7] * (width - 1))])
        timed.append(not context.warming_up)
    assert timed == [False, False, True, False, False, True, True]
