import dataclasses
import errno
import gzip
import hashlib
import io
import random
import shutil
import ssl
import subprocess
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
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.resumes else 0
        server.starts.append(start)
        status = server.failures.pop() if server.failures else server.status
        if start and status == 200:
            status = 206 if start < len(server.body) else 416
        self.send_response(status)
        if server.sends_length:
            self.send_header("Content-Length", str(len(server.body[start:])))
        self.end_headers()
        self.wfile.write(server.body[start:][: server.cut])
        server.may_close.wait(10)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "RETRY_SECONDS", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.status, server.cut, server.sends_length, server.requests = pack(FILES), 200, None, True, 0
        server.resumes, server.starts, server.failures = False, [], []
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


def test_a_busy_server_is_tried_again_and_a_broken_connection_resumed(server, tmp_path):
    server.resumes, server.cut, server.failures = True, 1000, [503, 429]
    assert (download(server.archive, tmp_path) / "wav/a b.wav").read_bytes() == FILES["top/wav/a b.wav"]
    assert server.starts == [0, 0, *range(0, len(server.body), 1000)]


@pytest.mark.parametrize("resumes", [True, False])
def test_the_next_run_resumes_if_the_server_can(server, tmp_path, resumes):
    server.cut = 3000
    with pytest.raises(AsrkitError, match=r"interrupted after 3,000 bytes.*--corpus-dir"):
        download(server.archive, tmp_path)
    server.cut, server.resumes, server.starts = None, resumes, []
    assert (download(server.archive, tmp_path) / "list.txt").exists()
    assert server.starts == [3000 if resumes else 0]
    assert sorted(path.name for path in tmp_path.iterdir()) == [".corpus.lock", "corpus"]


@pytest.mark.parametrize("size", [100, 100_000])
def test_a_damaged_part_is_fetched_again(server, tmp_path, size):
    (tmp_path / ".corpus.partial").mkdir()
    (tmp_path / ".corpus.partial/archive").write_bytes(b"x" * size)
    server.resumes = True
    assert (download(server.archive, tmp_path) / "list.txt").read_text() == "a b\n"
    assert server.starts == [size, 0]


def test_a_short_reply_of_no_stated_length_is_corrupt(server, tmp_path):
    server.cut, server.sends_length = 3000, False
    assert_refused(server.archive, tmp_path, "corrupt")


def test_a_stalled_connection_times_out(server, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.2)
    server.cut = 0
    server.may_close.clear()
    assert_refused(server.archive, tmp_path, "timed out")


def test_concurrent_runs_need_no_locks(server, tmp_path, monkeypatch):
    both_here = threading.Barrier(2, timeout=10)

    def flock(*_):
        both_here.wait()
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", flock)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(download, [server.archive] * 2, [tmp_path] * 2)) == [tmp_path / "corpus"] * 2
    assert (tmp_path / "corpus/wav/a b.wav").read_bytes() == FILES["top/wav/a b.wav"]
    assert sorted(path.name for path in tmp_path.iterdir()) == [".corpus.lock", "corpus"]


def test_what_a_killed_run_left_is_not_used(server, tmp_path):
    (tmp_path / ".corpus.partial/unpacked/top").mkdir(parents=True)
    (tmp_path / ".corpus.partial/unpacked/top/half").touch()
    assert sorted(path.name for path in download(server.archive, tmp_path).iterdir()) == ["README", "list.txt", "wav"]


def test_unreachable_or_wrong_content(server, tmp_path):
    assert_refused(Archive("corpus", (tmp_path / "absent.tar.gz").as_uri(), DIGEST), tmp_path, "cannot be downloaded")
    server.body = b"<html>Sign in to this network</html>"
    assert_refused(server.archive, tmp_path, "corrupt")
    server.status, server.requests = 404, 0
    assert_refused(server.archive, tmp_path, "cannot be downloaded .Not Found")
    assert server.requests == 1


@pytest.mark.parametrize("name", ["../../../outside", "top/../../../../outside", "{}/outside"])
def test_members_stay_inside_the_folder(server, tmp_path, name):
    server.body = pack(FILES | {name.format(tmp_path): b"x"})
    assert_refused(server.archive, tmp_path / "downloads", "outside the destination")
    assert not (tmp_path / "outside").exists()


def test_links_are_left_out(server, tmp_path):
    link = tarfile.TarInfo("top/wav")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    server.body = link.tobuf() + gzip.decompress(server.body)
    assert not (download(server.archive, tmp_path / "downloads") / "wav").is_symlink()
    assert not (tmp_path / "a b.wav").exists()


def test_https_trusts_the_certificates_of_certifi_and_no_stranger(server, tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=test", "-keyout", key]
    command += ["-out", certificate, "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    archive = dataclasses.replace(server.archive, url=server.archive.url.replace("http:", "https:"))
    assert_refused(archive, tmp_path / "downloads", "certificate verify failed")
    monkeypatch.setattr("certifi.where", lambda: str(certificate))
    assert (download(archive, tmp_path / "downloads") / "list.txt").exists()
