"""The errors on some of the reference words."""

from collections.abc import Callable, Mapping

from asrkit.scoring.wer import Score, summarise


def score_on_words(
    scored: Score, keep: Callable[[str, str], bool], speakers: Mapping[str, str] | None, seed: int = 0
) -> Score:
    """Count only the reference words for which `keep(utterance, word)` holds.

    An insertion goes with the word before it or, at the start, with the first. Only the counts and the interval of the
    result have a meaning.
    """
    alignments = {}
    for utterance, steps in scored.alignments.items():
        flags = [keep(utterance, word) for word in scored.references[utterance] or [""]]
        kept, position = [], -1
        for step in steps:
            position += step != "I"
            if flags[max(position, 0)]:
                kept.append(step)
        alignments[utterance] = "".join(kept)
    return summarise(alignments, scored.references, scored.hypotheses, speakers, seed)
