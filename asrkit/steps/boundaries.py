"""Refining the times of an aligned utterance from its audio."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from asrkit.decode.boundaries import MAX_RATE, fine_frames, refine_boundaries
from asrkit.io.audio import AudioConfig, AudioReader, AudioSource, select_samples
from asrkit.steps.recordings import Span, Transcript

_BLOCK_SECONDS = 30.0
_MARGIN_SECONDS = 0.3  # As far as a boundary's cues reach.


def refined(result: Transcript, source: AudioSource | None, audio: AudioConfig) -> Transcript:
    """The alignment with finer boundaries. Stored features have no audio, so theirs stay on frames."""
    if source is None or not result.phones:
        return result
    with AudioReader(source, structs.replace(audio, allow_upsampling=True)) as reader:
        end = select_samples(source, reader.info, audio)[1] / reader.info.rate
        edges, is_pause = phones_and_pauses([*result.phones, *result.untranscribed], source.start, end)
        moved, rate = edges.copy(), min(reader.info.rate, MAX_RATE)
        # Each block starts at the last boundary that the one before it moved, so that no phone can vanish.
        first = 0
        while first < len(edges) - 2:
            last = min(int(np.searchsorted(edges, edges[first + 1] + _BLOCK_SECONDS)), len(edges) - 1)
            start = max(edges[first + 1] - _MARGIN_SECONDS, source.start)
            stop = max(min(edges[last - 1] + _MARGIN_SECONDS, end), start)
            frames = fine_frames(reader.read(source._replace(start=start, end=stop), rate), rate)
            block = slice(first, last + 1)
            moved[block] = start + refine_boundaries(frames, moved[block] - start, is_pause[first:last])
            first = last - 1
    new_time = dict(zip(edges[1:-1].tolist(), moved[1:-1].round(4).tolist(), strict=True))

    def retimed(spans: Sequence[Span]) -> tuple[Span, ...]:
        return tuple(
            span._replace(start=new_time.get(span.start, span.start), end=new_time.get(span.end, span.end))
            for span in spans
        )

    words, phones, untranscribed = map(retimed, (result.words, result.phones, result.untranscribed))
    return replace(result, words=words, phones=phones, untranscribed=untranscribed)


def phones_and_pauses(phones: Sequence[Span], start: float, end: float) -> tuple[np.ndarray, np.ndarray]:
    """The times that divide an utterance into phones and pauses, and whether each part is a pause."""
    starts = [phone.start for phone in phones]
    edges = np.unique([*starts, *(phone.end for phone in phones)])
    if edges[0] - start > 0.001:
        edges = np.insert(edges, 0, start)
    if end - edges[-1] > 0.001:
        edges = np.append(edges, end)
    return edges, ~np.isin(edges[:-1], starts)
