"""Transcripts as phones, with the pronunciations that an alignment chose."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from asrkit.corpus.vocabulary import Vocabulary
from asrkit.hmm.alignment import phone_bounds
from asrkit.lang.lexicon import SILENCE
from asrkit.model.align import Alignment
from asrkit.model.shards import Shard
from asrkit.tree.tree import LABELS_PER_PHONE

PhoneSegment = tuple[str, int, int]


def phone_segments(shard: Shard, alignment: Alignment, phones: Sequence[str]) -> list[list[PhoneSegment]]:
    """For each clip its phones with their first frames and ends; none if it was not aligned."""
    edges = phone_bounds(alignment.labels, shard.bounds)
    ids, starts = (alignment.labels[edges[:-1]] // LABELS_PER_PHONE).tolist(), edges.tolist()
    cuts = np.searchsorted(edges, shard.bounds).tolist()
    return [
        [(phones[ids[n]], starts[n] - offset, starts[n + 1] - offset) for n in range(first, end) if ids[n] >= 0]
        for (first, end), offset in zip(pairwise(cuts), shard.bounds.tolist(), strict=False)
    ]


def phone_transcripts(
    shards: Sequence[Shard], alignments: Sequence[Alignment], vocabulary: Vocabulary
) -> dict[str, tuple[str, ...]]:
    """The phones of each clip whose words are all known. One that was not aligned takes the first pronunciations."""
    spelled, lexicon = {}, vocabulary.lexicon
    for shard, alignment in zip(shards, alignments, strict=True):
        for clip, segments in zip(shard.clips, phone_segments(shard, alignment, vocabulary.phones), strict=True):
            if all(word in lexicon for word in clip.words):
                phones = [phone for phone, _, _ in segments]
                if not phones:
                    phones = [phone for word in clip.words for phone in lexicon[word][0].phones]
                spelled[clip.id] = tuple(phone for phone in phones if phone != SILENCE)
    return spelled
