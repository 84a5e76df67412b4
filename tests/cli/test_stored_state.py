"""Damage to the cache costs only time, and damage to one conversation spares the others."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

import specchat as package
from specchat.storage import conversation
from specchat.storage.conversation import Conversation, find_conversation, folder
from specchat.text.messages import Message
from tests.support.command import error, output, specchat
from tests.support.models.parrot import parrot_folder

TEXT = "one two one two one two and so on"


@pytest.mark.parametrize(("key", "wrong"), [('"step": ', '"x"'), ("", "NaN"), ("", "[]")])
def test_wrong_values_in_measured_costs_are_dropped(parrot, home, key, wrong):
    command = ("hi", "-m", parrot(TEXT), "--draft", parrot(TEXT))
    output(*command)
    output("bench", "-m", parrot(TEXT))
    records = list(home.glob("cache/**/*.json"))
    for path in records:
        path.write_text(re.sub(key + r"-?\d+\.\d+(e-?\d+)?", key + wrong, path.read_text()))
    assert len(records) == 2 and output(*command) == TEXT
    assert key or json.loads(output("models", "show", parrot(TEXT), "--json"))["speedup"] is None


@pytest.mark.parametrize("made", ["gguf", "shallow"])
def test_a_cached_model_that_is_cut_short_is_made_again(tmp_path, home, made):
    model = parrot_folder(tmp_path / "parrot", TEXT)
    command = ("hi", "-m", model, "--backend", "llamacpp", "--draft", "shallow:1")
    output(*command)
    (path,) = home.glob(f"cache/{made}/**/*.gguf")
    os.truncate(path, 8000)
    assert output(*command) == TEXT


def test_a_changed_converter_converts_again(tmp_path, monkeypatch):
    source = Path(package.__file__).parent
    copy = shutil.copytree(source, tmp_path / "lib/specchat")
    shutil.copy(source.parent / "models.toml", copy)
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    command = ("hi", "-m", parrot_folder(tmp_path / "parrot", TEXT), "--backend", "llamacpp")
    assert [b"Converting" in specchat(*command).stderr for _ in range(2)] == [True, False]
    with (copy / "models/weights/convert.py").open("a") as converter:
        converter.write("CORRECTED = True\n")
    assert b"Converting" in specchat(*command).stderr


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"version": 3}, "newer"), ({"name": 5}, "damaged"), ({"system": []}, "damaged")],
)
def test_continue_names_a_latest_conversation_that_it_cannot_read(parrot, change, cause):
    for message in ("older", "latest"):
        output("chat", "-m", parrot("ok"), stdin=message)
    path = find_conversation("1").path
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    message = error("chat", "--continue", stdin="more")
    assert path.name in message and cause in message
    assert "older" in output("conversations", "list")


def test_a_dangling_link_among_the_conversations_is_named_and_spares_the_others(parrot):
    output("chat", "-m", parrot("ok"), stdin="first")
    (folder() / "gone.json").symlink_to("nowhere")
    listing = specchat("conversations", "list")
    assert b"first" in listing.stdout and b"gone.json" in listing.stderr
    assert output("chat", "--continue", stdin="more") == "ok"


def test_finding_a_conversation_reads_only_those_that_are_needed(monkeypatch):
    for number in range(30):
        name = {7: "3", 8: "été"}.get(number)
        (saved := Conversation("m", None, [Message("user", str(number))], name)).save()
        os.utime(saved.path, (100 - number, 100 - number))
    opened, read = [], conversation.read_conversation
    monkeypatch.setattr(conversation, "read_conversation", lambda p: opened.append(p) or read(p))
    for key, text, count in (("2", "1", 2), ("3", "7", 1), ("été", "8", 1), (saved.id, "29", 1)):
        opened.clear()
        found = conversation.find_conversation(key)
        assert (found.messages[0].content, len(opened)) == (text, count)
