"""The folder that `asrkit align` writes. A file is replaced only if it is still as an earlier run left it."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from asrkit.errors import AsrkitError
from asrkit.io.files import format_tsv, read_lines, write_text
from asrkit.lang.lexicon import format_unknown_words, unknown_words
from asrkit.steps.recordings import Transcript
from asrkit.steps.timed_text import format_ctm, format_textgrid

_TABLES = ("words.ctm", "phones.ctm", "scores.tsv", "failures.tsv", "unknown_words.tsv")
_RECORD, _RECORD_VERSION = ".asrkit-alignment", "version-1"
_MAX_NAME_BYTES = 180


def file_names(ids: Iterable[str]) -> dict[str, str]:
    """For each id, a name that stays inside its folder, and differs from the others in more than case."""
    names, taken = {}, set[str]()
    for key in sorted(set(ids)):
        plain = "".join(c if c.isprintable() and c not in '/\\:*?"<>| ' else "_" for c in key)
        plain = ("_" * plain.startswith(".") + plain).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
        name, copies = plain, 1
        while name.casefold() in taken:
            copies += 1
            name = f"{plain}_{copies}"
        taken.add(name.casefold())
        names[key] = name
    return names


def _entry(name: str, content: bytes) -> str:
    return f"{zlib.crc32(content):08x} {name}"


def _textgrids(recordings: Iterable[str]) -> dict[str, str]:
    return {recording: f"{name}.TextGrid" for recording, name in file_names(recordings).items()}


def check_out(out: Path, recordings: Iterable[str]) -> dict[str, str]:
    """Refuse a folder in which writing would lose a file. Returns the record's entry for each file that is ours."""
    if out.exists() and not out.is_dir():
        raise AsrkitError(f"{out}: is a file. Name a folder.")
    recorded = {line for _, line in read_lines(out / _RECORD)} if (out / _RECORD).exists() else set()
    named = {line.partition(" ")[2] for line in recorded}
    found = {p.name: _entry(p.name, p.read_bytes()) for p in out.glob("*") if p.name in named and p.is_file()}
    ours = {name: entry for name, entry in found.items() if entry in recorded}
    for name in (*_TABLES, *_textgrids(recordings).values()):
        if name not in ours and (out / name).exists():
            raise AsrkitError(
                f"{out / name}: was not written by `asrkit align`, or has been edited since. Move it, or name "
                "another folder."
            )
    return ours


def write_alignments(out: Path, results: Sequence[Transcript]) -> None:
    """Write the tables and the TextGrids, and remove those of an earlier run that no longer apply."""
    recordings = [result.recording for result in results]
    ours, grids = check_out(out, recordings), _textgrids(recordings)
    aligned = sorted((result for result in results if not result.error), key=lambda result: (result.score, result.id))
    scores = [(r.id, r.speaker, r.score, len(r.words), len(r.unknown)) for r in aligned]
    tables = (
        format_ctm(aligned, "words"),
        format_ctm(aligned, "phones"),
        format_tsv(("utterance", "speaker", "score", "words", "unknown"), scores),
        format_tsv(("utterance", "reason"), [(result.id, result.error) for result in results if result.error]),
        format_unknown_words(unknown_words({result.id: result.unknown for result in results}, {})),
    )
    by_recording = defaultdict(list)
    for result in aligned:
        by_recording[result.recording].append(result)
    texts = dict(zip(_TABLES, tables, strict=True))
    texts |= {grids[recording]: format_textgrid(own) for recording, own in by_recording.items()}
    # The record comes first and lists old and new, so that after a crash every file is still known to be ours.
    entries = {*ours.values(), *(_entry(name, text.encode()) for name, text in texts.items())}
    write_text(out / _RECORD, "\n".join([_RECORD_VERSION, *sorted(entries), ""]))
    for name in ours.keys() - texts.keys():
        (out / name).unlink()
    for name, text in texts.items():
        write_text(out / name, text)
