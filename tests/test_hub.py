"""The Hub's real client, against a stand-in on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from fsl_jax import InputError
from fsl_jax.models import hub

FILES = {"model/model.json": b"{}", "model/weights.safetensors": b"weights"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        content = FILES.get(self.path.removeprefix("/mine/run/resolve/main/"))
        if self.path == "/api/models/mine/run":
            content = json.dumps({"id": "mine/run"}).encode()
        self.send_response(self.server.status or (200 if content else 404))
        if not content and not self.server.status:
            missing = "Entry" if "mine/run" in self.path else "Repo"
            self.send_header("X-Error-Code", f"{missing}NotFound")
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", hashlib.sha1(content or b"").hexdigest())
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        if content and self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.status, url = [], None, f"http://127.0.0.1:{server.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_in_an_outage_one_request_decides_and_the_cache_serves(server):
    folder = hub.download("hf:mine/run")
    assert (folder / "weights.safetensors").read_bytes() == b"weights"
    server.asked, server.status = [], 503
    assert hub.download("hf:mine/run") == folder
    with pytest.raises(ConnectionError, match="Check the connection"):
        hub.download("hf:mine/other")
    assert len(server.asked) == 2


def test_a_wrong_name_is_bad_input(server):
    with pytest.raises(InputError, match="Check the name"):
        hub.download("hf:mine/other")
