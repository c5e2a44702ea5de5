"""Folders of audio files, each beside a transcript of the same name: text, a TextGrid, an ELAN file or subtitles."""

import math
import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

from asrkit.data.annotations import SUBTITLE_SUFFIXES, TIER_SUFFIXES, Interval, Tier, read_tiers
from asrkit.data.channels import speaker_channels
from asrkit.data.datadir import Origin, Scan, Utterance, scan_data_dir
from asrkit.data.faults import Fault, Unread, checked_lines, odd_character
from asrkit.data.folder_files import TEXT_SUFFIXES, find_recordings
from asrkit.data.tiers import joined_with_slack, level_of, speaker_of, speech_tiers, spoken_intervals
from asrkit.errors import AsrkitError
from asrkit.io.audio import DEFAULT_AUDIO, AudioConfig, AudioReader, AudioSource

_MAX_NAMED = 8
_SLACK_SECONDS = 0.5


def read_corpus(path: Path, *, need_text: bool = True, **reading: Any) -> list[Utterance]:
    """Read a Kaldi data directory, or else a folder of audio with transcripts. `reading` is `AudioConfig`'s fields."""
    return scan_corpus(Path(path), AudioConfig(**reading), need_text=need_text).accept()


def scan_corpus(
    path: Path, config: AudioConfig = DEFAULT_AUDIO, *, need_text: bool = True, use_text: bool = True
) -> Scan:
    """Like `read_corpus`, but return the faults in place of raising them.

    Without `use_text`, utterances have no words, and a transcript gives only its times and speakers.
    """
    if (path / "wav.scp").exists() or (path / "feats.scp").exists():
        return scan_data_dir(
            path, need_text=need_text, allow_pipes=config.allow_pipes, source=config.source, use_text=use_text
        )
    if config.source == "features":
        raise AsrkitError(
            f"{path}: has no feats.scp. Name a data directory that has, or leave out `--source features`."
        )
    return _FolderScanner(path, config, need_text, use_text).scan()


def read_folder(path: Path, *, need_text: bool = True, config: AudioConfig = DEFAULT_AUDIO) -> list[Utterance]:
    """Return the utterances sorted by speaker and id. A speaker is a named tier, or else the file's subfolder."""
    return _FolderScanner(Path(path), config, need_text, use_text=True).scan().accept()


def unique_id(name: str, taken: set[str], prefix: str = "") -> str:
    """Turn a name into an id that is not in `taken`, and add it there."""
    plain = prefix + "".join(c if c.isprintable() and c > "," else "_" for c in name)
    key, copies = plain, 1
    while key in taken:
        copies += 1
        key = f"{plain}_{copies}"
    taken.add(key)
    return key


class _FolderScanner:
    """Gathers the utterances and faults of one folder."""

    def __init__(self, path: Path, config: AudioConfig, need_text: bool, use_text: bool) -> None:
        if not path.is_dir():
            raise AsrkitError(f"{path}: not a folder. Name a data directory, or a folder of audio with transcripts.")
        self.path, self.root, self.config = path, path.resolve(), config
        self.need_text, self.use_text = need_text, use_text
        self.utterances: list[Utterance] = []
        self.origins: dict[str, Origin] = {}
        self.faults: list[Fault] = []
        self.ids: set[str] = set()
        self.speakers: dict[Hashable, str] = {}
        self.speaker_ids: set[str] = set()
        self.passed_over: list[tuple[Path, Path]] = []  # a transcript, and the one that was used in its place
        self.used_tiers: dict[str, None] = {}
        self.unused_tiers: dict[str, None] = {}

    def scan(self) -> Scan:
        for audio, transcripts in find_recordings(self.root, self.faults, use_outputs=self.use_text):
            self._add_recording(audio, transcripts)
        if not self.utterances:
            self.faults.append(Fault(f"{self.path}: holds no wav.scp, feats.scp or audio files. Check the path."))
        if not all(origin.has_speaker for origin in self.origins.values()):
            self.faults.append(Fault(f"{self.path}: each file outside a subfolder is its own speaker.", fatal=False))
        self._name_what_is_unread()

        def place(table: str, key: str) -> str:
            return str(self.origins[key].transcript or "") if table in ("text", "segments") else ""

        return Scan(self.utterances, self.faults, place, origins=self.origins)

    def _name_what_is_unread(self) -> None:
        for unused, used in self.passed_over[:_MAX_NAMED]:
            message = f"{unused}: not used, as {used.name} is the transcript. Move the one that you do not want."
            self.faults.append(Unread(message, fatal=False))
        if (others := len(self.passed_over) - _MAX_NAMED) > 0:
            self.faults.append(Unread(f"{self.path}: {others} more transcript(s) are passed over so.", fatal=False))
        if not self.use_text and (cut := [u for u in self.utterances if u.id != u.recording]):
            message = f"{self.origins[cut[0].id].transcript}: only the intervals of such transcripts are used."
            self.faults.append(Unread(f"{message} Name the audio files to have them taken whole.", fatal=False))
        if self.used_tiers and self.unused_tiers and not self.config.tiers:
            message = (
                f"{self.path}: reading the tiers {_listed(self.used_tiers)}, and not {_listed(self.unused_tiers)}."
            )
            self.faults.append(Unread(f"{message} --tier picks others.", fatal=False))

    def _speaker_id(self, name: str, identity: Hashable) -> str:
        if identity not in self.speakers:
            # Kaldi needs ids to sort as their speakers do, so the dash after a speaker must sort before all within one.
            self.speakers[identity] = unique_id(re.sub("[-/]", "_", name), self.speaker_ids)
        return self.speakers[identity]

    def _add_recording(self, audio: Path, transcripts: list[Path]) -> None:
        relative = audio.relative_to(self.root)
        subfolder = "/".join(relative.parts[:-1])
        speaker = self._speaker_id(subfolder, subfolder) if subfolder else None
        key = unique_id(audio.stem, self.ids, f"{speaker}-" if speaker else "")
        whole = Utterance(key, speaker or key, None, AudioSource(str(audio)), None, key)
        transcripts = self._choose_transcripts(transcripts)
        origin = Origin(relative.with_suffix("").as_posix(), next(iter(transcripts), None), has_speaker=bool(speaker))
        faults: list[Fault] = []
        if re.search("[\n\r\ud800-\udfff]", str(audio)):
            faults.append(Fault(f"{str(audio)!r}: the name holds a line break or is not UTF-8. Rename the file."))
            whole = whole._replace(audio=None)
        elif not transcripts:
            if self.need_text:
                faults.append(Fault(f"{audio}: has no transcript. Write its words in {audio.stem}.txt beside it."))
        elif transcripts[0].suffix.lower() in TEXT_SUFFIXES:
            if self.use_text:
                whole = whole._replace(words=_read_text(transcripts, faults))
        else:
            try:
                self._add_intervals(whole, origin, audio, transcripts[0])
                return
            except AsrkitError as error:
                if self.use_text:
                    faults.append(Fault(str(error)))
                else:
                    self.faults.append(Unread(f"{error} Until then, the recording is taken whole.", fatal=False))
        self.faults += [Fault(fault.message, key=key) for fault in faults]
        self.utterances.append(whole)
        self.origins[key] = origin

    def _choose_transcripts(self, candidates: list[Path]) -> list[Path]:
        """The text files, which must agree, or else the first file with times. Naming tiers asks for one with tiers."""
        with_tiers = [path for path in candidates if path.suffix.lower() in TIER_SUFFIXES]
        if self.config.tiers and with_tiers:
            chosen = with_tiers[:1]
        else:
            chosen = [path for path in candidates if path.suffix.lower() in TEXT_SUFFIXES] or candidates[:1]
        self.passed_over += [(path, chosen[0]) for path in candidates if path not in chosen]
        return chosen

    def _speech_tiers(self, tiers: list[Tier], transcript: Path) -> list[Tier]:
        if not tiers:
            raise AsrkitError(f"{transcript}: has no text. Write the words in it, or move the recording.")
        if transcript.suffix.lower() in SUBTITLE_SUFFIXES and not (self.config.tiers and any(t.name for t in tiers)):
            return tiers
        if not (chosen := speech_tiers(tiers, self.config.tiers)):
            cause = "is named by --tier" if self.config.tiers else "seems to hold speech"
            names = _listed(dict.fromkeys(tier.name for tier in tiers))
            raise AsrkitError(f"{transcript}: none of the tiers {names} {cause}. Name one with --tier.")
        names_used = [tier.name for tier in chosen]
        self.used_tiers |= dict.fromkeys(names_used)
        self.unused_tiers |= dict.fromkeys(tier.name for tier in tiers if tier.name not in names_used)
        return chosen

    def _add_intervals(self, whole: Utterance, origin: Origin, audio: Path, transcript: Path) -> None:
        """Add an utterance for each interval of the transcript's tiers of speech."""
        all_tiers = [tier for tier in read_tiers(transcript, self.faults, audio.name) if spoken_intervals(tier)]
        tiers = self._speech_tiers(all_tiers, transcript)
        is_subtitles = transcript.suffix.lower() in SUBTITLE_SUFFIXES
        # Words without phones may be targets that were marked by hand within other speech, so their edges stand.
        slack = _SLACK_SECONDS if is_subtitles or any(level_of(tier) == "phones" for tier in all_tiers) else 0
        spoken = [spoken_intervals(tier) for tier in tiers]
        seconds, channels = self._seconds_and_channels(audio, spoken)
        names = [speaker_of(tier) for tier in tiers]
        for tier, name, intervals, channel in zip(tiers, names, spoken, channels, strict=True):
            if name:
                speaker, own = self._speaker_id(name, name), origin._replace(tier=name, has_speaker=True)
            elif names.count("") > 1:  # Tiers such as `tier1` and `tier2` are speakers of this recording only.
                speaker = self._speaker_id(f"{whole.id}_{tier.name}", (whole.id, tier.name))
                own = origin._replace(tier=tier.name, has_speaker=True)
            else:
                speaker, own = whole.speaker if origin.has_speaker else self._speaker_id(whole.id, audio), origin
            if is_subtitles or level_of(tier) == "words":
                intervals = joined_with_slack(intervals, slack, seconds)
            for number, (text, start, end) in enumerate(intervals, 1):
                key = unique_id(f"{audio.stem}-{number:04d}", self.ids, f"{speaker}-")
                source = AudioSource(str(audio), False, start, end, channel)
                words = tuple(text.split()) if self.use_text else None
                self.utterances.append(Utterance(key, speaker, words, source, None, whole.recording))
                self.origins[key] = own
                if self.use_text and (problem := odd_character(text, any_space=True)):
                    self.faults.append(Fault(f"{transcript}: the text at {start:g} s has an {problem}", key=key))

    def _seconds_and_channels(self, audio: Path, spoken: list[list[Interval]]) -> tuple[float, Sequence[int | None]]:
        undecided = [None] * len(spoken)
        try:
            with AudioReader(AudioSource(str(audio))) as reader:
                if self.config.channel is not None:
                    return reader.info.seconds, undecided
                return reader.info.seconds, speaker_channels(reader, spoken)
        except AsrkitError:  # What goes on to use the audio reports this.
            return math.inf, undecided


def _read_text(paths: list[Path], faults: list[Fault]) -> tuple[str, ...] | None:
    texts = {
        tuple(word for _, line in checked_lines(path, faults, any_space=True) for word in line.split())
        for path in paths
    }
    if len(texts) > 1:
        faults.append(Fault(f"{' and '.join(map(str, paths))} differ. Keep the right one."))
        return None
    return texts.pop()


def _listed(names: dict[str, None]) -> str:
    listed = ", ".join(f"`{name}`" for name in list(names)[:_MAX_NAMED])
    return listed if len(names) <= _MAX_NAMED else f"{listed} and {len(names) - _MAX_NAMED} more"
