"""Replies of a given shape are the target's own, whatever drafts them."""

import json
import re

import jsonschema
import pytest

import specchat
from specchat.errors import UsageError
from tests.support.pairs import pair_of, request_of
from tests.support.schemas import schemas


def check(llm, schema, **options):
    stream = llm.generate("Describe a shop as JSON.", schema=schema, **options)
    drafted, plain = stream.result(), stream.again(draft="none").result()
    assert drafted.tokens == plain.tokens and not plain.acceptance
    if drafted.finish_reason == "stop":
        jsonschema.validate(
            json.loads(drafted.text), schema, format_checker=jsonschema.FormatChecker()
        )
    return drafted


@pytest.mark.parametrize("backend", ["llamacpp", "pytorch"])
def test_a_model_that_knows_no_json_writes_what_validates(tiny, backend):
    dtype = "float32" if backend == "pytorch" else "auto"
    options = {"draft": tiny("experts"), "dtype": dtype, "max_tokens": 150}
    with specchat.load(tiny("full", backend), **options) as llm:
        results = [
            check(llm, schema, temp=n % 2, seed=n, draft_length=[None, 6, 2][n % 3])
            for n, schema in enumerate(schemas(24 if backend == "llamacpp" else 6))
        ]
    assert sum(result.finish_reason == "stop" for result in results) > 0.8 * len(results)
    guesses = [guess for result in results for r in result.rounds for guess in r.guesses]
    assert {"grammar", "experts"} <= {drafter for drafter, _, right in guesses if right}


def test_a_real_model_keeps_to_its_schemas(real_models):
    with specchat.load("smollm2-135m", dtype="float32", draft="lookup", max_tokens=60) as llm:
        results = [check(llm, schema, seed=1) for schema in schemas(3, seed=1)]
    assert all(result.finish_reason == "stop" and result.acceptance for result in results)


def test_forced_text_is_always_accepted_and_needs_no_last_pass(tiny):
    with specchat.load(tiny(), draft="lookup", draft_length=63) as llm:
        result = llm.generate("Hi", regex="one two three", max_tokens=13).result()
    assert (result.text, result.finish_reason, len(result.rounds)) == ("one two three", "stop", 2)
    assert result.acceptance == 1


def test_a_huge_constant_is_written_and_not_worked_out_afresh_in_each_round(tiny):
    with specchat.load(tiny(), draft="lookup", draft_length=4, max_tokens=12) as llm:
        stream = llm.generate("Hi", schema={"const": "abc def " * 30_000})
        assert stream.text == '"abc def abc'
        assert not request_of(stream).grammar.matcher.compute_ff_tokens()


def test_a_draft_model_guesses_under_the_mask(tiny):
    with specchat.load(tiny(), draft=tiny("experts"), lookup=False, draft_length=3) as llm:
        result = llm.generate("Hi", regex="[ab]{200}", temp=0.5, seed=0).result()
    assert result.acceptance > 0.3  # With no mask, it would be about 1 in 256.


@pytest.mark.parametrize("pattern", [r"^\d{3}/\w{2}$", r"(ja|nein) ü\$", "a\nb?", r"[\"'\\]{2}"])
def test_a_regular_expression_is_matched_whole(tiny, pattern):
    with specchat.load(tiny()) as llm:
        for raw in (True, False):
            assert re.fullmatch(pattern, llm.generate("Hi", raw=raw, regex=pattern, seed=1).text)


def test_an_opening_counts_towards_the_shape(tiny):
    messages = [{"role": "user", "content": "Hi"}]
    with specchat.load(tiny(), regex="ab[0-9]cd") as llm:
        assert re.fullmatch("[0-9]cd", llm.chat(messages, opening="ab").text)
        with pytest.raises(UsageError, match="opening"):
            llm.chat(messages, opening="x").result()


def test_healing_leaves_drafting_on(parrot):
    with specchat.load(parrot("Unused."), draft=parrot("Unused."), draft_length=3) as llm:
        stream = llm.complete("x = abcd", max_tokens=8)
        rounds = stream.result().rounds
        assert request_of(stream).heal == b"abcd" and rounds[1].accepted == 3
        assert stream.result().tokens == stream.again(draft="none").result().tokens


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"schema": {"properties": {"a": {"not": {"type": "null"}}}}}, "not"),
        ({"schema": {"type": "string", "format": "klingon"}}, "klingon"),
        ({"schema": {"$ref": "#/$defs/gone"}}, "gone"),
        ({"schema": '{"type": '}, "not valid JSON"),
        ({"schema": "[1]"}, "a JSON Schema"),
        ({"regex": "(?=a)b"}, "look-around"),
        ({"regex": "a("}, "unclosed"),
    ],
)
def test_what_cannot_be_enforced_is_named_before_a_model_is_looked_for(options, named):
    with pytest.raises(UsageError, match=named) as raised:
        specchat.load("no/such", **options)
    assert "\n" not in str(raised.value)


def test_penalties_and_suppressed_tokens_act_alike_with_any_draft(tiny):
    from dataclasses import replace

    with specchat.load(tiny(), draft=tiny(), temp=0, max_tokens=60) as llm:
        usual = llm.generate("Hi").result().tokens
        stream = llm.generate("Hi", presence_penalty=2, frequency_penalty=2, draft_length=4)
        penalised = stream.result()
        assert len(set(penalised.tokens)) > len(set(usual)) and penalised.acceptance > 0.9
        assert penalised.tokens == stream.again(draft="none").result().tokens
        pair_of(llm).tokenizer = replace(pair_of(llm).tokenizer, suppressed=frozenset(usual))
        assert not {*llm.generate("Hi", draft_length=4).result().tokens} & {*usual}
