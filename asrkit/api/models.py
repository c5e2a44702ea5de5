"""Using a model from Python. The commands `transcribe`, `align` and `adapt` call these functions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from threadpoolctl import threadpool_limits

from asrkit.data.datadir import Utterance
from asrkit.data.faults import MAX_LISTED
from asrkit.decode.decoder import Grammar
from asrkit.decode.words import Extras
from asrkit.errors import AsrkitError
from asrkit.features.front_end import FrontEnd, StoredFeatures
from asrkit.features.mfcc import MfccConfig
from asrkit.features.pipeline import Cmn, FeaturePipeline
from asrkit.io.audio import AudioConfig, AudioSource
from asrkit.io.owned import refuse_filled
from asrkit.jobs import Jobs
from asrkit.lang.lexicon import Lexicon, Pronunciation, phones_of, read_lexicon
from asrkit.lang.ngram import estimate_ngram, uniform_ngram
from asrkit.lang.spelling import Speller, could_match, is_noise
from asrkit.model.acoustic import AcousticModel
from asrkit.model.shards import make_shards
from asrkit.model.train import TrainConfig, Training, train
from asrkit.progress import log
from asrkit.recognizer import Recognizer, check_free
from asrkit.steps.align import align_inputs, alignable
from asrkit.steps.alignment_files import AlignmentFolder, MirroredFolder
from asrkit.steps.inputs import read_inputs
from asrkit.steps.mirrored import file_names
from asrkit.steps.personalise import personalise, speakers_of
from asrkit.steps.recordings import (
    InputUtterance,
    Transcript,
    choose_speaker,
    read_coefficients_of,
    warn_of_truncation,
)
from asrkit.steps.transcribe import transcribe_inputs, writing_lattices
from asrkit.steps.vocabulary import rescorer_for, with_vocabulary

StrPath = str | PathLike[str]
Words = str | Sequence[str]
_MAX_NBEST = 10_000


class Example(NamedTuple):
    """An utterance in memory. A plain tuple of these fields does as well."""

    id: str
    features: np.ndarray  # (frames, coefficients), as from `compute_features`
    transcript: Words | None = None
    speaker: str | None = None


Data = StrPath | np.ndarray | Iterable[StrPath] | Iterable[tuple[Any, ...]]


def compute_features(
    audio: StrPath | np.ndarray, sample_rate: int | None = None, config: FrontEnd = MfccConfig(), **reading: Any
) -> np.ndarray:
    """MFCCs, float32 (frames, 13), of a file, or of one channel's samples: int16, or floats from -1 to 1.

    Samples need their `sample_rate`. Here and below, `reading` is `channel`, `source`, `tiers`,
    `allow_upsampling` and `allow_pipes`.
    """
    settings = AudioConfig(**reading).checked()
    if isinstance(config, MfccConfig):
        config = config.checked()
    if not isinstance(audio, np.ndarray):
        item = InputUtterance(Utterance("", "", None, AudioSource(str(Path(audio))), None, ""))
        item = read_coefficients_of(item, config, settings)
        warn_of_truncation([item])
        return np.asarray(item.coefficients)
    is_float = audio.dtype.kind == "f" and np.abs(audio).max(initial=0) <= 100
    if audio.ndim != 1 or not (is_float or audio.dtype == np.int16):
        raise AsrkitError(f"Samples are {audio.dtype} {audio.shape}. Pass one channel of int16, or of floats in -1..1.")
    if not sample_rate or sample_rate < (1 if settings.allow_upsampling else config.sample_rate):
        raise AsrkitError(f"Give the samples' `sample_rate`: {config.sample_rate} or more, unless `allow_upsampling`.")
    samples = audio.astype(np.float32) * (32768 if is_float else 1)
    if sample_rate != config.sample_rate:
        import soxr

        samples = soxr.resample(samples, sample_rate, config.sample_rate)
    return config.compute_batch([samples])[0]


def train_monophones(
    examples: Iterable[tuple[Any, ...]],
    lexicon: StrPath | Mapping[str, Words] | Lexicon,
    config: TrainConfig = TrainConfig(),
    *,
    front_end: FrontEnd | None = MfccConfig(),
    cmn: Cmn = "utt",
    deltas: bool = True,
    seed: int = 0,
    nj: int | None = None,
) -> Recognizer:
    """Train from a flat start. `front_end` is what made the features, or None if they are your own.

    The grammar is one word an utterance if every transcript is one word, and else a bigram of the transcripts.
    """
    items = [_item(Example(*example)) for example in examples]
    _check_ids(items)
    entries = _lexicon(lexicon, [item.clip.words for item in items])
    speller = Speller(entries)
    items = [
        item.relabelled(words=speller.training_words(item.clip.words)) if item.clip.words else item for item in items
    ]
    dims = {item.clip.dim for item in items if item.clip.n_frames}
    if len(dims) != 1 or (front_end and dims != {front_end.dim}):
        raise AsrkitError(
            f"The examples have features of widths {sorted(dims)}. Give them all the `front_end`'s, or for features "
            "of your own set `front_end=None`."
        )
    if cmn not in ("none", "utt", "spk"):
        raise AsrkitError(f"There is no mean removal `{cmn}`. Choose none, utt or spk.")
    if unknown := sorted({word for item in items for word in item.clip.words} - entries.keys()):
        raise AsrkitError(f"The lexicon lacks {len(unknown)} word(s): {' '.join(unknown[:20])}. Add them.")
    items = [alignable(item, entries) for item in items]
    _report([item.result() for item in items])
    if not (clips := [item.clip for item in items if not item.error and item.clip.words]):
        raise AsrkitError("No example can be trained on. Give each a transcript, and features that are long enough.")
    front_end = front_end or StoredFeatures(dims.pop())
    pipeline = FeaturePipeline.deltas(front_end.dim, cmn) if deltas else FeaturePipeline.spliced(front_end.dim, 0, cmn)
    start = Training(AcousticModel.untrained(phones_of(entries), pipeline))
    with threadpool_limits(1):
        shards, has_loudness = make_shards(clips, entries), front_end.starts_with_loudness
        model = train(start, shards, None, config.checked(), Jobs(nj), seed, has_loudness=has_loudness).model
    sentences = [clip.words for clip in clips]
    spoken = [[word for word in words if not is_noise(word, entries[word])] for words in sentences]
    isolated = any(spoken) and all(len(words) <= 1 for words in spoken)
    ngram = uniform_ngram(word for words in spoken for word in words) if isolated else estimate_ngram(sentences, 2)
    return Recognizer(model, entries, Grammar(ngram, isolated), front_end)


def transcribe(
    model: Recognizer | StrPath,
    data: Data,
    out: StrPath | None = None,
    *,
    formats: str | Sequence[str] = (),
    words: StrPath | Sequence[str] | None = None,
    lexicon: StrPath | None = None,
    lm: StrPath | None = None,
    one_word: bool | None = None,
    lm_weight: float | None = None,
    beam: float | None = None,
    speaker: str | None = None,
    confidences: bool = True,
    rescore: StrPath | None = None,
    mbr: bool = False,
    nbest: int | None = None,
    lattices: StrPath | None = None,
    nj: int | None = None,
    **reading: Any,
) -> list[Transcript]:
    """Recognise each utterance of `data`: paths of files, folders or data directories; examples; or one's features.

    An utterance that cannot be read has its `error` set. `words` is a list, or the path of one. With `out`, also
    write a file there for each recording and each of the `formats`.

    `rescore` is a larger ARPA model for the lattices. `mbr` chooses their words by minimum Bayes risk. `nbest` fills
    each result's `alternatives`. `lattices` is a new folder for them, in Kaldi's format.
    """
    if not 0 <= (nbest or 0) <= _MAX_NBEST:
        raise AsrkitError(f"Cannot list the {nbest} best sentences. Ask for 1 to {_MAX_NBEST:,}, or for lattices.")
    if lattices is not None:
        refuse_filled(Path(lattices))
    listed = Path(words) if isinstance(words, str | PathLike) else words
    recognizer = with_vocabulary(_recognizer(model), listed, _path(lexicon), _path(lm), one_word)
    if search := {name: value for name, value in {"lm_weight": lm_weight, "beam": beam}.items() if value is not None}:
        recognizer = replace(recognizer, decode=structs.replace(recognizer.decode, **search).checked())
    items, audio = _inputs(data, recognizer, reading, uses_text=False)
    folder = None if out is None else MirroredFolder(Path(out), items, _split(formats) or ["text"])
    rescorer = None if rescore is None else rescorer_for(recognizer.grammar, Path(rescore))
    extras = Extras(confidences, rescorer, mbr, nbest or 0, lattices is not None)
    with threadpool_limits(1):
        recognizer = choose_speaker(recognizer, speaker, items)
        heard = transcribe_inputs(recognizer, items, audio, Jobs(nj), extras)
        results = _report(list(heard if lattices is None else writing_lattices(heard, Path(lattices), recognizer)))
    if folder:
        folder.write_transcriptions(results)
    return results


def align(
    model: Recognizer | StrPath,
    data: Data,
    out: StrPath | None = None,
    *,
    formats: str | Sequence[str] = (),
    reference: StrPath | None = None,
    lexicon: StrPath | None = None,
    language: str | None = None,
    speaker: str | None = None,
    nj: int | None = None,
    **reading: Any,
) -> list[Transcript]:
    """Time the words and phones of each transcript.

    With `out`, also write the files of `asrkit align` there. The results then include the corrections found there.
    """
    if out is None and (formats or reference):
        raise AsrkitError("`formats` and `reference` give files. Name a folder for them with `out`.")
    recognizer = _recognizer(model)
    items, audio = _inputs(data, recognizer, reading, uses_text=True)
    folder, lexicon_file = None, _path(lexicon)
    if out is not None:
        folder = AlignmentFolder(Path(out), items, _split(formats), _path(reference), lexicon_file)
        lexicon_file = folder.lexicon
    with threadpool_limits(1):
        recognizer = choose_speaker(recognizer, speaker, items)
        results = _report(list(align_inputs(recognizer, items, lexicon_file, audio, Jobs(nj), language)))
        return folder.write(results, audio) if folder else results


def adapt_models(
    model: Recognizer | StrPath,
    data: Data,
    out: StrPath | None = None,
    *,
    lexicon: StrPath | None = None,
    language: str | None = None,
    speaker: str | None = None,
    nj: int | None = None,
    **reading: Any,
) -> dict[str, Recognizer]:
    """A model for each speaker of `data`, by MLLR. With `out`, save the only one there, or each in a subfolder."""
    recognizer = _recognizer(model)
    items, audio = _inputs(data, recognizer, reading, uses_text=True)
    speakers, adapted = speakers_of(items, speaker), {}
    names = file_names(speakers) if len(speakers) > 1 else dict.fromkeys(speakers, "")
    folders = {} if out is None else {name: Path(out, folder) for name, folder in names.items()}
    for folder in folders.values():
        check_free(folder)
    if len(folders) > 1:
        recognizer = replace(recognizer, vocabulary=recognizer.lexicon)  # Or each would read and keep its own.
    with threadpool_limits(1):
        for name, own in speakers.items():
            try:
                adapted[name] = personalise(recognizer, own, _path(lexicon), audio, Jobs(nj), language=language)
            except AsrkitError as error:
                if len(speakers) == 1:
                    raise
                log.warning(f"No model for {name}: {error}")
                continue
            if folders:
                adapted[name].save(folders[name])
                log.info(f"Wrote {folders[name]}.")
    if not adapted:
        raise AsrkitError("No speaker could be adapted to, for the reasons above.")
    return adapted


def _recognizer(model: Recognizer | StrPath) -> Recognizer:
    return model if isinstance(model, Recognizer) else Recognizer.load(model)


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


def _split(words: Words) -> tuple[str, ...]:
    return tuple(words.split() if isinstance(words, str) else words)


def _lexicon(given: StrPath | Mapping[str, Any], transcripts: Iterable[Sequence[str]]) -> Lexicon:
    if not isinstance(given, Mapping):
        return read_lexicon(Path(given), needed=could_match(transcripts))
    lexicon = {}
    for word, value in given.items():
        if not _split(value) or not word or " ".join(word.split()) != word:
            raise AsrkitError(f"The lexicon's entry {word!r} is not a word with phones. Write 'CAT': 'K AE T'.")
        lexicon[word] = list(value) if isinstance(value[0], Pronunciation) else [Pronunciation(_split(value))]
    return lexicon


def _item(example: Example) -> InputUtterance:
    key, features = str(example.id), np.asarray(example.features, np.float32)
    if features.ndim != 2 or not np.isfinite(features).all():
        raise AsrkitError(f"{key}: features must be finite, of shape (frames, dim). Make them with compute_features.")
    words = None if example.transcript is None else _split(example.transcript)
    speaker = key if example.speaker is None else str(example.speaker)
    return InputUtterance(Utterance(key, speaker, words, None, None, key), features)


def _inputs(
    data: Data, recognizer: Recognizer, reading: dict[str, Any], uses_text: bool
) -> tuple[list[InputUtterance], AudioConfig]:
    audio = AudioConfig(**reading).checked()
    if recognizer.knows_narrowband:
        audio = structs.replace(audio, allow_upsampling=True)
    if isinstance(data, np.ndarray):
        data = [Example("utterance", data)]
    given: list[Any] = [data] if isinstance(data, str | PathLike | Example) else list(data)
    paths = [Path(each) for each in given if isinstance(each, str | PathLike)]
    items = read_inputs(paths, recognizer.front_end, audio, uses_text)
    items += [_item(Example(*each)) for each in given if not isinstance(each, str | PathLike)]
    _check_ids(items)
    return items, audio


def _check_ids(items: Sequence[InputUtterance]) -> None:
    if not items or len({item.utterance.id for item in items}) < len(items):
        raise AsrkitError("There are no utterances, or two with the same id. Give at least one, each with its own id.")


def _report(results: list[Transcript]) -> list[Transcript]:
    for result in [result for result in results if result.error][:MAX_LISTED]:
        log.warning(f"{result.id}: {result.error}")
    return results
