"""What the first release stored opens whole."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.command import output


@pytest.fixture
def stored(home):
    """A home that the first release wrote, with a settings file that it accepted."""
    shutil.copytree(Path(__file__).with_name("first_release"), home, dirs_exist_ok=True)
    return home


def test_its_conversations_open_whole_and_go_on(stored, parrot):
    (path,) = stored.glob("conversations/*.json")
    before = json.loads(path.read_bytes())
    exported = output("conversations", "export", "trip")
    assert all(text in exported for text in (before["system"], before["model"], "東京"))
    output("chat", "--resume", "trip", "-m", parrot("Gladly."), stdin="More")
    after = json.loads(path.read_bytes())
    assert after["messages"][:-2] == before["messages"] and len(before["messages"]) == 4
    assert (after["name"], after["system"]) == ("trip", before["system"])


def test_its_settings_open_whole(stored, monkeypatch):
    from specchat.settings.options import Settings
    from specchat.settings.sources import load_settings

    monkeypatch.delenv("SPECCHAT_KEEP_ALIVE")
    assert load_settings({}) == Settings(
        model="mine", draft_length=4, lookup=False, temp=0.4, top_k=40, stop=("\n\n",), panel=False
    )


def test_its_registry_opens_whole(stored):
    from specchat.models.registry import PairEntry, Source, load_registry

    registry = load_registry()
    assert registry.default == "mine" and "smollm2" in registry.pairs
    assert registry.pairs["mine"] == PairEntry("tuned", "smollm2-135m", "My fine-tune")
    assert registry.models["tuned"] == Source("tuned", stored / "tuned", type="q8_0", billions=1.7)
