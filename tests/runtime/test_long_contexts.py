"""What an agent's long conversation costs: tokens read again, and room in the pool."""

import logging
import random
import re
from functools import partial

import pytest

from specchat.decoding.events import Request, Sampling
from specchat.decoding.tokens import as_tokens, shared_prefix
from specchat.loading import memory
from specchat.loading.footprints import Footprint, gguf_footprint
from specchat.text.messages import Message, ToolCall
from tests.support import server
from tests.support.kernels import needs_kernels
from tests.support.models import head_models
from tests.support.pairs import engine_of, pair_of, submit, tally_of
from tests.support.simulation import run

# As Qwen's does, it keeps thinking only since the user's last message.
TEMPLATE = (
    "{% set s = namespace(last=0) %}{% for m in messages %}"
    "{% if m.role == 'user' %}{% set s.last = loop.index %}{% endif %}{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' and loop.index > s.last %}"
    "<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
    "<|im_end|>{% endfor %}{{ '<|im_start|>assistant\n<think>' if add_generation_prompt }}"
)


served = partial(server.served, draft="lookup", draft_length=3)


def conversation(size):
    """Ten requests: a question, three calls with their results, and so on."""
    luck = random.Random(0)

    def text(length):
        return "".join(luck.choices("abcdefg \n", k=length))

    messages = [Message("system", text(5 * size))]
    for turn in range(10):
        if turn % 4 == 0:
            messages += [Message("assistant", text(90), text(150))] * bool(turn)
            messages.append(Message("user", text(size // 3)))
        else:
            messages.append(Message("assistant", "", text(150), [ToolCall("read", {"n": turn})]))
            messages.append(Message("tool", text(size // 3)))
        yield [*messages]


@needs_kernels
@pytest.mark.parametrize(
    ("kind", "context", "size"),
    [
        ("full", 16384, 1000),
        ("hybrid", 16384, 1000),
        ("sliding", 16384, 1000),
        ("sliding", 4096, 100),
        ("qwen35", 4096, 100),
    ],
)
def test_each_turn_reads_only_what_is_new_and_gives_a_cold_runs_text(
    tiny, tmp_path, monkeypatch, kind, context, size
):
    (template := tmp_path / "template.jinja").write_text(TEMPLATE)
    if kind == "qwen35":
        model = head_models.qwen35(tmp_path / "model.gguf", mtp=False, weights="F16")
    else:
        model = tiny(kind, weights="F16", context=context)
    options = {"chat_template": template, "max_tokens": 24, "seed": 1}
    with served(model, **options) as llm, served(model, draft="none", **options) as cold:
        run, read, before = pair_of(llm).context._run, [], as_tokens()

        def counted(runs):
            ends = ((one.start, one.start + len(one.tokens)) for one in runs)
            read.extend(at for start, end in ends for at in range(start, end))
            return run(runs)

        monkeypatch.setattr(pair_of(llm).context, "_run", counted)
        for turn, messages in enumerate(conversation(size)):
            read.clear()
            result, prompt = (stream := llm.chat(messages)).result(), stream.request.prompt
            new = len(prompt) - shared_prefix(before, as_tokens(prompt))
            assert len(prompt) - stream.tally.cached == len({*read} & {*range(len(prompt))})
            assert sum(at < len(prompt) for at in read) <= new + 64
            before = as_tokens(prompt)
            if turn in (3, 8, 9):
                pair_of(cold).forget()
                assert cold.chat(messages).result().tokens == result.tokens
        assert len(prompt) > 8 * size


@needs_kernels
def test_a_prompt_as_long_as_the_context_goes_on_beside_short_ones_and_a_second_waits(tiny):
    with served(tiny(weights="F16", context=12_000)) as llm:
        luck, scheduler = random.Random(0), llm.service.scheduler(llm.settings)
        prompts = [luck.choices(range(250), k=size) for size in (11_950, 30, 40, 11_900, 11_000)]
        requests = [Request(prompt, Sampling(0.5), max_tokens=40) for prompt in prompts]
        jobs, together = [submit(scheduler, request) for request in requests], []
        while scheduler.jobs:
            scheduler.step()
            live = (job for job in jobs if tally_of(job).has_started and job in scheduler.jobs)
            together.append({*map(jobs.index, live)})
        assert {0, 1, 2} <= together[0] and not any({0, 3, 4} <= live for live in together)
        for n in (1, 2, 4):
            scheduler.pair.forget()
            assert (
                jobs[n].tally.tokens == run(engine_of(scheduler.pair, "none"), requests[n]).tokens
            )


def test_a_long_context_keeps_only_the_window_of_sliding_layers(tiny, caplog):
    model = tiny("sliding", weights="F16", context=32_768)
    with caplog.at_level(logging.INFO), served(model, draft="none") as llm:
        allocated = sum(map(float, re.findall(r"KV buffer size = +([\d.]+) MiB", caplog.text)))
        assert llm.info.capacity == 32_768
    footprint = gguf_footprint(model)
    assert allocated * 2**20 < footprint.per_token * 32_768 / 10
    assert allocated * 2**20 == pytest.approx(footprint.cache(32_768, 4), rel=0.3)


@pytest.mark.parametrize(("free", "expected"), [(200, 131_072), (30, 65_536), (6, 32_768)])
def test_a_servers_context_follows_the_free_memory(free, expected):
    target = Footprint(2 * 10**9, 10**5 + 10**4, 131_072, is_pooled=True)
    assert memory.long_context(target, free * 10**9, 4) == expected
