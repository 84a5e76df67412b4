"""A real `specchat serve` on a free port."""

import contextlib
import http.client
import json
import re
import subprocess
import time

import openai

from specchat.reporting import Quiet
from specchat.server.models import Models
from specchat.settings.options import Settings
from tests.support.command import SPECCHAT


class Server:
    def __init__(self, process):
        self.process = process
        line = next((line for line in process.stderr if line.startswith("Listening")), "")
        self.port = int(re.search(r":(\d+)$", line)[1])
        url = f"http://127.0.0.1:{self.port}/v1"
        self.client = openai.OpenAI(base_url=url, api_key="unused", max_retries=0)

    def send(self, path, body=None, **headers):
        """Returns the connection, with the answer still to be read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = json.dumps(body) if isinstance(body, dict | list) else body
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def call(self, path, body=None, **headers):
        with contextlib.closing(self.send(path, body, **headers)) as connection:
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, json.loads(text) if text.startswith(("{", "[")) else text

    def metric(self, name):
        return float(
            re.search(rf"(?m)^specchat_{re.escape(name)} (.*)", self.call("/metrics")[1])[1]
        )

    def wait(self, name, value):
        deadline = time.monotonic() + 60
        while self.metric(name) != value:
            assert time.monotonic() < deadline, f"{name} never reached {value}"
            time.sleep(0.01)


@contextlib.contextmanager
def serving(*arguments, program=SPECCHAT):
    command = [*program, "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


@contextlib.contextmanager
def served(model, slots=4, **settings):
    """As a request to `specchat serve` has it, but in this process."""
    models = Models(Settings(model=str(model), prompt_cache=False, **settings), slots, Quiet())
    with models.loaded(), models.open(None) as llm:
        yield llm
