"""llama.cpp's GPU path. These need a GPU build, such as `scripts/vulkan` makes."""

import logging
import re
from dataclasses import replace

import numpy as np
import pytest

from specchat.backends.llamacpp import INSTALLED, devices
from specchat.decoding.contracts import Feed
from specchat.decoding.events import Request
from specchat.decoding.tokens import as_tokens
from specchat.loading import memory
from specchat.loading.footprints import gguf_footprint
from specchat.loading.pair import Pair
from specchat.settings.options import LoadSettings, Settings
from tests.support.command import specchat
from tests.support.models.head_models import pair_files
from tests.support.pairs import draft_of, engine_of, one_reply, worst_shortfall
from tests.support.simulation import Guesser, Timed, run

pytestmark = pytest.mark.skipif(not devices.uses_gpu("auto"), reason="llama.cpp has no GPU.")


def assert_own_within_rounding(pair, reply):
    pair.forget()
    assert worst_shortfall(pair, reply) < 0.25


def allocated_on_gpu(log):
    sizes = re.findall(r"(?:Vulkan|CUDA|MTL)\d+\S* +(?:model|KV|compute) buffer size = +(\S+)", log)
    return sum(map(float, sizes)) * 2**20


@pytest.mark.parametrize(("layers", "place"), [(None, "GPU"), (12, "12 of 31 layers on the GPU")])
def test_a_drafted_reply_is_the_targets_own_within_rounding(layers, place, real_models):
    choice = LoadSettings("smollm2-135m", "smollm2-135m:q4_0", gpu_layers=layers, ctx_size=256)
    with Pair(choice) as pair:
        assert pair.target.setup.endswith(place)
        assert draft_of(pair, choice.draft).model.setup.endswith("GPU")
        request = one_reply(pair, Settings(temp=0, max_tokens=16), "Name the capital of France.")
        drafted = run(engine_of(pair, choice.draft, 3, lookup=False), request)
        assert drafted.accepted and "Paris" in drafted.text
        assert_own_within_rounding(pair, drafted)


@pytest.mark.parametrize("length", [2, 11])
def test_so_is_a_quantised_hybrids_with_its_head(length, tmp_path):
    with Pair(LoadSettings(*pair_files(tmp_path, "mtp", weights="Q8_0"), length)) as pair:
        pair.tokenizer = replace(pair.tokenizer, ends=frozenset())
        drafted = run(engine_of(pair), Request([*b"It was a dark night. " * 6], max_tokens=40))
        assert drafted.drafted > len(drafted.tokens) > 20
        assert_own_within_rounding(pair, drafted)


@pytest.mark.parametrize("kind", ["full", "sliding", "recurrent", "hybrid"])
def test_so_is_one_with_second_choices_and_filler(tiny, kind):
    request = Request([*b"It was a dark night. " * 6], max_tokens=80)
    with Pair(LoadSettings(str(tiny(kind)), "none")) as pair:
        pair.tokenizer = replace(pair.tokenizer, ends=frozenset())
        plain, target = run(engine_of(pair), request).tokens, Timed(pair.context)
        target.reshape_s = 1
        guesser = Guesser([*request.prompt, *plain], 0.6, target.clock, step=0.1)
        drafted = run(target.engine(pair.tokenizer, [guesser]), request)
        assert drafted.accepted
        assert_own_within_rounding(pair, drafted)


@pytest.mark.skipif(not devices.is_cuda(), reason="Only CUDA replays graphs.")
def test_a_drafts_steps_all_have_one_width_on_cuda(tiny, monkeypatch):
    with Pair(LoadSettings(str(tiny()), str(tiny(weights="Q8_0")), 3, lookup=False)) as pair:
        pair.tokenizer = replace(pair.tokenizer, ends=frozenset())
        context, widths = draft_of(pair).context, []
        decode = context._decode
        monkeypatch.setattr(
            context, "_decode", lambda runs: widths.append(len(runs[0].tokens)) or decode(runs)
        )
        assert run(engine_of(pair), Request([*b"It was dark."], max_tokens=40)).accepted > 10
        assert {*widths[1:]} == {context.least_width} and pair.context.reshape_s


@pytest.mark.parametrize("context", [1024, 8192])
@pytest.mark.parametrize("layers", [None, 12])
def test_the_estimate_is_within_a_tenth_of_what_is_allocated(layers, context, real_models, caplog):
    choice = LoadSettings("smollm2-135m", "none", gpu_layers=layers, ctx_size=context)
    with caplog.at_level(logging.INFO), Pair(choice) as pair:
        footprint = gguf_footprint(pair.weights.path, on_gpu=True).on_gpu()
    there = footprint.layers[:layers]
    estimate = footprint.working + sum(fixed + context * each for fixed, each in there)
    assert estimate == pytest.approx(allocated_on_gpu(caplog.text), rel=0.1)


def test_a_mixture_that_is_too_large_keeps_its_experts_on_the_kernels(tiny, monkeypatch, caplog):
    path = tiny("experts", width=256, weights="Q4_0", experts=32)
    footprint = gguf_footprint(path, on_gpu=True)
    room = footprint.on_gpu().needs(1024) - int(1.5 * max(footprint.experts))
    monkeypatch.setattr(devices, "free_by_device", lambda _: [memory.GPU_MARGIN + room])
    feeds = [Feed(as_tokens([n]), [n + 1, n + 2]) for n in range(15)]
    with caplog.at_level(logging.INFO), Pair(LoadSettings(str(path), "none")) as pair:
        assert "GPU, the experts of 2 layers on" in pair.target.setup
        assert ("own kernels" in pair.target.setup) == bool(INSTALLED.kernels)
        assert allocated_on_gpu(caplog.text) < room
        split = np.array([pair.context.score([feed])[0].copy() for feed in feeds])
    with Pair(LoadSettings(str(path), "none", device="cpu")) as pair:
        here = np.array([pair.context.score([feed])[0].copy() for feed in feeds])
    errors = np.abs(split - here).max(axis=(1, 2))
    assert np.median(errors) < 0.15 * here.std()  # Rounding sends a few tokens to other experts.


@pytest.mark.parametrize(
    ("flags", "on_gpu"), [((), True), (("--device", "cpu"), False), (("--gpu-layers", 0), False)]
)
def test_the_command_finds_the_gpu_unless_it_is_told_not_to(tiny, flags, on_gpu):
    assert devices.free_gpu_memory("auto")
    result = specchat("-m", tiny(), "--max-tokens", 4, "--verbose", *flags, "Hello")
    assert result.returncode == 0 and bool(allocated_on_gpu(result.stderr.decode())) == on_gpu
