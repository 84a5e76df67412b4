import threading

import pytest

from tests.support.hub import Hub
from tests.support.models.parrot import parrot_folder


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub() as server:
        server.publish("org/parrot", parrot_folder(tmp_path / "source", "Hello there.").iterdir())
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.flowing.set()
        server.shutdown()
