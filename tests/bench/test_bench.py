import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.command import as_json, error, output

QUICK = ("--max-tokens", 12)


def test_bench_reports_every_kind_of_work_and_records_the_speedup(parrot):
    model = parrot("la di da ", endless=True)
    rows = as_json("bench", "-m", model, "--max-tokens", 200)["results"]
    kinds = ["chat", "writing", "summary", "code", "edit", "all"]
    assert [(row["kind"], row["draft"]) for row in rows] == [
        (kind, draft) for kind in kinds for draft in ("none", "auto")
    ]
    plain, drafted = rows[-2:]
    assert drafted["same_as_plain"] == drafted["replies"] == 10
    assert plain["acceptance"] is None and drafted["tokens_per_pass"] > 1
    ratio = drafted["tokens_per_s"]["mean"] / plain["tokens_per_s"]["mean"]
    assert drafted["speedup"]["mean"] == pytest.approx(ratio)
    assert as_json("models", "show", model)["speedup"] == pytest.approx(ratio)

    Path("one.txt").write_text("Hello")
    assert "Verdict: None" in output("bench", "-m", model, *QUICK, "--prompts", "one.txt")
    assert as_json("models", "show", model)["speedup"] == pytest.approx(ratio)


@pytest.mark.parametrize("backend", ["llamacpp", "pytorch"])
def test_bench_takes_spec_bench_prompts_and_plots(parrot, tmp_path, backend):
    record = {"question_id": 1, "category": "trivia", "turns": ["Who?", "And?"]}
    (tmp_path / "own.jsonl").write_text(json.dumps(record))
    model = ("-m", parrot("la di da ", endless=True).with_suffix(""), "--backend", backend)
    table = output("bench", *model, *QUICK, "--prompts", "own.jsonl", "--plot", "plot.png")
    assert "trivia" in table and "auto ×3" in table and "95th" in table
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_bad_prompt_file_is_refused_by_its_line(tmp_path):
    (tmp_path / "own.jsonl").write_text('{"prompt": "a"}\n{"other": 1}\n')
    assert "own.jsonl, line 2" in error("bench", "--prompts", "own.jsonl")


def test_check_tells_a_sibling_from_a_stranger(parrot, tmp_path):
    target = parrot("la di da ", endless=True)
    sibling = str(shutil.copy(target, tmp_path / "sibling.gguf"))
    stranger = str(parrot("fee fi fo fum ", endless=True))
    report = as_json("models", "check", target, sibling, stranger, *QUICK)
    found = {finding["draft"]: finding for finding in report["drafts"]}
    assert found[sibling]["vocabulary"].startswith("match")
    assert "pass through text" in found[stranger]["vocabulary"]
    assert found[sibling]["size_ratio"] == 1
    assert found[sibling]["acceptance"]["edit"] > 0.8 > found[stranger]["acceptance"]["edit"]
    assert set(found[stranger]["speedup"]) == {"chat", "code", "edit"}


def test_check_with_no_draft_named_tries_lookup_and_the_shallow_target(parrot):
    report = output("models", "check", parrot("la di da ", endless=True), *QUICK)
    verdicts = report.partition("Each draft alone")[0]  # They come before the table.
    assert re.findall(r"(?m)^(\S+), [\d.]+×: ", verdicts) == ["auto", "lookup", "shallow"]
    assert "--draft" in report.splitlines()[-1]


def test_the_verdict_follows_the_figures():
    from types import SimpleNamespace

    from specchat.bench.figures import Spread
    from specchat.bench.verdict import verdict

    def row(kind, speedup, same=3):
        figures = {"speedup": Spread.of([speedup]), "replies": 3, "same_as_plain": same}
        return SimpleNamespace(kind=kind, draft="auto", draft_length=None, **figures)

    said = verdict([row("chat", 1.2), row("edit", 3), row("all", 1.9)])
    assert "1.9 times as fast" in said and "best on edit" in said and "was the same" in said
    assert "no clear difference" in verdict([row("chat", 1.02)])
    assert "20% slower" in (said := verdict([row("chat", 0.8, same=2)])) and "1 of 3" in said
