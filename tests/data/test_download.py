import hashlib
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from graphrobust import InputError
from graphrobust.data.download import RemoteFile, fetch
from tests.helpers import cli, shell

BODY = b"graph" * 100_000
SHA256 = hashlib.sha256(BODY).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path == "/missing":
            return self.send_error(404)
        if self.path == "/together":
            self.server.both_asked.wait(60)
        self.send_response(200)
        self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        self.wfile.write({"/cut": BODY[:1000], "/wrong": BODY.upper()}.get(self.path, BODY))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.requests = []
        running.both_asked = threading.Barrier(2)
        address = f"http://127.0.0.1:{running.server_port}"
        running.file = lambda path: RemoteFile("source/a.npz", SHA256, f"{address}/{path}")
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def cached():
    return {path.name: path.read_bytes() for path in Path("cache").rglob("*") if path.is_file()}


def test_a_file_is_downloaded_once_and_again_if_it_is_damaged(server):
    path = fetch(server.file("good"))
    assert fetch(server.file("good")) == path and len(server.requests) == 1
    path.write_bytes(b"damaged")
    fetch(server.file("good"))
    assert cached() == {"a.npz": BODY}


@pytest.mark.parametrize(
    ("path", "cause"), [("missing", "404"), ("wrong", "checksum"), ("cut", "connection")]
)
def test_a_failed_download_names_the_cause_url_and_place_and_leaves_nothing(server, path, cause):
    with pytest.raises(InputError, match=f"{cause}.*/{path} .*cache/source/a.npz"):
        fetch(server.file(path))
    assert not cached()


def test_two_processes_can_download_at_once(server):
    Path("get.py").write_text(
        f"from graphrobust.data.download import *\nfetch({server.file('together')!r})"
    )
    run = shell(f"{sys.executable} get.py & {sys.executable} get.py && wait $!")
    assert run.code == 0, run.err
    assert cached() == {"a.npz": BODY}


def test_without_a_network_a_dataset_is_bad_input():
    assert cli("generate cora").refused("cora.npz", "https://", "GRAPHROBUST_DATA")
