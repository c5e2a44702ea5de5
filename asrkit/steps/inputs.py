"""From the paths that a user names to the utterances that a trained model is given."""

import math
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from asrkit.data.datadir import Origin, Scan, Utterance
from asrkit.data.faults import MAX_LISTED, Unread, Unreadable, raise_fatal
from asrkit.data.folder import scan_corpus, unique_id
from asrkit.errors import AsrkitError
from asrkit.features.front_end import FrontEnd, StoredFeatures
from asrkit.io.audio import AudioConfig, AudioSource
from asrkit.progress import log
from asrkit.steps.recordings import InputUtterance

_SHIFT_TOLERANCE = 0.01  # At 22,050 Hz, 10 ms is not a whole number of samples.


def read_inputs(
    paths: Sequence[Path], front_end: FrontEnd, audio: AudioConfig, uses_text: bool
) -> list[InputUtterance]:
    """The utterances of audio files, folders and data directories. One that is at fault fails alone."""
    items: list[InputUtterance] = []
    ids: set[str] = set()
    for path in paths:
        found = _read_directory(path, front_end, audio, uses_text) if path.is_dir() else [file_input(path)]
        for item in found:
            own = item.utterance
            if own.id in ids:
                key = unique_id(own.id, ids)
                log.info(f"{path}: the id {own.id} is taken, so this one is {key}.")
                speaker, recording = (key if name == own.id else name for name in (own.speaker, own.recording))
                own = own._replace(id=key, speaker=speaker, recording=recording)
            ids.add(own.id)
            items.append(item._replace(utterance=own))
    return items


def file_input(path: Path) -> InputUtterance:
    """An audio file as one utterance."""
    key = unique_id(path.stem, set())
    return InputUtterance(Utterance(key, key, None, AudioSource(str(path)), None, key), origin=Origin(path.stem))


def _read_directory(path: Path, front_end: FrontEnd, audio: AudioConfig, uses_text: bool) -> list[InputUtterance]:
    if audio.source is None and isinstance(front_end, StoredFeatures) and (path / "feats.scp").exists():
        audio = structs.replace(audio, source="features")
    scan = scan_corpus(path, audio, need_text=False, use_text=uses_text)
    items = inputs_of(scan)
    _check_frame_shift(path, scan, front_end)
    return items


def inputs_of(scan: Scan) -> list[InputUtterance]:
    """A corpus's utterances, each with its own fault. Faults that spoil them all are raised, and the rest logged."""
    for fault in scan.faults:
        if isinstance(fault, Unread):
            log.warning(fault.message)
    fatal = [fault for fault in scan.faults if fault.fatal]
    errors = {fault.key: fault.message for fault in reversed(fatal)}
    items = [
        InputUtterance(own, error=errors.get(own.id) or errors.get(own.recording), origin=scan.origins.get(own.id))
        for own in sorted(scan.utterances, key=lambda own: (own.speaker, own.id))
    ]
    if all(item.error for item in items) or any(isinstance(fault, Unreadable) for fault in fatal):
        raise_fatal(fatal)
    reported = {item.error for item in items}
    for fault in [fault for fault in fatal if fault.message not in reported][:MAX_LISTED]:
        log.warning(fault.message)
    return items


def _check_frame_shift(path: Path, scan: Scan, front_end: FrontEnd) -> None:
    has_features = any(utterance.features for utterance in scan.utterances)
    if has_features and not math.isclose(scan.frame_shift, front_end.frame_shift, rel_tol=_SHIFT_TOLERANCE):
        raise AsrkitError(
            f"{path}: its frames are {scan.frame_shift:g} s apart, and the model's {front_end.frame_shift:g} s. Use a "
            f"model that was trained on such features or, if the first figure is wrong, write it in {path}/frame_shift."
        )
