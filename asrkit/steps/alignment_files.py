"""The folder that `asrkit align` writes. A TextGrid that the user has corrected is left as it is."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from asrkit.io.files import format_tsv
from asrkit.io.owned import OwnedFiles
from asrkit.lang.lexicon import format_unknown_words, unknown_words
from asrkit.progress import log
from asrkit.steps.recordings import Transcript
from asrkit.steps.timed_text import format_ctm, format_textgrid

_TABLES = ("words.ctm", "phones.ctm", "scores.tsv", "failures.tsv", "unknown_words.tsv")
_RECORD = ".asrkit-alignment"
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


def _textgrids(recordings: Iterable[str]) -> dict[str, str]:
    return {recording: f"{name}.TextGrid" for recording, name in file_names(recordings).items()}


def check_out(out: Path, recordings: Iterable[str]) -> None:
    """Refuse a folder in which writing would lose a file."""
    OwnedFiles(out, _RECORD).check([*_TABLES, *_textgrids(recordings).values()])


def write_alignments(out: Path, results: Sequence[Transcript]) -> None:
    """Write the tables and the TextGrids, and remove those of an earlier run that no longer apply."""
    recordings = [result.recording for result in results]
    owned, grids = OwnedFiles(out, _RECORD), _textgrids(recordings)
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
    corrected = sorted(name for name in grids.values() if owned.is_edited(name))
    owned.write(texts, leave=corrected)
    if corrected:
        log.warning(f"{out}: left {len(corrected)} TextGrid(s) as you corrected them, such as {corrected[0]}.")
