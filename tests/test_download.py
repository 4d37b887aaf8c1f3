"""The tensorflow-datasets route, against a server on loopback."""

import functools
import http.server
import sys
import threading

import pytest
from helpers import write_binary_archive
from tensorflow_datasets.core.download import checksums

from fsl_jax import InputError, prepare
from fsl_jax.data.formats import download
from fsl_jax.data.formats.download import CIFAR100_URL as REAL_URL


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A fabricated archive at the download's address, with a checksum that TFDS accepts."""
    (tmp_path / "site").mkdir()
    archive = write_binary_archive(tmp_path / "site")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=archive.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"http://127.0.0.1:{server.server_port}/{archive.name}"
        monkeypatch.setattr(download, "CIFAR100_URL", url)
        infos = {url: checksums.compute_url_info(archive)}
        monkeypatch.setattr(checksums, "get_all_url_infos", lambda: dict(infos))
        yield archive
        server.shutdown()


def test_tfds_knows_the_real_archives_checksum():
    assert checksums.get_all_url_infos()[REAL_URL].size == 168_513_733


def test_downloads_once_without_tensorflow(served, tmp_path):
    expected = prepare("cifar_fs", served, data_dir=tmp_path / "other").fingerprint
    assert prepare("cifar_fs").fingerprint == expected
    served.unlink()
    assert len(prepare("fc100").split("train").classes) == 60
    assert "tensorflow" not in sys.modules


@pytest.mark.parametrize("damage", [lambda path: path.write_text("<html>"), lambda p: p.unlink()])
def test_a_bad_download_is_not_kept(served, damage, tmp_path):
    damage(served)
    with pytest.raises(InputError, match="could not be downloaded"):
        prepare("cifar_fs")
    assert not list((tmp_path / "data" / "downloads").iterdir())


def test_offline_it_says_what_to_fetch_and_that_works(tmp_path, closed_url):
    with pytest.raises(InputError) as refusal:
        prepare("cifar_fs")
    place = tmp_path / "data" / "downloads" / "cifar-100-binary.tar.gz"
    assert f"Fetch {closed_url} elsewhere and save it as {place}" in str(refusal.value)
    assert write_binary_archive(place.parent) == place
    assert len(prepare("cifar_fs").split("test").images) == 40
