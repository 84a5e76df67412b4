import pytest

from specchat.errors import UsageError
from specchat.settings.sources import load_settings


def test_flags_beat_the_environment_which_beats_the_file(home, monkeypatch):
    (home / "settings.toml").write_text(
        "version = 1\ntemp = 0.1\ntop-k = 1\nseed = 1\npanel = false"
    )
    monkeypatch.setenv("SPECCHAT_TOP_K", "2")
    monkeypatch.setenv("SPECCHAT_SEED", "2")
    settings = load_settings({"seed": "3"})
    assert (settings.temp, settings.top_k, settings.seed, settings.panel) == (0.1, 2, 3, False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("tmp = 1", "tmp is not a setting. Did you mean temp"),
        ("top-p = 2", "top-p must be a number"),
    ],
)
def test_a_mistake_in_the_file_is_named(home, content, message):
    (home / "settings.toml").write_text(content)
    with pytest.raises(UsageError, match=rf"settings\.toml: {message}"):
        load_settings({})
