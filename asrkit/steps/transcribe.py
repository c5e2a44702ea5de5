"""Recognising a user's recordings."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

from asrkit.decode.confidence import Competitor
from asrkit.decode.decoder import Decoder
from asrkit.decode.lattice_paths import best_sentences
from asrkit.decode.pieces import Pieces
from asrkit.decode.words import Extras, Heard, decode_words
from asrkit.hmm.lattice import in_series
from asrkit.hmm.networks import PHRASE_JOINER
from asrkit.io.audio import AudioConfig
from asrkit.jobs import Jobs
from asrkit.model.shards import Shard, make_shards
from asrkit.progress import log, progress
from asrkit.recognizer import Recognizer, adapt_to_hypotheses
from asrkit.steps.recordings import Alternative, InputUtterance, Transcript, batches, by_recognizer, load_inputs

_MIN_SECONDS = 0.1


def transcribe_inputs(
    recognizer: Recognizer, items: Sequence[InputUtterance], audio: AudioConfig, jobs: Jobs, extras: Extras
) -> Iterator[Transcript]:
    """One result for each item, in order."""
    decoder = recognizer.decoder
    for batch in batches(items):
        for own, run in by_recognizer(load_inputs(batch, recognizer, audio, jobs, need_sound=False), recognizer):
            yield from transcribe_loaded(run, own, decoder, jobs, extras)


def transcribe_loaded(
    items: Sequence[InputUtterance], recognizer: Recognizer, decoder: Decoder, jobs: Jobs, extras: Extras = Extras()
) -> Iterator[Transcript]:
    """The same for items that have their coefficients."""
    front_end = recognizer.front_end
    cut = {
        item.utterance.id: item.pieces(front_end)
        for item in items
        if len(item.sounding_rows(front_end)) * front_end.frame_shift >= _MIN_SECONDS
    }
    if recognizer.grammar.isolated and (long := [key for key, pieces in cut.items() if len(pieces.clips) > 1]):
        log.warning(
            f"{long[0]} is long, but the grammar is one word an utterance. To recognise more words, add --loop."
        )
    clips = [clip for pieces in cut.values() for clip in pieces.clips]
    if not _pools_speakers(recognizer):  # Then one speaker's pieces can go to several threads.
        clips = [clip._replace(speaker=f"{number:09}") for number, clip in enumerate(clips)]
    shards = make_shards(clips, {}, 0)
    decoded = jobs.map(_decode, shards, recognizer=recognizer, decoder=decoder, extras=extras)
    heard: dict[str, list[Heard]] = {key: [] for key in cut}
    for found, shard in zip(progress(decoded, "decoding", len(shards)), shards, strict=True):
        for clip, own in zip(shard.clips, found, strict=True):
            heard[clip.id].append(own)
    for item in items:
        key = item.utterance.id
        yield _joined(item, cut[key], heard.pop(key), recognizer, extras) if key in cut else item.result()


def writing_lattices(results: Iterable[Transcript], folder: Path, recognizer: Recognizer) -> Iterator[Transcript]:
    """The results, without the lattices that go to the folder."""
    from asrkit.export.lattices import lattice_writer  # It loads OpenFst.

    with lattice_writer(folder, recognizer) as write:
        for result in results:
            if result.lattice:
                write(result.id, result.lattice)
            yield replace(result, lattice=None)


def _pools_speakers(recognizer: Recognizer) -> bool:
    adaptation = recognizer.adaptation
    return recognizer.model.pipeline.cmn == "spk" or bool(adaptation and adaptation.per_speaker)


def _decode(shard: Shard, recognizer: Recognizer, decoder: Decoder, extras: Extras) -> list[Heard]:
    shard, config = replace(shard, resident=True), recognizer.decode
    shard, model = adapt_to_hypotheses(shard, recognizer.model, decoder, config, recognizer.adaptation)
    frames, competitor = shard.frames(model.pipeline), Competitor.of(model) if extras.confidences else None
    return [decode_words(frames[a:b], model, decoder, config, extras, competitor) for a, b in pairwise(shard.bounds)]


def _joined(
    item: InputUtterance, cut: Pieces, heard: list[Heard], recognizer: Recognizer, extras: Extras
) -> Transcript:
    """An utterance's result from those of its pieces."""
    placed = list(zip(heard, accumulate((clip.n_frames for clip in cut.clips), initial=0), strict=False))
    tokens = [t._replace(begin=t.begin + first, end=t.end + first) for own, first in placed for t in own.tokens]
    result = item.timed_result(recognizer.front_end, cut.rows, tokens)
    if not (parts := [(own.lattice, first) for own, first in placed if own.lattice]):
        return result
    lattice, words = in_series(*zip(*parts, strict=True)), recognizer.grammar.ngram.words
    scale = recognizer.decode.posterior_scale(recognizer.model)
    alternatives = tuple(
        Alternative(" ".join(words[word].replace(PHRASE_JOINER, " ") for word in said), round(0 - scale * loss, 3))
        for said, loss in (best_sentences(lattice, extras.nbest) if extras.nbest else ())
    )
    return replace(result, alternatives=alternatives, lattice=lattice if extras.lattices else None)
