"""Score hypothesis files against a reference file."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asrkit.data.datadir import read_table
from asrkit.data.scored_text import read_pair
from asrkit.errors import AsrkitError
from asrkit.lang.typed_text import plain_words
from asrkit.progress import log
from asrkit.report.wording import format_interval
from asrkit.scoring import Score, compare, score

FORMAT_VERSION = 1


def score_file(
    reference: Path, hypothesis: Path, utt2spk: Path | None = None, *, ids: bool | None = None, fold: bool = False
) -> Score:
    """Score one file against another, and warn of utterances that only one of them has.

    A file is Kaldi's `text` or sclite's `trn`; with `ids=False`, lines are paired in order. `fold` ignores case,
    punctuation and notes in brackets.
    """
    references, hypotheses = read_pair(Path(reference), Path(hypothesis), ids)
    if fold:
        references, hypotheses = ({key: plain_words(w) for key, w in own.items()} for own in (references, hypotheses))
    if not references:
        raise AsrkitError(f"{reference}: no utterances. Give one line for each: its id, then its words.")
    extra = [utterance for utterance in hypotheses if utterance not in references]
    if hypotheses and len(extra) == len(hypotheses):
        raise AsrkitError(
            f"{hypothesis}: none of its ids (such as {extra[0]}) is in {reference} (such as {next(iter(references))}). "
            "Start each line of both files with the utterance's id, or add --no-ids."
        )
    result = score(references, hypotheses, _read_speakers(utt2spk, list(references)) if utt2spk else None)
    if extra:
        log.warning(f"{hypothesis}: {len(extra)} not in the reference, so not scored (first: {extra[0]}).")
    if result.missing:
        log.warning(
            f"{hypothesis}: {len(result.missing)} missing, so scored as deletions (first: {result.missing[0]})."
        )
    if not fold:
        _remark_on_case(hypothesis, result)
    return result


def _remark_on_case(hypothesis: Path, result: Score) -> None:
    pairs = (pair for key, steps in result.alignments.items() if "S" in steps for pair in result.aligned_words(key))
    differing = Counter((said, heard) for said, heard in pairs if said and heard and said != heard)
    count = sum(n for (said, heard), n in differing.items() if plain_words([said]) == plain_words([heard]))
    if 2 * count > result.errors:
        log.warning(
            f"{hypothesis}: {count} of {result.errors} errors are only of case or punctuation. --fold ignores those."
        )


def scores_as_json(named_scores: Sequence[tuple[str, Score]]) -> dict[str, Any]:
    """One system's score, or two systems' and their paired test, ready for JSON."""
    scores = [scored for _, scored in named_scores]
    return {
        "format_version": FORMAT_VERSION,
        "resampling_unit": scores[0].resampling_unit,
        "systems": [{"name": name, **scored.as_dict()} for name, scored in named_scores],
        "comparison": vars(compare(scores[0], scores[1])) if len(scores) == 2 else None,
    }


def scores_as_text(named_scores: Sequence[tuple[str, Score]]) -> str:
    """The same as `scores_as_json`, for reading. Only the systems' totals start with `%WER`."""
    lines = []
    for name, scored in named_scores:
        lines.append(f"{scored} {name}" if len(named_scores) > 1 else str(scored))
        lines.append(f"95% interval: {format_interval(scored.interval)}, resampling {scored.resampling_unit}s")
        width = max(map(len, scored.speakers), default=0)
        lines += [f"  {speaker:<{width}}  {counts}" for speaker, counts in scored.speakers.items()]
    if len(named_scores) == 2:
        (first, first_score), (second, second_score) = named_scores
        test = compare(first_score, second_score)
        lines.append(
            f"First minus second: {test.difference:+z.2f} points, 95% interval {format_interval(test.interval, '+')}, "
            f"p = {test.p_value:.2g}"
        )
        better = first if test.difference < 0 else second
        lines.append(f"{better} is significantly better." if test.significant else "The difference is not significant.")
    return "\n".join(lines)


def _read_speakers(path: Path, utterances: list[str]) -> dict[str, str]:
    fields = {utterance: text.split() for utterance, text in read_table(Path(path)).items()}
    for utterance in utterances:
        if len(fields.get(utterance, ())) != 1:
            raise AsrkitError(f"{path}: {utterance} needs exactly one speaker. Give it a line `{utterance} SPEAKER`.")
    return {utterance: fields[utterance][0] for utterance in utterances}
