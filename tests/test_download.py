import hashlib
import io
import random
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from asrkit.errors import AsrkitError
from asrkit.io import download as downloads
from asrkit.io.download import Archive, download

FILES = {"top/wav/a b.wav": random.Random(0).randbytes(5000), "top/list.txt": b"a b\n", "top/README": b"unused"}
PATTERNS = ("wav/*.wav", "list.txt")
LISTING = "".join(f"{hashlib.sha256(FILES[f'top/{n}']).hexdigest()}  {n}\n" for n in ("list.txt", "wav/a b.wav"))
DIGEST = hashlib.sha256(LISTING.encode()).hexdigest()


def pack(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        self.send_response(server.status)
        if server.sends_length:
            self.send_header("Content-Length", str(len(server.body)))
        self.end_headers()
        self.wfile.write(server.body[: server.cut])
        server.may_close.wait(10)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.status, server.cut, server.sends_length, server.requests = pack(FILES), 200, None, True, 0
        server.may_close = threading.Event()
        server.may_close.set()
        server.archive = Archive("corpus", f"http://127.0.0.1:{server.server_port}/corpus.tar.gz", DIGEST, PATTERNS)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_close.set()
        server.shutdown()


def assert_refused(archive, folder, message):
    with pytest.raises(AsrkitError, match=f"{message}.*--corpus-dir"):
        download(archive, folder)
    assert [path.name for path in folder.iterdir()] == [".corpus.lock"]


def test_concurrent_and_later_runs_fetch_once(server, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(download, [server.archive] * 3, [tmp_path] * 3)) == [tmp_path / "corpus"] * 3
    assert server.requests == 1
    assert (tmp_path / "corpus/wav/a b.wav").read_bytes() == FILES["top/wav/a b.wav"]


def test_only_the_named_files_are_pinned(server, tmp_path):
    server.body = pack(FILES | {"top/list.txt": b"changed"})
    assert_refused(server.archive, tmp_path, "corrupt .the SHA-256")
    server.body = pack(dict(reversed((FILES | {"top/README": b"changed"}).items())))
    assert (download(server.archive, tmp_path) / "README").read_text() == "changed"


def test_md5_of_the_archive(server, tmp_path):
    assert_refused(Archive("corpus", server.archive.url, "0" * 32), tmp_path, "corrupt .its MD5")
    folder = download(Archive("corpus", server.archive.url, hashlib.md5(server.body).hexdigest()), tmp_path)
    assert (folder / "list.txt").read_text() == "a b\n"


@pytest.mark.parametrize(("sends_length", "message"), [(True, "interrupted after 3,000 bytes"), (False, "corrupt")])
def test_a_broken_connection_leaves_nothing_and_a_second_try_works(server, tmp_path, sends_length, message):
    server.cut, server.sends_length = 3000, sends_length
    assert_refused(server.archive, tmp_path, message)
    server.cut = None
    assert (download(server.archive, tmp_path) / "list.txt").exists()


def test_a_stalled_connection_times_out(server, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.5)
    server.cut = 3000
    server.may_close.clear()
    assert_refused(server.archive, tmp_path, "(interrupted|timed out)")


def test_what_a_killed_run_left_is_not_used(server, tmp_path):
    (tmp_path / ".corpus.partial/unpacked/top").mkdir(parents=True)
    (tmp_path / ".corpus.partial/unpacked/top/half").touch()
    assert sorted(path.name for path in download(server.archive, tmp_path).iterdir()) == ["README", "list.txt", "wav"]


def test_unreachable_or_wrong_content(server, tmp_path):
    assert_refused(Archive("corpus", (tmp_path / "absent.tar.gz").as_uri(), DIGEST), tmp_path, "cannot be downloaded")
    server.body = b"<html>Sign in to this network</html>"
    assert_refused(server.archive, tmp_path, "corrupt")
    server.status = 404
    assert_refused(server.archive, tmp_path, "cannot be downloaded .Not Found")


def test_members_stay_inside_the_folder(server, tmp_path):
    server.body = pack(FILES | {"../../../outside": b"x"})
    assert_refused(server.archive, tmp_path / "downloads", "outside the destination")
    assert not (tmp_path / "outside").exists()
