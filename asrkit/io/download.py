"""Download a pinned archive, verify it, and unpack it so that its folder is either whole or absent."""

import fcntl
import gzip
import hashlib
import http.client
import shutil
import ssl
import tarfile
import time
import urllib.error
import urllib.request
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import IO

import certifi

from asrkit.errors import AsrkitError
from asrkit.progress import log, progress, progress_in_bytes

TIMEOUT_SECONDS = 60
RETRY_SECONDS = (0.5, 1.0, 2.0, 4.0)  # The pauses between tries, which start over whenever a try gets further.
_BLOCK_BYTES = 1 << 16


@dataclass(frozen=True)
class Archive:
    """A tar archive with one top folder.

    `digest` is the MD5 of the archive, as OpenSLR publishes it. With `files`, it is the `files_digest` of those glob
    patterns instead, which suits a host that packs the same files into different bytes, as GitHub does.
    """

    name: str
    url: str
    digest: str
    files: tuple[str, ...] = ()


def files_digest(folder: Path, patterns: Iterable[str]) -> str:
    """The SHA-256 of the listing that `sha256sum` prints for the matching files, sorted by relative path."""
    names = sorted({path.relative_to(folder).as_posix() for pattern in patterns for path in folder.glob(pattern)})
    listing = "".join(f"{_file_digest(folder / name, 'sha256')}  {name}\n" for name in names)
    return hashlib.sha256(listing.encode()).hexdigest()


def download(archive: Archive, download_dir: Path, option: str = "--corpus-dir") -> Path:
    """Return the archive's top folder, as `download_dir/name`. It is fetched only if it is not there.

    Messages name `option` as the way to give a copy instead.
    """
    folder = download_dir / archive.name
    if folder.is_dir():
        return folder
    try:
        with _scratch_folder(folder) as scratch:
            if not folder.is_dir():
                _publish(_fetch_verified(archive, scratch), folder)
    except AsrkitError as error:
        raise AsrkitError(f"{error}, or unpack the corpus yourself and give its folder with {option}.") from None
    except OSError as error:
        # A failed write, as on a full disk, names no file by itself.
        error.filename = error.filename or str(folder)
        raise
    return folder


class _CorruptError(AsrkitError):
    def __init__(self, url: str, cause: str) -> None:
        super().__init__(f"{url}: the download is corrupt ({cause}). Run the command again")


class _TransientError(Exception):
    """A failure of the network or the server that another try may not meet."""


@contextmanager
def _scratch_folder(folder: Path) -> Iterator[Path]:
    """A folder that no other run is using. Part of an archive stays in it, for the next run to resume."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch, is_locked = folder.with_name(f".{folder.name}.partial"), True
    with folder.with_name(f".{folder.name}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Runs in different work folders share their downloads.
        except OSError:
            # This file system has no locks, so each run downloads for itself.
            scratch, is_locked = scratch.with_suffix(f".{uuid.uuid4().hex}.partial"), False
        scratch.mkdir(exist_ok=True)
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch / "unpacked", ignore_errors=True)
            if folder.is_dir() or not is_locked or not _size(scratch / "archive"):
                shutil.rmtree(scratch, ignore_errors=True)


def _publish(unpacked: Path, folder: Path) -> None:
    try:
        unpacked.rename(folder)
    except OSError:
        if not folder.is_dir():  # Without locks, another run may have finished first.
            raise


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _file_digest(path: Path, algorithm: str) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


def _fetch_verified(archive: Archive, scratch: Path) -> Path:
    packed = scratch / "archive"
    if _size(packed):
        # What an earlier run left may be damaged, or the host may have packed the files anew.
        with suppress(_CorruptError):
            return _fetch_and_unpack(archive, packed)
    return _fetch_and_unpack(archive, packed)


def _fetch_and_unpack(archive: Archive, packed: Path) -> Path:
    _fetch(archive.url, packed)
    try:
        if not archive.files and (found := _file_digest(packed, "md5")) != archive.digest:
            raise ValueError(f"its MD5 is {found}, not {archive.digest}")
        top = _unpack(packed, packed.with_name("unpacked"))
        if archive.files and (found := files_digest(top, archive.files)) != archive.digest:
            raise ValueError(f"the SHA-256 of its files is {found}, not {archive.digest}")
    except (ValueError, tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        packed.unlink()
        raise _CorruptError(archive.url, str(error).splitlines()[0].rstrip(":")) from None
    return top


def _unpack(packed: Path, target: Path) -> Path:
    """Write out the plain files, without their modes or owners, and return the top folder.

    Corpora need no links or devices. `tarfile` has no filter that refuses them before Python 3.11.4.
    """
    shutil.rmtree(target, ignore_errors=True)  # Left by a killed run.
    target.mkdir()
    with tarfile.open(packed) as tar:
        for member in progress(tar, "Unpacking"):
            name = PurePosixPath(member.name)
            if name.is_absolute() or ".." in name.parts:
                raise ValueError(f"{member.name!r} lies outside the destination")
            if member.isfile() and (source := tar.extractfile(member)):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                with (target / name).open("wb") as stream:
                    shutil.copyfileobj(source, stream)
    tops = list(target.iterdir())
    if len(tops) != 1 or not tops[0].is_dir():
        raise ValueError("it does not hold one folder")
    return tops[0]


def _fetch(url: str, packed: Path) -> None:
    """Complete the file, trying again for as long as that gets further."""
    log.info(f"Downloading {url}")
    furthest, pauses = _size(packed), list(RETRY_SECONDS)
    while True:
        try:
            with packed.open("ab") as stream:
                return _fetch_rest(url, stream)
        except _TransientError as error:
            if _size(packed) > furthest:
                furthest, pauses = _size(packed), list(RETRY_SECONDS)
            if not pauses:
                what = f"the download was interrupted after {furthest:,} bytes" if furthest else "cannot be downloaded"
                raise AsrkitError(f"{url}: {what} ({error}). Check the network and run the command again") from None
            time.sleep(pauses.pop(0))


def _fetch_rest(url: str, stream: IO[bytes]) -> None:
    response = _request(url, stream.tell())
    if response is None:
        return
    with closing(response):
        if response.status != HTTPStatus.PARTIAL_CONTENT:
            stream.truncate(0)  # The server sends the whole file.
        size = int(response.headers.get("Content-Length", 0))
        for block in progress_in_bytes(_blocks(response, size), "Downloading", size or None):
            stream.write(block)


@cache
def _tls_context(bundle: str) -> ssl.SSLContext:
    """The system's certificates, which cover a site's own proxy, and the bundle's, for a Python that has none."""
    context = ssl.create_default_context()
    context.load_verify_locations(bundle)
    return context


def _request(url: str, start: int) -> http.client.HTTPResponse | None:
    """Ask for the bytes from `start` on. None if there are no more."""
    context = _tls_context(certifi.where())
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    try:
        return urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS, context=context)
    except urllib.error.HTTPError as error:
        error.close()
        if start and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return None
        if error.code >= 500 or error.code in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
            raise _TransientError(error.reason) from None
        raise AsrkitError(f"{url}: cannot be downloaded ({error.reason}). Try again later") from None
    except (OSError, http.client.HTTPException) as error:
        raise _TransientError(getattr(error, "reason", error)) from None


def _blocks(response: http.client.HTTPResponse, size: int) -> Iterator[bytes]:
    received = 0
    try:
        while block := response.read1(_BLOCK_BYTES):
            received += len(block)
            yield block
    except (OSError, http.client.HTTPException) as error:
        raise _TransientError(error) from None
    if received < size:
        raise _TransientError("the connection closed")
