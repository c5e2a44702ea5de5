"""Recognising a user's recordings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from asrkit.decode.confidence import Competitor, Token, decode_words
from asrkit.decode.decoder import Decoder
from asrkit.io.audio import AudioConfig
from asrkit.jobs import Jobs
from asrkit.model.shards import Shard, make_shards
from asrkit.progress import log, progress
from asrkit.recognizer import Recognizer, adapt_to_hypotheses
from asrkit.steps.recordings import InputUtterance, Transcript, batches, by_recognizer, load_inputs

_MIN_SECONDS = 0.1


def transcribe_inputs(
    recognizer: Recognizer, items: Sequence[InputUtterance], audio: AudioConfig, jobs: Jobs, confidences: bool = True
) -> Iterator[Transcript]:
    """One result for each item, in order. Without confidences no lattice is kept, which is quicker."""
    decoder = recognizer.decoder
    for batch in batches(items):
        for own, run in by_recognizer(load_inputs(batch, recognizer, audio, jobs, need_sound=False), recognizer):
            yield from transcribe_loaded(run, own, decoder, jobs, confidences)


def transcribe_loaded(
    items: Sequence[InputUtterance], recognizer: Recognizer, decoder: Decoder, jobs: Jobs, confidences: bool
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
    shards = make_shards([clip for pieces in cut.values() for clip in pieces.clips], {}, 0)
    decoded = jobs.map(_decode, shards, recognizer=recognizer, decoder=decoder, confidences=confidences)
    tokens_of: dict[str, list[Token]] = {key: [] for key in cut}
    done = dict.fromkeys(cut, 0)
    for found, shard in zip(progress(decoded, "decoding", len(shards)), shards, strict=True):
        for clip, tokens in zip(shard.clips, found, strict=True):
            tokens_of[clip.id] += [t._replace(begin=t.begin + done[clip.id], end=t.end + done[clip.id]) for t in tokens]
            done[clip.id] += clip.n_frames
    for item in items:
        key = item.utterance.id
        yield item.timed_result(front_end, cut[key].rows, tokens_of[key]) if key in cut else item.result()


def _decode(shard: Shard, recognizer: Recognizer, decoder: Decoder, confidences: bool) -> list[list[Token]]:
    shard, config = replace(shard, resident=True), recognizer.decode
    shard, model = adapt_to_hypotheses(shard, recognizer.model, decoder, config, recognizer.adaptation)
    frames = shard.frames(model.pipeline)
    competitor = Competitor.of(model) if confidences else None
    return [list(decode_words(frames[a:b], model, decoder, config, competitor)) for a, b in pairwise(shard.bounds)]
