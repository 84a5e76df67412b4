"""Drafting across vocabularies, with real tokenizers and a draft that knows the whole text."""

import re
from functools import cache
from itertools import permutations
from pydoc_data.topics import topics

import numpy as np
import pytest
from tokenizers import Tokenizer as Trained
from tokenizers import models, normalizers, pre_tokenizers, trainers

from specchat.backends.cache import PrefixCache
from specchat.decoding.contracts import Ask
from specchat.decoding.events import Sampling
from specchat.decoding.sampling import Sampler
from specchat.decoding.tokens import as_tokens
from specchat.drafters.foreign import ForeignDrafter
from specchat.loading.pair import Pair
from specchat.models.registry import load_registry
from specchat.models.store import Store
from specchat.settings.options import LoadSettings, Settings
from specchat.text.tokenizer import Tokenizer
from tests.support.models.vocabulary import ALPHABET, BYTES
from tests.support.pairs import engine_of, one_reply, together
from tests.support.simulation import run

TEXTS = {
    "prose": "The lighthouse keeper counted 1024 ships. She lights the lamp.\n\nThey don't count.",
    "code": "def count(ships):\n    for ship in ships:\n        light(ship)\n    return ships\n",
    "characters": "灯台守は船を数えた。 Il a compté 🚢🚢 navires, 灯台の船。",
}
GREEDY = Sampler(Sampling(), seed=0)


@cache
def sentencepiece():
    """As Llama 2's: a space in front of the text, and single bytes for characters that it lacks."""
    inner = Trained(models.BPE(byte_fallback=True))
    inner.normalizer = normalizers.Prepend(" ")
    inner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    spare = {f"<0x{byte:02X}>": bytes([byte]) for byte in range(256)}
    trainer = trainers.BpeTrainer(vocab_size=3000, special_tokens=[*spare], show_progress=False)
    words = (word for topic in topics.values() for word in re.findall(r" ?\w+| ?[^\w\s]+", topic))
    inner.train_from_iterator(words, trainer)
    texts = map(inner.id_to_token, range(inner.get_vocab_size()))
    pieces = [spare.get(text) or text.replace("▁", " ").encode() for text in texts]
    return Tokenizer(lambda text, _: inner.encode(text).ids, pieces, {}, frozenset())


@cache
def tokenizer_of(name):
    if name == "sentencepiece":
        return sentencepiece()
    inner = Trained.from_file(
        f"{Store().obtain(load_registry().models[name], 'pytorch')}/tokenizer.json"
    )
    byte_of = {letter: byte for byte, letter in ALPHABET.items()}
    texts = map(inner.id_to_token, range(inner.get_vocab_size()))
    pieces = [bytes(map(byte_of.get, text)) for text in texts]
    return Tokenizer(lambda text, _: inner.encode(text).ids, pieces, {}, frozenset())


class Knowing(PrefixCache):
    """A model that has seen its text only as its own tokenizer cuts it. Elsewhere it is lost."""

    def __init__(self, tokenizer, texts):
        super().__init__(512, len(texts), 512, recurrent=False)
        self._size = len(tokenizer.pieces)
        self._known = [tokenizer.started(tokenizer.encode_inner(text)) for text in texts]
        self.widest = 0

    def _run(self, runs):
        self.widest = max(self.widest, len(runs))
        return [np.array([self._row(r, back) for back in range(r.rows)][::-1]) for r in runs]

    def _row(self, run, back):
        read = [*self._slots[run.slot].held, *run.tokens][: run.start + len(run.tokens) - back]
        known, row = self._known[run.slot], np.zeros(self._size, np.float32)
        row[known[len(read)] if known[: len(read)] == read != known else -1] = 20
        return row

    def close(self):
        pass

    def _truncate(self, slot, length):
        return True


def agreement(own, target, text):
    drafter = ForeignDrafter("draft", Knowing(own, [text]), 0.1, own, target)
    tokens = as_tokens(target.encode_inner(text))
    assert target.decode(tokens) == text
    chains = [
        drafter.propose([Ask(tokens[:n], (), GREEDY)])[0].chain for n in range(1, len(tokens))
    ]
    return np.mean([bool(c) and c[0].token == t for c, t in zip(chains, tokens[1:], strict=True)])


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize(
    "names", [*permutations(["smollm2-135m", "gpt2", "sentencepiece"], 2)], ids=" for ".join
)
def test_a_draft_that_knows_the_text_is_right_however_either_cuts_it(real_models, text, names):
    own, target = map(tokenizer_of, names)
    assert agreement(own, target, TEXTS[text]) > 0.85


def test_a_word_in_two_pieces_is_one_guess_and_a_batch_shares_its_passes():
    def vocabulary(*words):
        pieces = [*BYTES, *words]

        def split(text, _):
            data, tokens = text.encode(), []
            while data:
                tokens.append(pieces.index(max(filter(data.startswith, pieces), key=len)))
                data = data[len(pieces[tokens[-1]]) :]
            return tokens

        return Tokenizer(split, pieces, {"<|think|>": len(pieces)}, frozenset())

    own = vocabulary(b" light", b"house", b"\n  ")
    target = vocabulary(b" light", b" lighthouse", b":\n", b"  ", b"<think>")
    texts = ["a lighthouse.", "if:\n  x", "<think> light."]
    context = Knowing(own, texts)
    drafter = ForeignDrafter("draft", context, 0.1, own, target)
    starts = [as_tokens(target.encode_inner(start)) for start in ("a", "if:\n", "<think>")]
    asks = [Ask(start, (), GREEDY, slot) for slot, start in enumerate(starts)]
    firsts = [target.pieces[proposal.chain[0].token] for proposal in drafter.propose(asks)]
    assert firsts == [b" lighthouse", b"  ", b" light"] and context.widest == 3


def test_real_vocabularies_give_plain_replies_with_a_grammar_and_in_a_batch(real_models):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    prompts = ("Why is Mars red?", "Repeat this: 灯台 🚢 灯台 🚢", "Where is Big Ben? Use JSON.")
    with Pair(LoadSettings("smollm2-135m:q4_0", "gpt2", 3, False, ctx_size=256, slots=3)) as pair:
        settings = Settings(temp=0.7, seed=1, max_tokens=24)
        shaped = settings.with_value("schema", schema, "schema")
        requests = [*map(one_reply, [pair] * 3, (settings, settings, shaped), prompts)]
        plain = [run(engine_of(pair, "none"), request).tokens for request in requests]
        batch = together(pair, requests)
    assert [tally.tokens for tally in batch] == plain
    assert all(tally.accepted for tally in batch)
