"""Aligning a user's recordings to their transcripts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from asrkit.decode.aligned_tokens import aligned_tokens
from asrkit.decode.forced import force
from asrkit.errors import AsrkitError
from asrkit.io.audio import AudioConfig
from asrkit.jobs import Jobs
from asrkit.lang.lexicon import Lexicon
from asrkit.lang.spelling import TypedWord, lexicon_of
from asrkit.model.shards import Shard, make_shards
from asrkit.progress import progress
from asrkit.recognizer import Recognizer
from asrkit.steps.boundaries import refined
from asrkit.steps.recordings import InputUtterance, Transcript, batches, by_recognizer, load_inputs
from asrkit.steps.vocabulary import guessing_speller
from asrkit.tree.tree import STATES

MAX_UNKNOWN_WORDS = 3000  # In one utterance. Each that has no guess is a phone loop in its graph.
NO_PATH = "the transcript does not fit the audio. Check that they belong together, and that the audio is whole."

Spelled = dict[str, list[TypedWord]]  # by utterance


def align_inputs(
    recognizer: Recognizer,
    items: Sequence[InputUtterance],
    lexicon_file: Path | None,
    audio: AudioConfig,
    jobs: Jobs,
    language: str | None = None,
) -> Iterator[Transcript]:
    """One result for each item, in order. `lexicon_file` adds to the model's pronunciations, and overrides them."""
    if all(item.utterance.words is None for item in items):
        raise AsrkitError(
            "There are no transcripts to align. Give a data directory with a `text` file, or a folder with a .txt or "
            ".lab file beside each audio file."
        )
    spelled = spell_transcripts(items, recognizer, lexicon_file, language)
    for batch in batches(items):
        loaded, lexicon = with_headwords(load_inputs(batch, recognizer, audio, jobs), spelled)
        for own, run in by_recognizer(loaded, recognizer):
            usable = {item.utterance.id: item for item in run if not item.error}
            shards = make_shards([item.clip for item in usable.values()], lexicon, 0)
            aligned = jobs.map(_align, shards, items=usable, spelled=spelled, system=own, audio=audio)
            results = {result.id: result for found in progress(aligned, "aligning", len(shards)) for result in found}
            for item in run:
                unknown = tuple(word.headword for word in spelled.get(item.utterance.id, ()) if word.is_unknown)
                yield replace(results.get(item.utterance.id) or item.result(), unknown=unknown)


def spell_transcripts(
    items: Sequence[InputUtterance], recognizer: Recognizer, lexicon_file: Path | None, language: str | None
) -> Spelled:
    """Look up the words of each utterance that has a transcript, and guess those that no lexicon has."""
    transcripts = {item.utterance.id: item.utterance.words for item in items if item.utterance.words is not None}
    speller = guessing_speller(recognizer, list(transcripts.values()), lexicon_file, language)
    return {key: speller.words(words) for key, words in transcripts.items()}


def with_headwords(items: Sequence[InputUtterance], spelled: Spelled) -> tuple[list[InputUtterance], Lexicon]:
    """Loaded items ready to align, and their lexicon. A note that it lacks is any phones, like an unknown word."""
    lexicon = lexicon_of(word for item in items for word in spelled.get(item.utterance.id, ()))
    ready = []
    for item in items:
        if (words := spelled.get(item.utterance.id)) is not None:
            item = item.relabelled(words=tuple(word.headword for word in words))
        ready.append(alignable(item, lexicon))
    return ready, lexicon


def alignable(item: InputUtterance, lexicon: Lexicon) -> InputUtterance:
    """A loaded item whose words are headwords, with an error if it cannot be aligned."""
    if item.utterance.words is None:
        return item._replace(error=item.error or "has no transcript. Write one, or leave the recording out.")
    words, frames = item.utterance.words, item.clip.n_frames
    if item.error:
        return item
    phones = sum(min(len(entry.phones) for entry in lexicon[word]) if word in lexicon else 1 for word in words)
    if frames < (needed := STATES * max(phones, 1)):
        return item._replace(
            error=f"too short: {frames} frames, and its {len(words)} word(s) need {needed}. Check the audio."
        )
    if (unknown := sum(word not in lexicon for word in words)) > MAX_UNKNOWN_WORDS:
        return item._replace(
            error=f"has {unknown} unknown words with no guess, and the limit is {MAX_UNKNOWN_WORDS}. Use --lexicon."
        )
    return item


def _align(
    shard: Shard, items: dict[str, InputUtterance], spelled: Spelled, system: Recognizer, audio: AudioConfig
) -> list[Transcript]:
    front_end = system.front_end
    cut = [items[clip.id].pieces(front_end) for clip in shard.clips]
    forced = force(shard, system.model, system.adaptation, cut)
    results = []
    for clip, pieces, aligned in zip(shard.clips, cut, forced.clips, strict=True):
        item = items[clip.id]
        if aligned.failed:
            results.append(replace(item.result(), error=NO_PATH))
            continue
        tokens = aligned_tokens(aligned, spelled[clip.id], system.model.phones)
        result = item.timed_result(front_end, pieces.rows, tokens.words, tokens.phones, tokens.untranscribed)
        result = refined(result, item.utterance.audio, audio)
        results.append(replace(result, score=round(aligned.score, 3), guesses=tuple(tokens.guesses)))
    return results
