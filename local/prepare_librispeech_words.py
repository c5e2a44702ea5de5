"""Prepare the Manifold HLDA paper's experiment on open speech: train on sentences, and recognise single long words.

The words are cut from LibriSpeech's dev-clean by forced alignment. No choice here is random, and none depends on how
well a word is recognised.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from cmudict_lexicon import add_regular_forms, read_cmudict
from common import prepare_command, write_corpus
from prepare_librispeech import TEST, TRAIN, read_librispeech

import asrkit
from asrkit.cli import main
from asrkit.data.datadir import Utterance
from asrkit.errors import AsrkitError
from asrkit.io.audio import AudioSource
from asrkit.io.files import write_text
from asrkit.lang.lexicon import Lexicon
from asrkit.progress import log, progress

MIN_TEST_PHONES = 6
MIN_SPEAKERS = 4  # Who say a word of the test vocabulary.
MAX_REPEATS = 3  # Of a test word by one speaker, as in the paper.
MIN_ENROLMENT_PHONES = 4
ENROLMENT_WORDS = 200
MAX_PAUSE = 0.25  # Seconds kept on either side of a word.
SPEAKERS_PER_DEV_SPEAKER = 4
ALIGNER = asrkit.TrainConfig(mixtures=8, silence_mixtures=16, passes=12)


class TimedSentence(NamedTuple):
    """A sentence's length, and each of its words with a start and an end, in seconds."""

    seconds: float
    words: list[tuple[str, float, float]]


def align_sentences(sentences: Sequence[Utterance], lexicon: Lexicon) -> dict[str, TimedSentence]:
    """Train monophones on the sentences themselves, so that the cuts favour none of the systems to be tested."""
    examples = [
        asrkit.Example(item.id, asrkit.compute_features(item.audio.path), item.words, item.speaker)
        for item in progress(sentences, "Features")
        if item.audio
    ]
    known = [example for example in examples if lexicon.keys() >= set(example.transcript or ())]
    aligner = asrkit.train_monophones(known, lexicon, ALIGNER, cmn="spk")
    return {
        result.id: TimedSentence(result.seconds, [(word.text, word.start, word.end) for word in result.words])
        for result in asrkit.align(aligner, examples)
        if not result.error
    }


def cached_alignment(folder: Path, sentences: Sequence[Utterance], lexicon: Lexicon) -> dict[str, TimedSentence]:
    """The alignment, from a file that is named after all that it was made from."""
    described = [(item.id, item.words, Path(item.audio.path).stat().st_size) for item in sentences if item.audio]
    digest = hashlib.sha256(msgspec.json.encode([described, sorted(lexicon.items()), ALIGNER])).hexdigest()
    path = folder / f"v1-{digest[:16]}.json"
    if not path.exists():
        log.info("Finding the words of dev-clean by forced alignment, once.")
        write_text(path, msgspec.json.encode(align_sentences(sentences, lexicon)).decode())
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, TimedSentence])
    except msgspec.MsgspecError as error:
        raise AsrkitError(f"{path}: damaged ({error}). Remove it and run again.") from None


def cut_words(sentence: Utterance, timed: TimedSentence) -> Iterator[Utterance]:
    """Each word with the pauses beside it. Neighbours share a pause equally, so no two cuts overlap."""
    assert sentence.audio
    starts, ends = [start for _, start, _ in timed.words], [end for _, _, end in timed.words]
    limits = [0.0, *((end + start) / 2 for end, start in zip(ends, starts[1:], strict=False)), timed.seconds]
    for index, (word, start, end) in enumerate(timed.words):
        start, end = max(start - MAX_PAUSE, limits[index]), min(end + MAX_PAUSE, limits[index + 1])
        audio = AudioSource(sentence.audio.path, start=round(start, 4), end=round(end, 4))
        yield sentence._replace(id=f"{sentence.id}-{index:03}", words=(word,), audio=audio)


def _n_phones(word: str, lexicon: Lexicon) -> int:
    return min((len(entry.phones) for entry in lexicon.get(word, [])), default=0)


def choose_vocabulary(sentences: Sequence[Utterance], lexicon: Lexicon) -> set[str]:
    """Long words that several speakers say. Of words that sound alike, only the one with most speakers stays."""
    speakers = Counter(word for word, _ in {(word, item.speaker) for item in sentences for word in item.words or ()})
    vocabulary: set[str] = set()
    taken: set[tuple[str, ...]] = set()
    for word in sorted(speakers, key=lambda word: (-speakers[word], word)):
        if speakers[word] >= MIN_SPEAKERS and _n_phones(word, lexicon) >= MIN_TEST_PHONES:
            pronunciations = {entry.phones for entry in lexicon[word]}
            if taken.isdisjoint(pronunciations):
                vocabulary.add(word)
                taken |= pronunciations
    return vocabulary


def may_enrol(word: str, vocabulary: set[str], lexicon: Lexicon) -> bool:
    """A word may not be a test word, sound like one, or be one with an ending added or removed."""
    if _n_phones(word, lexicon) < MIN_ENROLMENT_PHONES:
        return False
    if any(word.startswith(tested) or tested.startswith(word) for tested in vocabulary):
        return False
    own = {entry.phones for entry in lexicon[word]}
    return not any(entry.phones in own for tested in vocabulary for entry in lexicon[tested])


def spread_over_phones(words: Sequence[str], lexicon: Lexicon, count: int) -> list[str]:
    """Take words one at a time: each is the one that brings most of the phones that are still rare."""
    phones = {word: sorted(set(lexicon[word][0].phones)) for word in sorted(words)}
    covered: Counter[str] = Counter()
    chosen: list[str] = []
    while phones and len(chosen) < count:
        worth: dict[str, float] = defaultdict(lambda: 1.0, {phone: 1 / (1 + n) for phone, n in covered.items()})
        gains = {word: sum(map(worth.__getitem__, own)) for word, own in phones.items()}
        chosen.append(max(gains, key=gains.__getitem__))
        covered.update(phones.pop(chosen[-1]))
    return chosen


def word_sets(
    sentences: Sequence[Utterance], timed: dict[str, TimedSentence], vocabulary: set[str], lexicon: Lexicon
) -> dict[str, list[Utterance]]:
    """Each speaker's test words, in dev or in test, and their enrolment words, in adapt."""
    tokens: dict[str, dict[str, list[Utterance]]] = defaultdict(lambda: defaultdict(list))
    for sentence in sorted(sentences, key=lambda item: item.id):
        if sentence.id in timed:
            for token in cut_words(sentence, timed[sentence.id]):
                tokens[token.speaker][" ".join(token.words or ())].append(token)
    enrollable = {word for word in set().union(*tokens.values()) if may_enrol(word, vocabulary, lexicon)}
    sets: dict[str, list[Utterance]] = {"dev": [], "test": [], "adapt": []}
    for index, (_, spoken) in enumerate(sorted(tokens.items())):
        name = "dev" if index % SPEAKERS_PER_DEV_SPEAKER == 0 else "test"
        sets[name] += [token for word in spoken if word in vocabulary for token in spoken[word][:MAX_REPEATS]]
        enrolled = spread_over_phones([word for word in spoken if word in enrollable], lexicon, ENROLMENT_WORDS)
        sets["adapt"] += [spoken[word][0] for word in enrolled]
    return sets


def _entries(utterances: Sequence[Utterance], lexicon: Lexicon) -> Lexicon:
    return {word: lexicon[word] for item in utterances for word in item.words or () if word in lexicon}


@prepare_command
def command(out: Path, corpus_dir: Path | None, download_dir: Path, seed: int) -> None:
    """Write train-clean-5 as train, and words cut from dev-clean as dev, test and adapt, into OUT.

    Example: python local/prepare_librispeech_words.py data --corpus-dir corpora/LibriSpeech
    """
    train, sentences = (read_librispeech(archive, corpus_dir, download_dir) for archive in (TRAIN, TEST))
    lexicon = read_cmudict()
    add_regular_forms(lexicon, (word for item in train + sentences for word in item.words or ()))
    if not (vocabulary := choose_vocabulary(sentences, lexicon)):
        raise AsrkitError(f"No long word is said by {MIN_SPEAKERS} speakers. Check that dev-clean is complete.")
    timed = cached_alignment(out / "alignment", sentences, _entries(sentences, lexicon))
    sets = {"train": train, **word_sets(sentences, timed, vocabulary, lexicon)}
    needed = _entries([item for items in sets.values() for item in items], lexicon)
    needed |= {word: lexicon[word] for word in vocabulary}
    write_corpus(out, sets, needed, {"words.txt": "".join(f"{word}\n" for word in sorted(vocabulary))})


if __name__ == "__main__":
    main(command)
