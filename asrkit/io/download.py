"""Download a pinned archive, verify it, and unpack it so that its folder is either whole or absent."""

import fcntl
import hashlib
import http.client
import shutil
import tarfile
import urllib.request
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from asrkit.errors import AsrkitError
from asrkit.progress import log, progress

TIMEOUT_SECONDS = 60
_MEBIBYTE = 1 << 20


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
    download_dir.mkdir(parents=True, exist_ok=True)
    with (download_dir / f".{archive.name}.lock").open("a") as lock:
        # Runs in different work folders share their downloads.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            scratch = download_dir / f".{archive.name}.partial"
            shutil.rmtree(scratch, ignore_errors=True)  # Left by a killed run.
            scratch.mkdir()
            try:
                _fetch_verified(archive, scratch).rename(folder)
            except AsrkitError as error:
                raise AsrkitError(
                    f"{error}, or unpack the corpus yourself and give its folder with {option}."
                ) from None
            except OSError as error:
                # A failed write, as on a full disk, names no file by itself.
                error.filename = error.filename or str(folder)
                raise
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return folder


def _file_digest(path: Path, algorithm: str) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


def _fetch_verified(archive: Archive, scratch: Path) -> Path:
    def corrupt(cause: str) -> AsrkitError:
        return AsrkitError(f"{archive.url}: the download is corrupt ({cause}). Run the command again")

    packed, unpacked = scratch / "archive", scratch / "unpacked"
    log.info(f"Downloading {archive.url}")
    with packed.open("wb") as stream:
        stream.writelines(_receive(archive.url))
    if not archive.files and (found := _file_digest(packed, "md5")) != archive.digest:
        raise corrupt(f"its MD5 is {found}, not {archive.digest}")
    unpacked.mkdir()
    try:
        with tarfile.open(packed) as tar:
            # Corpora need no links or devices, and the filter refuses paths that leave the folder.
            members = (member for member in progress(tar, "Unpacking") if member.isfile())
            tar.extractall(unpacked, members, filter="data")
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise corrupt(str(error).splitlines()[0].rstrip(":")) from None
    tops = list(unpacked.iterdir())
    if len(tops) != 1 or not tops[0].is_dir():
        raise corrupt("it does not hold one folder")
    if archive.files and (found := files_digest(tops[0], archive.files)) != archive.digest:
        raise corrupt(f"the SHA-256 of its files is {found}, not {archive.digest}")
    return tops[0]


def _receive(url: str) -> Iterable[bytes]:
    try:
        response = urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS)
    except (OSError, http.client.HTTPException) as error:
        raise AsrkitError(
            f"{url}: cannot be downloaded ({getattr(error, 'reason', error)}). Check the network connection"
        ) from None
    with response:
        size, received = int(response.headers.get("Content-Length", 0)), 0
        blocks = iter(lambda: response.read(_MEBIBYTE), b"")
        try:
            for block in progress(blocks, "Downloading (MiB)", -(-size // _MEBIBYTE) or None):
                received += len(block)
                yield block
            # A connection that closes early just ends the blocks.
            if received >= size:
                return
        except (OSError, http.client.HTTPException):
            pass
    raise AsrkitError(f"{url}: the download was interrupted after {received:,} bytes. Run the command again")
