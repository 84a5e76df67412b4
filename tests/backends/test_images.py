"""Images in real llama.cpp, for each way in which a model takes them."""

import ctypes
import io

import llama_cpp as llama
import numpy as np
import pytest
from llama_cpp import mtmd_cpp as mtmd
from PIL import Image, ImageDraw, ImageFont

import specchat
from specchat.decoding.contracts import Feed
from specchat.decoding.tokens import as_tokens
from specchat.text.messages import Message
from tests.support.models import head_models
from tests.support.models.projectors import picture, projector, saved
from tests.support.pairs import pair_of

KINDS = {
    "fewer positions": (head_models.qwen3vl, "qwen2vl_merger"),
    "hybrid with a head": (head_models.qwen35, "qwen2vl_merger"),
    "both ways": (head_models.gemma4, "gemma3"),
}
OPTIONS = {"temp": 0.7, "seed": 3, "max_tokens": 40, "repeat_penalty": 1.1, "ctx_size": 2048}
BEFORE, AFTER = "Look: ", " What is it?"


@pytest.fixture(scope="module", params=KINDS)
def model(request, tmp_path_factory):
    folder, (write, kind) = tmp_path_factory.mktemp("vision"), KINDS[request.param]
    projector(folder / "mmproj-model-f32.gguf", kind, head_models.WIDTH)
    (folder / "template").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    return write(folder / "model.gguf", weights="F16")


def load(model, **options):
    return specchat.load(model, chat_template=model.with_name("template"), **OPTIONS | options)


def asked(*images):
    return Message("user", BEFORE + "\ufffc" * len(images) + AFTER, images=images)


def by_llama_cpp(model, data):
    """The last logits, from mtmd's own helper in a context of llama.cpp's defaults."""
    weights = llama.llama_model_load_from_file(bytes(model), llama.llama_model_default_params())
    params, seeing = llama.llama_context_default_params(), mtmd.mtmd_context_params_default()
    params.n_ctx, params.n_threads, params.n_threads_batch, seeing.n_threads = 2048, 1, 1, 1
    context = llama.llama_init_from_model(weights, params)
    path = model.with_name("mmproj-model-f32.gguf")
    encoder, image = (
        mtmd.mtmd_init_from_file(bytes(path), weights, seeing),
        Image.open(io.BytesIO(data)),
    )
    pixels = (ctypes.c_uint8 * (3 * image.width * image.height))(*image.tobytes())
    bitmaps = (mtmd.mtmd_bitmap_p_ctypes * 1)(mtmd.mtmd_bitmap_init(*image.size, pixels))
    text, chunks = f"{BEFORE}<__media__>{AFTER}".encode(), mtmd.mtmd_input_chunks_init()
    given = ctypes.pointer(mtmd.mtmd_input_text(text, len(text), True, True))
    assert not mtmd.mtmd_tokenize(encoder, chunks, given, bitmaps, 1)
    end = ctypes.pointer(llama.llama_pos())
    assert not mtmd.mtmd_helper_eval_chunks(encoder, context, chunks, 0, 0, 512, True, end)
    return np.array(llama.llama_get_logits_ith(context, -1)[:256])


def test_the_logits_are_llama_cpps_own(model):
    with load(model, draft="none") as llm:
        prompt = as_tokens(llm.chat([asked(picture(1))]).request.prompt)
        ((ours,),) = pair_of(llm).context.score([Feed(prompt)])
        right, other = (by_llama_cpp(model, picture(seed)) for seed in (1, 2))
        assert abs(ours[:256] - right).max() < min(0.02, abs(other - right).max() / 10)


def test_a_drafted_conversation_is_the_plain_one_and_encodes_each_image_once(model, monkeypatch):
    encode, encoded = mtmd.mtmd_encode_chunk, []
    monkeypatch.setattr(mtmd, "mtmd_encode_chunk", lambda *a: encoded.append(1) or encode(*a))
    first = [asked(picture(1))]
    turns = [first, [*first, Message("assistant", "Noise."), asked(picture(2, (64, 120)))], first]
    draft = "mtp" if "nextn" in model.read_bytes().decode("latin-1") else model
    with load(model, draft=draft, draft_length=3) as llm:
        results = [llm.chat(messages).result() for messages in turns]
        parts = sum(len(pair_of(llm).picture(m.images[0]).parts) for m in turns[1][::2])
        assert len(encoded) == parts and any(r.drafted for r in results[1].rounds)
    with load(model, draft="none") as plain:
        for messages, result in zip(turns, results, strict=True):
            pair_of(plain).forget()
            assert plain.chat(messages).result().tokens == result.tokens


def test_a_stored_prompt_serves_only_its_own_image(model):
    def reply(seed):
        with load(model, draft="none", prompt_cache=True, prompt_cache_after=0) as llm:
            stream = llm.chat([asked(picture(seed)), Message("assistant", "Noise. " * 20), asked()])
            tokens, prompt = stream.result().tokens, as_tokens(stream.request.prompt)
            return tokens, stream.tally.cached, *np.flatnonzero(prompt < 0)[[0, -1]]

    (tokens, *_), (again, cached, _, last), (_, shared, first, _) = map(reply, (1, 1, 2))
    assert again == tokens and cached > last and shared <= first


def test_streams_at_once_get_what_each_gets_alone(model):
    questions = [[asked(picture(1), picture(seed))] for seed in (2, 3)] + [[asked()]]
    with load(model, draft="lookup") as llm:
        streams = [llm.chat(messages) for messages in questions]
        for _ in zip(*(stream.events() for stream in streams), strict=False):
            pass
        together = [stream.result().tokens for stream in streams]
        for messages, tokens in zip(questions, together, strict=True):
            pair_of(llm).forget()
            assert llm.chat(messages).result().tokens == tokens


@pytest.mark.parametrize("size", [(1, 1), (1, 5000), (5000, 2)])
def test_a_sliver_is_read(model, size):
    with load(model, draft="none", max_tokens=1, ctx_size=4096) as llm:
        assert llm.chat([asked(picture(1, size))]).result().finish_reason


def test_another_models_projector_is_refused(model, tmp_path):
    other = projector(tmp_path / "mmproj.gguf", "gemma3", 64)
    with load(model, mmproj=other) as llm:
        with pytest.raises(specchat.UserError, match="cannot use the projector"):
            llm.generate("What?", images=[picture(1)])
        assert llm.chat([asked(picture(1)), asked()]).result().finish_reason


@pytest.mark.real_models
def test_smolvlm_reads_a_screenshot(real_models):
    shot = Image.new("RGB", (1024, 128), "white")
    ImageDraw.Draw(shot).text((30, 20), "Disk is full", "black", ImageFont.load_default(72))
    with specchat.load("smolvlm", temp=0, max_tokens=24, draft="lookup", draft_length=3) as llm:
        reply = llm.generate("What does it say?", images=[saved(shot)])
        assert "disk is full" in reply.text.lower()
        assert reply.again(draft="none").result().tokens == reply.result().tokens
