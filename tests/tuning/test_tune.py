"""`models tune` on real llama.cpp and PyTorch. A tiny random draft learns to follow a parrot."""

import json
import os
import shutil
import signal
import subprocess
import time
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

import specchat as package
from specchat.cli import app
from specchat.cli.commands import tune as command
from specchat.reporting import Quiet
from specchat.storage import tuned as records
from specchat.storage.tuned import all_tuned
from specchat.tuning import lessons, student, trial, tuner
from specchat.tuning.examples import read_examples
from tests.support.command import SPECCHAT, as_json, error, output, specchat

REPLY = "Quick zebras vex a jolly dwarf, who mumbles about pink gnomes in Oxford."


class Notices(Quiet):
    def __init__(self):
        self.said = []

    def notice(self, text):
        self.said.append(text)


@pytest.fixture(scope="module")
def base(tiny):
    return tiny("full", "pytorch")


def run(target, base, minutes, pass_s, prompts=()):
    """By a clock that ticks when it is read, and with a target whose pass takes `pass_s`."""
    ticks, notices = count(step=0.05), Notices()
    clock = SimpleNamespace(monotonic=lambda: next(ticks), time_ns=time.time_ns)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuner, "time", clock)
        patch.setattr(trial, "pass_costs", lambda *_: dict.fromkeys((1, 2, 4, 8), pass_s))
        patch.setattr(student, "_RATE", 5e-3)  # It starts from nothing.
        patch.setattr(lessons, "_TOKENS", 30)
        patch.setattr(command, "TerminalReporter", lambda: notices)
        (own := Path(os.environ["SPECCHAT_HOME"], "own.txt")).write_text("\n".join(prompts))
        options = ["--draft", base, "--minutes", minutes, *["--prompts", own] * bool(prompts)]
        assert app.run(["models", "tune", *map(str, [target, *options])]) == 0
        return all_tuned()[0], notices.said


@pytest.fixture(scope="module")
def won(parrot, base, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPECCHAT_HOME", str(own_home := tmp_path_factory.mktemp("home")))
        return own_home / "tuned", *run(parrot(REPLY), base, 0.5, pass_s=1)


@pytest.fixture
def tuned(won, home, parrot, monkeypatch):
    shutil.copytree(won[0], home / "tuned")
    monkeypatch.setenv("SPECCHAT_MODEL", str(parrot(REPLY)))
    return won[1]


def drafters(*options):
    reply = as_json("Why?", "--draft-length", 4, "--no-lookup", *options)
    assert reply["text"] == REPLY
    return {round_["drafter"] for round_ in reply["rounds"]} - {None}


def test_a_draft_that_wins_is_what_auto_uses_and_it_guesses_well(won, tuned):
    assert "auto now uses it" in won[2][-1] and tuned.gain > 1.5
    assert won[0].stat().st_mode & 0o077 == 0
    assert drafters() == {tuned.draft.stem}
    with package.load(draft_length=4, lookup=False) as llm:
        for seed in range(3):
            drafted = llm.generate("A new question", temp=1, seed=seed).result()
            plain = llm.generate("A new question", temp=1, seed=seed, draft="none").result()
            assert drafted.tokens == plain.tokens and drafted.tokens_per_pass > 3


def test_a_file_is_completed_with_the_draft_that_it_replaced(tuned, base, parrot, home):
    (home / "models.toml").write_text(
        f'version = 1\n[pairs.mine]\ntarget = "{parrot(REPLY)}"\ndraft = "{base}"\n'
    )
    with package.load("mine", draft_length=4, lookup=False) as llm:
        streams = llm.generate("Why?"), llm.complete("x = 1\n")
        used = [{round_.drafter for round_ in s.result().rounds} - {None} for s in streams]
    assert used == [{tuned.draft.stem}, {base.name}]


def test_it_outlives_the_cache_and_the_model_s_removal_and_goes_alone(tuned, parrot, home):
    model = parrot(REPLY)
    shutil.rmtree(home / "cache")
    assert "has a tuned draft" in specchat("models", "list").stderr.decode()
    assert as_json("models", "show", model)["tuned_gain"] == tuned.gain
    assert "--tuned" in specchat("models", "rm", model).stderr.decode() and drafters()
    output("models", "rm", model, "--tuned")
    assert not tuned.folder.exists() and model.exists() and not drafters()
    assert "has no tuned draft" in error("models", "rm", model, "--tuned")


@pytest.mark.parametrize("damage", ["newer", "record", "draft", "graft", "another target"])
def test_a_tuned_draft_that_cannot_be_used_costs_no_reply(tuned, damage):
    path = records.record_path(tuned.target)
    record = json.loads(path.read_text())
    assert record["version"] == 1
    if damage in ("newer", "another target"):
        change = {"version": 2} if damage == "newer" else {"vocabulary": "other"}
        path.write_text(json.dumps(record | change))
    else:
        files = {"record": path, "draft": tuned.draft, "graft": tuned.folder / records.GRAFT}
        files[damage].write_bytes(b"half")
    assert "tuned" not in str(drafters())
    assert "target file" in output("models", "show", os.environ["SPECCHAT_MODEL"])


def test_a_later_run_goes_on_and_one_that_loses_keeps_the_last_winner(tuned, parrot, base):
    before = tuned.draft.read_bytes()
    again, said = run(parrot(REPLY), base, 0.02, pass_s=1e-6)
    assert again.tokens > tuned.tokens and again.minutes > tuned.minutes
    assert "too little" in said[-1] and (again.gain, tuned.draft.read_bytes()) == (
        tuned.gain,
        before,
    )


def test_the_trial_s_prompts_are_never_learned_from(tuned):
    def prompts(*paths):
        return {tuple(e.tokens[: e.origin]) for path in paths for e in read_examples(path)}

    learned = prompts(*(tuned.folder / "replies").glob("*.npz"))
    assert len(learned) > 32 and not learned & prompts(tuned.folder / "trial.npz")


def test_a_gain_overall_does_not_excuse_a_slower_kind_of_work():
    def is_won(*code):
        return trial.Trial({"chat": [1.3] * 6, "code": code}).is_won

    assert is_won(1, 1, 1) and is_won(0.8, 0.95, 1.15) and not is_won(0.88, 0.9, 0.92)


def test_it_learns_from_the_user_s_words_only_when_told_to(parrot, base):
    model = parrot(REPLY)
    command = ("models", "tune", model, "--draft", base, "--minutes", 0.03)
    assert "No conversation" in error(*command, "--conversations")
    output("--save", "-m", model, "My secret plan")
    output("--save", "-m", model, "Another secret")

    def has_read_it():
        paths = records.folder().glob("*/replies/*.npz")
        examples = (example for path in paths for example in read_examples(path))
        return any(b"secret p" in bytes(e.tokens[e.tokens < 256].tolist()) for e in examples)

    output(*command)
    assert not has_read_it()
    assert b"tuned" not in specchat("conversations", "rm", 1).stderr
    output(*command, "--conversations", "--minutes", 0.15)
    assert has_read_it() and "private" in specchat("models", "list").stderr.decode()
    assert b"models rm parrot --tuned" in specchat("conversations", "rm", 1).stderr


def test_ctrl_c_keeps_what_was_written_and_a_second_run_is_refused_meanwhile(parrot, base):
    command = ["models", "tune", str(parrot(REPLY)), "--draft", str(base)]
    with subprocess.Popen([*SPECCHAT, *command], stderr=subprocess.PIPE, text=True) as process:
        while not [*records.folder().glob("*/replies/*.npz")]:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        refusal = specchat(*command)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and "again to go on" in said and "Traceback" not in said
    assert b"Another `models tune`" in refusal.stderr
    assert records.read_tuned("parrot").tokens > 0


def test_a_draft_that_cannot_learn_is_refused(parrot):
    model = parrot(REPLY)
    assert "no safetensors" in error("models", "tune", model, "--draft", model)
    assert not [*Path(records.folder()).glob("*/tuned.json")]
