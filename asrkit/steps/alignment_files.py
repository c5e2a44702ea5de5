"""The folders that `asrkit align` and `asrkit transcribe` write. A file that the user has corrected stays as it is."""

import re
from collections.abc import Collection, Sequence
from itertools import count
from pathlib import Path

from asrkit.data.folder_files import ALIGNMENT_RECORD, TRANSCRIPTION_RECORD
from asrkit.errors import AsrkitError
from asrkit.io.audio import AudioConfig
from asrkit.io.owned import OwnedFiles
from asrkit.progress import log
from asrkit.steps.alignment_tables import TABLES, format_guesses, format_tables
from asrkit.steps.corrections import BOUNDARIES, BOUNDARIES_BY_FILE, find_references, score_boundaries, with_corrections
from asrkit.steps.doubtful_places import format_review
from asrkit.steps.mirrored import Recording, group_recordings, recording_names, without_others_speech
from asrkit.steps.recordings import InputUtterance, Transcript
from asrkit.steps.timed_text import SUFFIXES, format_recording, suffix_of

REVIEW, GUESSES = "review.html", "guessed_lexicon.txt"
_GUESSES_NAME = re.compile(r"guessed_lexicon(_\d+)?\.txt")


class MirroredFolder:
    """A folder with a file for each recording and format. Making it refuses one in which a file would be lost."""

    def __init__(
        self,
        out: Path,
        items: Sequence[InputUtterance],
        formats: Sequence[str],
        record: str = TRANSCRIPTION_RECORD,
        other_files: Collection[str] = (),
    ) -> None:
        self.out, self.items, self.formats = out, items, formats
        self.owned = OwnedFiles(out, record)
        suffixes = [suffix_of(form) for form in formats]
        reserved = [path.stem for path in map(Path, other_files) if path.suffix in suffixes]
        self.names = recording_names(items, reserved)
        self.owned.check([*other_files, *(name + suffix for name in self.names.values() for suffix in suffixes)])
        root = out.resolve()
        for item in items:
            path = item.origin.transcript if item.origin else None
            if path and path.is_relative_to(root) and path.relative_to(root).as_posix() in self.owned.checksums:
                raise AsrkitError(f"{path}: is a transcript, and this run would replace it. Name another folder.")

    def edited_files(self) -> list[str]:
        """The recordings' files, in any format, that have changed since asrkit wrote them."""
        names = (name + suffix for name in sorted(self.names.values()) for suffix in SUFFIXES.values())
        return [name for name in names if name not in TABLES and self.owned.is_edited(name)]

    def recording_files(self, recordings: Sequence[Recording], aligned: bool) -> dict[str, str]:
        return {
            recording.name + SUFFIXES[form]: format_recording(recording, form, self.out, aligned=aligned)
            for recording in recordings
            if recording.seconds and not all(turn.result.error for turn in recording.turns)
            for form in self.formats
        }

    def write_transcriptions(self, results: Sequence[Transcript]) -> None:
        """Write what `transcribe` heard. Files of earlier runs stay, as each may have been for other audio."""
        texts = self.recording_files(group_recordings(self.items, results, self.names), aligned=False)
        edited = self.edited_files()
        self.owned.write(texts, leave={*edited, *(self.owned.checksums.keys() - texts.keys())})
        if edited:
            log.warning(f"{self.out}: kept {len(edited)} file(s) as you corrected them, such as {edited[0]}.")


class AlignmentFolder(MirroredFolder):
    """Those files, with the tables, the guessed pronunciations and the page for review."""

    def __init__(
        self,
        out: Path,
        items: Sequence[InputUtterance],
        formats: Sequence[str] = (),
        reference: Path | None = None,
        lexicon: Path | None = None,
    ) -> None:
        other_files = [*TABLES, REVIEW, GUESSES]
        if reference:
            other_files += [BOUNDARIES, BOUNDARIES_BY_FILE]
        super().__init__(out, items, formats or ["textgrid"], ALIGNMENT_RECORD, other_files)
        self.references = self._find_references(reference) if reference else None
        self.lexicon = lexicon  # To align with: the one given or, failing that, the guesses that the user corrected.
        if lexicon is None and self.owned.is_edited(GUESSES):
            self.lexicon = out / GUESSES
            log.info(f"Using the pronunciations that you corrected in {self.lexicon}.")

    def _find_references(self, folder: Path) -> dict[str, Path]:
        found = find_references(folder, sorted(self.names.values()))
        if folder.resolve() != self.out.resolve():
            return found
        # What asrkit wrote, and nobody corrected, would agree with itself.
        ours = self.owned.checksums.keys() - set(self.edited_files())
        if not (found := {name: path for name, path in found.items() if str(path.relative_to(folder)) not in ours}):
            raise AsrkitError(f"{folder}: none of its files has been corrected. Correct some, or name another folder.")
        return found

    def write(self, results: Sequence[Transcript], audio: AudioConfig) -> list[Transcript]:
        """Write everything, remove what no longer applies, and return the results with the user's corrections."""
        recordings = list(map(without_others_speech, group_recordings(self.items, results, self.names)))
        texts = score_boundaries(recordings, self.references) if self.references else {}
        edited = self.edited_files()
        corrected = self._corrected(recordings, set(edited))
        unchecked = [recording for recording in recordings if recording.name not in corrected]
        recordings = [corrected.get(recording.name, recording) for recording in recordings]
        texts |= format_tables(recordings) | self.recording_files(recordings, aligned=True)
        texts[REVIEW] = format_review(unchecked, len(corrected), audio)
        lexicons = self._lexicons_to_keep()
        if guesses := format_guesses(results):
            names = (f"guessed_lexicon_{number}.txt" if number > 1 else GUESSES for number in count(1))
            name = next(name for name in names if name not in lexicons)
            texts[name] = guesses
            n_words = len({word for result in results for word, _ in result.guesses})
            log.info(f"Guessed {n_words} word(s) that the lexicon lacks. Correct {self.out / name}, and run again.")
        self.owned.write(texts, leave=[*edited, *lexicons])
        if edited:
            log.warning(f"{self.out}: kept {len(edited)} file(s) as you corrected them, such as {edited[0]}.")
        final = {turn.result.id: turn.result for recording in recordings for turn in recording.turns}
        return [final[result.id] for result in results]

    def _corrected(self, recordings: Sequence[Recording], edited: set[str]) -> dict[str, Recording]:
        corrected = {}
        for recording in recordings:
            names = [recording.name + SUFFIXES[form] for form in ("textgrid", "eaf")]
            if not (paths := [self.out / name for name in names if name in edited]):
                continue
            newest = max(paths, key=lambda path: path.stat().st_mtime_ns)
            if len(paths) > 1:
                log.warning(f"You corrected both {' and '.join(names)}. The tables follow the newer, {newest.name}.")
            try:
                corrected[recording.name] = with_corrections(recording, newest)
            except AsrkitError as error:
                log.warning(f"{error} Until then, the tables lack your corrections to it.")
        return corrected

    def _lexicons_to_keep(self) -> list[str]:
        """The lists of guesses that the user has edited, or has passed back."""
        kept = []
        for name in filter(_GUESSES_NAME.fullmatch, self.owned.checksums):
            is_in_use = self.lexicon is not None and self.lexicon.resolve() == (self.out / name).resolve()
            if is_in_use or self.owned.is_edited(name):
                kept.append(name)
                if not is_in_use:
                    log.warning(
                        f"Your edits to {self.out / name} are not used. Add its lines to {self.lexicon or GUESSES}."
                    )
        return kept
