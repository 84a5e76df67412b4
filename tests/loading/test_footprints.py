"""Estimates against what llama.cpp says that it has allocated."""

import ctypes
import logging
import re
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

import specchat
from specchat.backends.llamacpp import devices, ggml
from specchat.backends.pytorch.graphs import WIDTHS
from specchat.loading import memory
from specchat.loading.fitting import fit_pair
from specchat.loading.footprints import Footprint, folder_footprint, gguf_footprint, read_header
from specchat.loading.plan import plan_pair
from specchat.loading.weights import free_on_gpu
from specchat.models.registry import Registry
from specchat.reporting import Quiet
from specchat.settings.options import LoadSettings
from tests.support.models import head_models
from tests.support.models.architectures import VOCABULARY
from tests.support.pairs import pair_of


@pytest.fixture(params=["full", "sliding", "experts", "recurrent", "hybrid", "qwen35", "gemma4"])
def model(request, tiny, tmp_path):
    if request.param == "qwen35":
        return head_models.qwen35(tmp_path / "model.gguf", mtp=False, weights="F16")
    if request.param == "gemma4":
        return head_models.gemma4(tmp_path / "model.gguf", weights="F16")
    return tiny(request.param)


def test_the_cache_is_estimated_as_llama_cpp_allocates_it(model, caplog):
    with caplog.at_level(logging.INFO), specchat.load(model, ctx_size=1024, draft="none"):
        allocated = sum(map(float, re.findall(r"KV buffer size = +([\d.]+) MiB", caplog.text)))
        assert re.search(r"n_outputs_max += (64|68|76)\b", caplog.text)
    assert gguf_footprint(model).per_token * 1024 / 2**20 == pytest.approx(allocated, abs=0.02)


def test_a_large_vocabulary_s_logits_are_counted(tmp_path, monkeypatch):
    from dataclasses import replace

    from specchat.loading import footprints

    path = head_models.qwen3(tmp_path / "model.gguf")
    small, header = gguf_footprint(path), footprints.read_header(path)
    monkeypatch.setattr(footprints, "read_header", lambda _: replace(header, vocabulary=262_144))
    assert gguf_footprint(path).needs(0) - small.needs(0) > 2 * 68 * 262_144 * 4


def test_more_rows_than_a_round_has_still_come_back(tiny):
    import numpy as np

    from specchat.decoding.contracts import Feed
    from specchat.decoding.tokens import as_tokens

    tokens = as_tokens(range(125))
    with specchat.load(tiny(), draft="none") as llm:
        (rows,) = pair_of(llm).context.score([Feed(tokens, rows=120)])
        for end in (6, 62, 63, 125):
            (row,) = pair_of(llm).context.score([Feed(tokens[:end])])[0]
            np.testing.assert_allclose(rows[end - 6], row, atol=1e-3)


@pytest.mark.parametrize(
    ("on_gpu", "here", "expected"),
    [(12, 1, (8192, None)), (8, 8, (4096, 7)), (0.1, 16, (4096, 0)), (8, 1, None)],
)
def test_as_many_layers_as_fit_go_to_the_gpu(on_gpu, here, expected):
    target = Footprint(10**10, 10**5, 32768, 10**8, ((10**9, 10**4),) * 10)
    fit = memory.fit_layers(target, None, int(on_gpu * 1e9), here * 10**9, None)
    assert (fit and (fit.context, fit.gpu_layers)) == expected


GB = 10**9
MIXTURE = Footprint(
    21 * GB,
    10**5,
    32768,
    10**8,
    ((GB, 0), *((2 * GB, 10**4),) * 10),
    experts=(0, *(19 * 10**8,) * 10),
)


@pytest.mark.parametrize(
    ("on_gpu", "here", "expected", "notice"),
    [
        (24, 1, (None, 0, False), ""),
        (8, 32, (11, 8, False), "The experts of 8 layers run on this machine's processor."),
        (2, 32, (6, 10, False), "The experts of 10 layers, and the other layers, run on"),
        (8, 4, (11, 8, True), "read from the file"),
    ],
)
def test_a_mixture_gives_up_experts_before_layers(on_gpu, here, expected, notice):
    fit = memory.fit_layers(MIXTURE, None, on_gpu * GB, here * GB, None)
    assert (fit.gpu_layers, fit.cpu_experts, fit.mapped) == expected
    assert notice in (fit.notice or "")


def test_a_mixture_that_is_larger_than_memory_is_mapped_and_replies(tiny, monkeypatch, caplog):
    path = tiny("experts", width=256, weights="F16", experts=16)
    options = {"draft": "lookup", "device": "cpu", "temp": 0, "max_tokens": 12, "ctx_size": 512}
    with specchat.load(path, **options) as llm:
        whole = llm.generate("Why?").result().tokens
    footprint = gguf_footprint(path)
    free = memory.WORKING_MEMORY + footprint.needs(512) - sum(footprint.experts) // 2
    monkeypatch.setattr("specchat.machine.free_memory", lambda: free)
    with caplog.at_level(logging.INFO), specchat.load(path, **options) as llm:
        assert llm.generate("Why?").result().tokens == whole
    assert "experts are read from the file" in caplog.text
    assert re.findall(r"(\S+) model buffer size", caplog.text) == ["CPU_Mapped"]
    free -= sum(footprint.experts)
    with pytest.raises(specchat.UserError, match="of memory"):
        specchat.load(path, **options)


@pytest.mark.parametrize(
    ("system", "on_gpu", "here", "layers"),
    [("linux", 8, 8, 6), ("linux", 11.2, 8, 9), ("darwin", 8, 8, None), ("darwin", 8, 12, 7)],
)
def test_a_gpu_keeps_a_margin_and_apples_memory_counts_once(
    monkeypatch, system, on_gpu, here, layers
):
    footprint = Footprint(10 * GB, 10**5, 4096, 10**8, ((GB, 10**4),) * 10)
    target = SimpleNamespace(
        footprint=lambda _: footprint, free_apart=lambda: memory.within_margin(int(on_gpu * GB))
    )
    monkeypatch.setattr("sys.platform", system)
    monkeypatch.setattr("specchat.machine.free_memory", lambda: here * GB)
    with nullcontext() if layers else pytest.raises(specchat.UserError, match=r"8\.0 GB is free"):
        fit = fit_pair("it", target, None, LoadSettings(), Registry(), lambda _: None)
        assert fit.gpu_layers == layers


def test_a_mapped_mixture_also_says_what_else_it_gives_up():
    notice = memory.fit_mapped(MIXTURE, None, 2_550_000_000, None).notice
    assert "read from the file" in notice and "the context is 2048 tokens" in notice


def test_a_gpus_margin_is_kept_for_a_later_draft_too(monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(devices, "free_gpu_memory", lambda _: 8 * GB)
    assert 8 * GB - free_on_gpu() + memory.WORKING_MEMORY == memory.GPU_MARGIN


def test_a_head_that_auto_finds_is_counted(tmp_path, monkeypatch):
    model = head_models.qwen35(tmp_path / "model.gguf", mtp=False)
    head = head_models.qwen35(tmp_path / "mtp-model.gguf", trunk=False)
    needs = memory.WORKING_MEMORY + gguf_footprint(model).needs(1024)
    for room, fits in ((gguf_footprint(head).needs(1024), True), (1000, False)):
        monkeypatch.setattr("specchat.machine.free_memory", lambda room=room: needs + room)
        settings = LoadSettings(str(model), ctx_size=1024, device="cpu")
        plan = plan_pair(settings, Quiet(), lambda _: None)
        assert (plan.draft.path, plan.fit.with_draft) == (head, fits)


def test_the_logits_of_cuda_graphs_are_counted(tiny):
    folder = tiny("full", "pytorch")
    extra = folder_footprint(folder, 2, on_gpu=True).needs(0) - folder_footprint(folder, 2).needs(0)
    assert extra >= 4 * sum(WIDTHS) * VOCABULARY


def test_a_table_of_per_layer_embeddings_stays_in_the_file(tmp_path, caplog):
    path = head_models.gemma4(tmp_path / "model.gguf", per_layer=32, weights="Q8_0")
    with caplog.at_level(logging.INFO), specchat.load(path, draft="none", max_tokens=4) as llm:
        assert llm.generate("Why?").result().tokens
    assert "enabling prefetch for 'per_layer_token_embd.weight'" in caplog.text
    sizes = read_header(path).tensor_bytes
    assert (
        gguf_footprint(path).weights == sum(sizes.values()) - sizes["per_layer_token_embd.weight"]
    )


def test_a_failed_device_lookup_says_why(monkeypatch, caplog):
    monkeypatch.setattr(ggml, "libggml", ctypes.CDLL("libm.so.6"))  # Windows finds as little.
    assert devices.free_by_device(ggml.DEDICATED_GPU) == []
    assert "cannot be read" in caplog.text and "ggml_backend_dev_get" in caplog.text
