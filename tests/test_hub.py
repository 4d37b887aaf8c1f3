"""The Hub's real client, against a stand-in on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from fsl_jax import InputError
from fsl_jax.models import hub

COMMIT = "a" * 40
TIMM = json.dumps({"architecture": "vit_tiny", "pretrained_cfg": {}}).encode()
REPOSITORIES = {
    "run": {
        "config.json": b"{}",
        "model/model.json": b'{"a": 1}',
        "model/weights.safetensors": b"weights",
        "model/code.py": b"code",
        "pytorch_model.bin": b"pickle",
    },
    "vit": {"config.json": TIMM, "model.safetensors": b"weights"},
    "dino": {
        "config.json": b'{"model_type": "dinov2"}',
        "preprocessor_config.json": b"{}",
        "model.safetensors": b"weights",
    },
    "no_weights": {"model.json": b"{}"},
}


def content_at(path):
    for name, stored in REPOSITORIES.items():
        if path.startswith(f"/api/models/mine/{name}/tree/"):
            entries = [
                {"type": "file", "path": file, "size": len(x), "oid": hashlib.sha1(x).hexdigest()}
                for file, x in stored.items()
            ]
            return json.dumps(entries).encode()
        if path.startswith(f"/api/models/mine/{name}"):
            sizes = [{"rfilename": file, "size": 10**6 * len(x)} for file, x in stored.items()]
            return json.dumps({"id": f"mine/{name}", "sha": COMMIT, "siblings": sizes}).encode()
        if path.startswith(folder := f"/mine/{name}/resolve/{COMMIT}/"):
            return stored[path.removeprefix(folder)]
    return None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        content = content_at(self.path)
        self.send_response(self.server.status or (200 if content else 404))
        if not content and not self.server.status:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("X-Repo-Commit", COMMIT)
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


def test_a_pretrained_model_names_its_size_and_then_needs_no_request(server, capsys):
    folder = hub.download("hf:mine/dino")
    assert "Downloading hf:mine/dino (9 MB)" in capsys.readouterr().err
    server.asked = []
    assert hub.pinned("hf:mine/dino", folder) == f"hf:mine/dino@{COMMIT}"
    assert hub.download("hf:mine/dino") == hub.download(f"hf:mine/dino@{COMMIT}") == folder
    assert not server.asked


def test_no_code_or_pickle_is_fetched_and_a_cached_model_loads_quietly(server, capsys):
    folder = hub.download("hf:mine/run")
    fetched = {path.name for path in folder.parent.rglob("*.*")}
    assert fetched == {"config.json", "model.json", "weights.safetensors"}
    capsys.readouterr()
    assert hub.download("hf:mine/run") == folder
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "message"),
    [("other", "Check the name"), ("no_weights", "Check the name"), ("vit", "is a vit_tiny")],
)
def test_a_wrong_name_is_bad_input_and_costs_no_weights(name, message, server):
    with pytest.raises(InputError, match=message):
        hub.download(f"hf:mine/{name}")
    assert not [path for path in server.asked if "safetensors" in path]
