import random
from dataclasses import replace

import numpy as np
import pytest

from specchat.backends.llamacpp.heads.dflash import Dflash2Head
from specchat.decoding.contracts import Ask, Feed
from specchat.decoding.engine import Engine
from specchat.decoding.events import Request, Sampling
from specchat.decoding.pacer.costs import DraftCosts
from specchat.decoding.pacer.pacer import Pacer
from specchat.decoding.sampling import Sampler
from specchat.decoding.tokens import as_tokens
from specchat.errors import UserError
from specchat.loading.pair import Pair
from specchat.settings.options import LoadSettings
from tests.support.command import as_json, error, output
from tests.support.models import head_models
from tests.support.models.head_models import PAIRS, dflash, eagle3, pair_files, qwen3, qwen35
from tests.support.pairs import DEVICE, described, draft_of, engine_of
from tests.support.simulation import Timed, rival, run

PROMPT = [*b"It was a dark and stormy night, and the rain fell in torrents. " * 2]
GREEDY = Sampler(Sampling(), 0)


@pytest.fixture(scope="module", params=[None, "Q8_0"], ids=["float32", "Q8_0"])
def weights(request):
    return request.param


@pytest.fixture(scope="module", params=PAIRS)
def pair(request, weights, tmp_path_factory):
    files = pair_files(tmp_path_factory.mktemp("pair"), request.param, weights=weights)
    with Pair(LoadSettings(*files, lookup=False, device=DEVICE, slots=2)) as pair:
        pair.tokenizer = replace(pair.tokenizer, ends=frozenset())
        pair.drafter = draft_of(pair).drafter
        yield pair


@pytest.mark.parametrize("temp", [0, 2])
@pytest.mark.parametrize("length", [None, 2, 11])
def test_the_text_is_that_of_plain_decoding(pair, temp, length):
    request = Request(PROMPT, Sampling(temp), seed=3, max_tokens=40)
    plain = run(engine_of(pair, "none"), request).tokens
    # On this clock the head and wide passes are free, so second choices are scored.
    target, pacer = Timed(pair.context), Pacer()
    pacer.profile.drafts[pair.drafter.name] = DraftCosts(0.001, 0.0001)
    drafted = run(target.engine(pair.tokenizer, [pair.drafter], pacer, length), request)
    assert drafted.tokens == plain
    assert drafted.drafted or not (temp or length)  # The pacer sees that a random head is unsure.
    if temp and not length and pair.context.max_rivals:
        assert any(feed.rivals for (feed,) in target.passes)
    # The head shares the noise, which then decides much. But DFlash 2 has only a few candidates.
    is_confined = isinstance(draft_of(pair).context, Dflash2Head)
    assert drafted.accepted or not temp or is_confined


def test_replies_in_one_batch_get_the_guesses_that_they_would_alone(pair):
    requests = [Request(PROMPT[n:], Sampling(2), seed=n, max_tokens=30) for n in (0, 70)]
    engine = Engine(pair.context, pair.tokenizer, [pair.drafter], draft_length=2)
    pair.forget()
    alone = [run(engine, request) for request in requests]
    pair.forget()
    replies = [engine.begin(request, slot) for slot, request in enumerate(requests)]
    accepted = 0
    while live := [reply for reply in replies if not reply.finish_reason]:
        accepted += sum(getattr(event, "accepted", 0) for _, event in engine.step(live))
    assert [r.tokens[-30:].tolist() for r in replies] == [tally.tokens for tally in alone]
    assert accepted == pytest.approx(sum(tally.accepted for tally in alone), abs=2)


def test_a_head_that_was_paused_or_passed_over_for_a_rival_guesses_as_a_fresh_one(pair):
    head, tokens = draft_of(pair).context, as_tokens([*PROMPT, 7, 8, 9])
    rivals = [rival(1, 8)] if pair.context.max_rivals else []
    pair.forget()
    pair.context.score([Feed(tokens[:-4])])
    head.step([Ask(tokens[:-3], (), GREEDY)])
    pair.context.score([Feed(tokens[:-3], [7, 2] if rivals else [7, 8], rivals)])
    found = head.step([Ask(tokens, (), GREEDY)])[0][0].copy()
    pair.forget()
    pair.context.score([Feed(tokens[:-1])])
    np.testing.assert_allclose(found, head.step([Ask(tokens, (), GREEDY)])[0][0], atol=0.08)


def test_a_head_reads_only_the_end_of_a_long_prompt_and_can_join_late(tmp_path, monkeypatch):
    monkeypatch.setattr("specchat.backends.llamacpp.heads.hidden.HEAD_CONTEXT", 100)
    target, head = pair_files(tmp_path, "eagle3")
    request = Request(random.Random(0).choices(range(256), k=700), Sampling(2), max_tokens=20)
    with Pair(LoadSettings(target, "none", device=DEVICE)) as pair:
        plain = run(engine_of(pair), request).tokens
        for _ in ("with the prompt cached before the head came", "and read again"):
            drafted = run(engine_of(pair, head, 2, lookup=False), request)
            assert drafted.tokens == plain and drafted.drafted
            pair.forget()


def test_on_a_hybrid_model_a_rejected_draft_costs_no_second_pass(tmp_path, monkeypatch):
    with Pair(LoadSettings(*pair_files(tmp_path, "mtp"), 4, lookup=False, device=DEVICE)) as pair:
        calls = []
        for name in ("_run", "_save"):
            real = getattr(pair.context, name)
            monkeypatch.setattr(
                pair.context, name, lambda *a, real=real, name=name: calls.append(name) or real(*a)
            )
        events = engine_of(pair).generate(Request(PROMPT[:20], Sampling(2), max_tokens=40))
        next(events)
        calls.clear()
        rounds = list(events)
    assert any(0 < r.accepted < r.drafted for r in rounds) and not all(r.accepted for r in rounds)
    assert calls == ["_run"] * len(rounds)


def test_auto_finds_a_head_beside_its_own_target_only(tmp_path):
    target = qwen3(tmp_path / "Tiny-8B-Q4_K_M.gguf")
    eagle3(tmp_path / "eagle3-Other-8B-Q8_0.gguf")
    (tmp_path / "mtp-Tiny-8B-Q8_0.gguf").write_text("damaged")
    with Pair(LoadSettings(str(target))) as pair:
        assert described(pair).endswith("drafted by lookup")
    dflash(tmp_path / "dflash-Tiny-8B-Q8_0.gguf")
    with Pair(LoadSettings(str(target))) as pair:
        assert described(pair).endswith("drafted by dflash-Tiny-8B-Q8_0 and lookup")


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda p: eagle3(p, {"target_hidden_size": 64}), "hidden states of 64 numbers, not 128"),
        (lambda p: eagle3(p, {"target_layers": [1, 2, 9]}), "layer 9, and the target has 4"),
        (head_models.assistant, "for the gemma4 architecture, not qwen3"),
        (lambda p: qwen35(p, trunk=False), "for the qwen35 architecture, not qwen3"),
    ],
)
def test_a_head_for_another_target_is_refused_by_name(tmp_path, make, reason):
    choice = LoadSettings(
        str(qwen3(tmp_path / "target.gguf")), str(make(tmp_path / "stranger.gguf"))
    )
    with pytest.raises(UserError, match=f"stranger cannot draft for target: .*{reason}"):
        Pair(choice)


def test_the_commands_take_a_head(tmp_path):
    target, _ = pair_files(tmp_path, "mtp")
    short = ("--max-tokens", 12, "--ctx-size", 1024)
    reply = as_json("chat", "-m", target, "--draft", "mtp", "--draft-length", 2, *short, stdin="Hi")
    assert any("mtp" in (round_["drafter"] or "") for round_ in reply["rounds"])
    (tmp_path / "prompts.txt").write_text("Hello")
    table = output("bench", "-m", target, "--draft", "mtp", "--prompts", "prompts.txt", *short)
    assert "mtp" in table and "1/1" in table


def test_models_check_tries_the_head_unasked(tmp_path):
    report = as_json("models", "check", pair_files(tmp_path, "mtp")[0], "--max-tokens", 6)
    (found,) = (finding for finding in report["drafts"] if finding["draft"] == "mtp")
    assert found["step_ratio"] > 0.02 and found["vocabulary"].startswith("match")


def test_a_missing_head_and_a_head_in_a_targets_place_are_named(tmp_path):
    target, head = pair_files(tmp_path, "eagle3")
    assert "target has no MTP head" in error("-m", target, "--draft", "mtp", "hi")
    assert "head is a draft head (EAGLE-3)" in error("-m", head, "hi")
