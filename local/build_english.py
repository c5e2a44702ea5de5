"""Build the `english` model from LibriSpeech's train-clean-5."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
import soxr
from cmudict_lexicon import add_regular_forms, read_cmudict
from common import prepare_command, utterance, write_corpus
from prepare_librispeech import TRAIN, read_librispeech

from asrkit.api.training import preset, train
from asrkit.cli import main
from asrkit.data.datadir import Utterance
from asrkit.decode.decoder import DecodeConfig, Grammar
from asrkit.features.perturbation import Perturbation
from asrkit.gmm.mixtures import Gmm
from asrkit.io.audio import read_audio
from asrkit.io.files import atomic_write
from asrkit.lang.ngram import estimate_ngram
from asrkit.recognizer import Recognizer

_RATE, _NARROW_RATE = 16000, 8000
_NARROW_STRIDE = 3  # One sentence in this many is also trained on as telephone speech.
# Shorter vocal tracts, as children have, and an ordinary room.
_COPIES = (Perturbation(speed=1.1, warp=0.92), Perturbation(speed=0.9, snr_db=20, rt60=0.3))
_SYSTEM = "tri-lda-mllt"
_SETTINGS = {
    "tune_weights": False,
    "train": {"mixtures": 4, "silence_mixtures": 8, "flat_passes": 8, "passes": 8, "updates": 1},
    "transforms": {"context": 3, "silence": True},
    "tied": {
        "pdfs": 1600,
        "double_mixtures": False,
        "train": {"mixtures": 10, "silence_mixtures": 32, "frames_per_gaussian": 50, "passes": 3, "family_size": 1},
    },
}
_DECODE = DecodeConfig(lm_weight=16.0, word_penalty=10.0)


def narrowband_copies(utterances: Sequence[Utterance], folder: Path) -> list[Utterance]:
    """The same speech at 8 kHz."""
    copies = []
    for each in utterances:
        assert each.audio and each.words
        path, samples = folder / f"{each.id}.wav", soxr.resample(read_audio(each.audio, _RATE), _RATE, _NARROW_RATE)
        soundfile.write(path, samples.round().clip(-32768, 32767).astype(np.int16), _NARROW_RATE)
        copies.append(utterance(f"narrow{each.speaker}", each.id, each.words, path))
    return copies


def rounded(gmm: Gmm) -> Gmm:
    """With three significant digits, which change no result and let the file compress to a quarter."""

    def half_precision(values: np.ndarray) -> np.ndarray:
        fractions, exponents = np.frexp(values)
        return np.ldexp(fractions.astype(np.float16).astype(float), exponents)

    return replace(gmm, means=half_precision(gmm.means), variances=half_precision(gmm.variances))


def write_built_in(recognizer: Recognizer, out: Path, scratch: Path) -> None:
    """A model folder without its lexicon, and with its arrays compressed."""
    recognizer.save(scratch)
    with atomic_write(out / "model.json") as stream:
        stream.write((scratch / "model.json").read_bytes())
    for name in ("acoustic.npz", "grammar.npz"):
        with np.load(scratch / name) as arrays, atomic_write(out / name) as stream:
            np.savez_compressed(stream, **arrays)


@prepare_command
def command(out: Path, corpus_dir: Path | None, download_dir: Path, seed: int) -> None:
    """Train the built-in model, and write its three files into OUT in place of any that are there.

    Example: python local/build_english.py asrkit/english --corpus-dir corpora/LibriSpeech
    """
    wideband, lexicon = read_librispeech(TRAIN, corpus_dir, download_dir), read_cmudict()
    sentences = [[word.lower() for word in each.words or () if word in lexicon] for each in wideband]
    add_regular_forms(lexicon, (word for each in wideband for word in each.words or ()))
    settings = _SETTINGS | {"seed": seed, "audio": {"allow_upsampling": True}}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        narrowband = narrowband_copies(wideband[::_NARROW_STRIDE], scratch)
        write_corpus(scratch, {"train": [*wideband, *narrowband]}, lexicon)
        system = replace(preset(_SYSTEM, settings), copies=_COPIES)
        trained = train(scratch / "train", scratch / "lexicon.txt", system, settings=settings)
        recognizer = Recognizer(
            replace(trained.model, gmm=rounded(trained.model.gmm)),
            {word: lexicon[word.upper()] for words in sentences for word in words},
            Grammar(estimate_ngram(sentences, 2)),
            trained.front_end,
            _DECODE,
            knows_narrowband=True,
        )
        write_built_in(recognizer, out, scratch / "model")


if __name__ == "__main__":
    main(command)
