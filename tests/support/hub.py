"""A local stand-in for the Hugging Face hub."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.requests = {}, []
        self.refusal = None
        """A status and headers for every request."""
        self.token = None
        self.commit = "a" * 40
        self.lists_files = True
        self.stalled, self.flowing = threading.Event(), threading.Event()
        self.flowing.set()
        """While this is clear, weights stop half way."""

    def publish(self, name, files):
        self.repositories[name] = {path.name: path.read_bytes() for path in files}

    def handle_error(self, request, client_address):
        pass  # Tests kill their clients.


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.command, self.path))
        if hub.refusal:
            return self._answer(*hub.refusal)
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self._answer(401, {"X-Error-Code": "GatedRepo"})
        match = re.match(
            r"(/api/models)?/([^/]+/[^/]+)/(?:resolve|tree)/[^/?]+/?([^?]*)", self.path
        )
        files = hub.repositories.get(match[2]) if match else None
        if files is None:
            return self._answer(401, {"X-Error-Code": "RepoNotFound"})
        if match[1] and hub.lists_files:
            entries = [{"type": "file", "path": n, "size": 1, "oid": "0"} for n in files]
            return self._answer(200, {}, json.dumps(entries).encode())
        headers = {"X-Repo-Commit": hub.commit}
        if (data := files.get(unquote(match[3]))) is None:
            return self._answer(404, {**headers, "X-Error-Code": "EntryNotFound"})
        return self._answer(200, {**headers, "ETag": hashlib.sha256(data).hexdigest()}, data)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass

    def _answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2])
            if len(body) > 100_000 and not self.server.flowing.is_set():
                self.server.stalled.set()
                self.server.flowing.wait()
            self.wfile.write(body[len(body) // 2 :])
