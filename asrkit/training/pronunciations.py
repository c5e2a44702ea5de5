"""Learning how often each of a word's pronunciations is used."""

from collections import Counter
from pathlib import Path

from asrkit.hmm.alignment import phone_bounds, word_spans
from asrkit.lang.lexicon import Lexicon, Pronunciation
from asrkit.model.align import Alignment
from asrkit.model.shards import Shard
from asrkit.training.alignment import AlignedSet
from asrkit.tree.tree import LABELS_PER_PHONE
from asrkit.workdir.steps import StepResult


def _count(shard: Shard, alignment: Alignment, phones: list[str]) -> Counter[tuple[str, ...]]:
    counts: Counter[tuple[str, ...]] = Counter()
    starts = phone_bounds(alignment.labels, shard.bounds)[:-1]
    spoken = [phones[phone] for phone in (alignment.labels[starts] // LABELS_PER_PHONE).tolist()]
    for clip, first, end in zip(shard.clips, shard.bounds, shard.bounds[1:], strict=False):
        if any(len(shard.lexicon.get(word, ())) > 1 for word in clip.words):
            for word, (begin, finish) in zip(clip.words, word_spans(alignment.labels[first:end]), strict=False):
                if len(shard.lexicon.get(word, ())) > 1:
                    counts[word, *spoken[slice(*starts.searchsorted([first + begin, first + finish]))]] += 1
    return counts


def count_pronunciations(aligned: AlignedSet) -> StepResult:
    """The step's value lists each word that has a choice with the phones that it took, and how often."""
    data = aligned.data

    def make(_: Path) -> list[tuple[tuple[str, ...], float]]:
        counts = data.space.jobs.total(_count, *aligned.columns(), phones=list(data.vocabulary.phones))
        return sorted((entry, count / (1 + len(data.copies))) for entry, count in counts.items())

    return data.space.step(f"pronunciations-{aligned.aligner.name}", aligned.key, make)


def with_learnt_probabilities(lexicon: Lexicon, counted: StepResult) -> Lexicon:
    """Counts plus one, over those of the word's commonest pronunciation. Probabilities that the user gave are kept."""
    counts, learnt = {tuple(entry): count for entry, count in counted.value}, dict(lexicon)
    for word in {word for word, *_ in counts} & lexicon.keys():
        if all(entry.probability == 1 for entry in lexicon[word]):
            own = [1 + counts.get((word, *entry.phones), 0) for entry in lexicon[word]]
            learnt[word] = [
                Pronunciation(entry.phones, round(count / max(own), 6))
                for entry, count in zip(lexicon[word], own, strict=True)
            ]
    return learnt
