"""The graft, and the prompts that the target is asked."""

import random
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np

import specchat
from specchat.decoding.tokens import as_tokens
from specchat.tuning import prompts
from specchat.tuning.grafting import graft_for, log_shares
from tests.support.models.vocabulary import byte_tokenizer

PLAIN = byte_tokenizer()


def with_pieces(*more):
    return replace(PLAIN, pieces=[*PLAIN.pieces, *more])


def test_the_head_takes_the_tokens_that_were_seen_and_the_draft_reads_all_in_its_own():
    target, draft = with_pieces(b"ab", b"cd", b"abcd", b"xy"), with_pieces(b"zz", b"cd")
    ab, cd, abcd, xy = range(len(PLAIN.pieces), len(target.pieces))
    graft = graft_for(target, draft, as_tokens([xy]))
    assert graft.written.tolist() == [*range(ab + 1), xy]
    read, counts = graft.read(as_tokens([xy, cd, abcd, 65, 257]))
    assert read.tolist() == [*b"xy", draft.ids[b"cd"], *b"abcd", 65, 257]
    assert counts.tolist() == [2, 1, 4, 1, 1]


def test_new_tokens_share_the_chance_of_their_first_piece():
    target, ab = with_pieces(b"ab", b"ac"), len(PLAIN.pieces)
    graft = graft_for(target, with_pieces(b"yy", b"zz"), seen := as_tokens([ab] * 50))
    shares = np.exp(log_shares(graft, seen))
    assert np.isclose(shares[[ord("a"), ab, ab + 1]].sum(), 1) and shares[ab] > 0.9
    assert shares[ord("b")] == 1


def test_the_prompts_are_varied_whole_and_none_of_the_benchmark_s():
    luck, kinds = random.Random(0), prompts._texts()["kinds"]
    assert {lane.kind for lane in prompts.LANES} == {*kinds}
    frames = [frame for kind in kinds.values() for frame in kind if "{function" not in frame]
    made = [prompts._filled(frame, luck) for frame in frames * 10]
    assert len({*made}) > 0.8 * len(made) and all(text.strip() for text in made)
    bench = tomllib.loads(
        Path(specchat.__file__).with_name("bench").joinpath("prompts.toml").read_text()
    )
    assert not {*made} & {case.get("prompt") for case in bench["prompts"]}
