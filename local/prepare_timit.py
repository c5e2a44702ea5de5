"""Prepare TIMIT (Garofolo and others, 1993; LDC93S1) for phone recognition."""

from collections.abc import Iterable
from pathlib import Path

from common import prepare_command, utterance, write_corpus

from asrkit.cli import main
from asrkit.data.datadir import Utterance
from asrkit.errors import AsrkitError
from asrkit.io.files import read_lines
from asrkit.lang.lexicon import Pronunciation
from asrkit.progress import log

SAMPLE_RATE = 16000
TRAIN_SPEAKER_COUNT = 462
DEV_SPEAKERS = """
    fadg0 faks0 fcal1 fcmh0 fdac1 fdms0 fdrw0 fedw0 fgjd0 fjem0 fjmg0 fjsj0 fkms0 fmah0 fmml0 fnmr0 frew0 fsem0
    majc0 mbdg0 mbns0 mbwm0 mcsh0 mdlf0 mdls0 mdvc0 mers0 mgjf0 mglb0 mgwt0 mjar0 mjfc0 mjsw0 mmdb1 mmdm2 mmjr0
    mmwh0 mpdf0 mrcs0 mreb0 mrjm4 mrjr0 mroa0 mrtk0 mrws1 mtaa0 mtdt0 mteb0 mthc0 mwjg0
"""
CORE_TEST_SPEAKERS = """
    fdhc0 felc0 fjlm0 fmgd0 fmld0 fnlp0 fpas0 fpkt0 mbpm0 mcmj0 mdab0 mgrt0 mjdh0 mjln0 mjmp0 mklt0 mlll0 mlnt0
    mnjm0 mpam0 mtas1 mtls0 mwbt0 mwew0
"""

# Lee and Hon's sets: 48 phones for training and 39 for scoring. The glottal stop is in neither.
SILENCE, GLOTTAL_STOP = "sil", "q"
PHONES = """
    aa ae ah ao aw ax ay b ch cl d dh dx eh el en epi er ey f g hh ih ix iy jh k l m n ng ow oy p r s sh sil t th
    uh uw v vcl w y z zh
"""
TO_48 = (
    {phone: phone for phone in PHONES.split()}
    | {"ax-h": "ax", "axr": "er", "em": "m", "eng": "ng", "hv": "hh", "nx": "n", "ux": "uw"}
    | dict.fromkeys(("bcl", "dcl", "gcl"), "vcl")
    | dict.fromkeys(("pcl", "tcl", "kcl"), "cl")
    | dict.fromkeys(("h#", "pau"), SILENCE)
)
TO_39 = (
    {phone: phone for phone in PHONES.split()}
    | {"ao": "aa", "ax": "ah", "el": "l", "en": "n", "ix": "ih", "zh": "sh"}
    | dict.fromkeys(("cl", "vcl", "epi"), SILENCE)
)


def _entries(folder: Path) -> dict[str, Path]:
    """A folder's contents by lower-case name."""
    return {path.name.lower(): path for path in sorted(folder.iterdir())} if folder.is_dir() else {}


def _speaker_folders(corpus: Path, part: str) -> dict[str, Path]:
    top = _entries(corpus).get(part)
    regions = [path for name, path in _entries(top).items() if name.startswith("dr")] if top else []
    speakers = {name: path for region in regions for name, path in _entries(region).items() if path.is_dir()}
    if not speakers:
        raise AsrkitError(
            f"{corpus}: has no {part.upper()}/DR<n>/<SPEAKER> folders. Give --corpus-dir the folder that holds "
            "TIMIT's TRAIN and TEST."
        )
    return speakers


def _split_speakers(corpus: Path) -> dict[str, dict[str, Path]]:
    train, others = _speaker_folders(corpus, "train"), _speaker_folders(corpus, "test")
    dev, test = (
        {speaker: others[speaker] for speaker in listed.split() if speaker in others}
        for listed in (DEV_SPEAKERS, CORE_TEST_SPEAKERS)
    )
    if (len(train), len(dev), len(test)) != (TRAIN_SPEAKER_COUNT, 50, 24):
        log.warning(
            f"{corpus} has {len(train)} training, {len(dev)} development and {len(test)} core test speakers, not the "
            f"standard {TRAIN_SPEAKER_COUNT}, 50 and 24, so results will not compare with published ones."
        )
    if not test:
        log.warning("With no core test speaker, all of TEST's speakers are the test set, and there is no dev set.")
        return {"train": train, "test": others}
    return {"train": train, "dev": dev, "test": test} if dev else {"train": train, "test": test}


def _read_labels(path: Path) -> list[tuple[int, int, str]]:
    """(first sample, end sample, phone of the 48)."""
    labels = []
    for number, line in read_lines(path):
        try:
            start, end, phone = line.split()
            if phone != GLOTTAL_STOP:
                labels.append((int(start), int(end), TO_48[phone]))
        except (KeyError, ValueError):
            raise AsrkitError(
                f"{path}:{number}: expected two sample numbers and a TIMIT phone. Copy the file again."
            ) from None
    return sorted(labels)


def _read_speakers(speakers: Iterable[tuple[str, Path]]) -> tuple[list[Utterance], str]:
    """The utterances, and their phone labels as CTM text."""
    utterances, ctm = [], []
    for speaker, folder in sorted(speakers):
        files = _entries(folder)
        # Every speaker reads the two SA sentences, which would favour their phone contexts.
        sentences = {name.partition(".")[0] for name in files if name.endswith((".phn", ".wav"))}
        for sentence in sorted(name for name in sentences if name.startswith(("si", "sx"))):
            audio = files.get(f"{sentence}.wav") or files.get(f"{sentence}.wav.wav")
            if not audio or f"{sentence}.phn" not in files:
                raise AsrkitError(f"{folder}: {sentence} lacks its {'.PHN' if audio else '.WAV'} file. Copy it again.")
            labels = _read_labels(files[f"{sentence}.phn"])
            item = utterance(speaker, sentence, (phone for *_, phone in labels if phone != SILENCE), audio)
            utterances.append(item)
            ctm += [
                f"{item.id} 1 {start / SAMPLE_RATE:.7f} {(end - start) / SAMPLE_RATE:.7f} {phone}\n"
                for start, end, phone in labels
            ]
    return utterances, "".join(ctm)


@prepare_command
def command(out: Path, corpus_dir: Path | None, download_dir: Path, seed: int) -> None:
    """Write TIMIT's standard train, dev and core test sets into OUT, with phones as words.

    Example: python local/prepare_timit.py data --corpus-dir corpora/TIMIT
    """
    if corpus_dir is None:
        raise AsrkitError(
            "TIMIT is licensed by the LDC (LDC93S1) and cannot be downloaded. Give --corpus-dir the folder that holds "
            "its TRAIN and TEST."
        )
    lexicon = {phone: [Pronunciation((phone,))] for phone in TO_39 if phone != SILENCE}
    score_map = "".join(f"{phone}\n" if to == SILENCE else f"{phone} {to}\n" for phone, to in TO_39.items())
    texts = {"score_map.txt": score_map}
    sets = {}
    for name, speakers in _split_speakers(corpus_dir).items():
        sets[name], texts[f"{name}/phones.ctm"] = _read_speakers(speakers.items())
    write_corpus(out, sets, lexicon, texts)


if __name__ == "__main__":
    main(command)
