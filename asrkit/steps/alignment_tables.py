"""The tables that `asrkit align` writes."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from asrkit.io.files import format_tsv
from asrkit.lang.lexicon import Pronunciation, format_lexicon, format_unknown_words, unknown_words
from asrkit.steps.mirrored import Recording
from asrkit.steps.recordings import Span, Transcript
from asrkit.steps.timed_text import format_ctm

TABLES = (
    *("words.ctm", "phones.ctm", "scores.tsv", "failures.tsv", "unknown_words.tsv"),
    *("words.tsv", "phones.tsv", "untranscribed.tsv"),
)
_PLACE = ("file", "speaker", "utterance")
_MEASURES = ("start", "end", "duration", "fit", "guessed")


def format_tables(recordings: Sequence[Recording]) -> dict[str, str]:
    """The text of each of `TABLES`."""
    results = [turn.result for recording in recordings for turn in recording.turns]
    scored = sorted((result for result in results if result.score is not None), key=lambda r: (r.score, r.id))
    words, phones, untranscribed = [], [], []
    for recording in recordings:
        for turn in recording.turns:
            result = turn.result
            place = (recording.name, turn.speaker, result.id)
            for word, own in words_with_phones(result):
                phones += [(*place, word.text, word.start, phone.text, *_measures(phone)) for phone in own]
                if word.text:
                    row = (*place, word.text, " ".join(phone.text for phone in own), *_measures(word))
                    words.append((word.fit is None, word.fit, row))
            untranscribed += [(*place, *_measures(span)[:3]) for span in result.untranscribed]
    words.sort(key=lambda entry: entry[:2])
    texts = (
        format_ctm(results, "words"),
        format_ctm(results, "phones"),
        format_tsv(
            ("utterance", "speaker", "score", "words", "unknown"),
            [(r.id, r.speaker, r.score, len(r.words), len(r.unknown)) for r in scored],
        ),
        format_tsv(("utterance", "reason"), [(result.id, result.error) for result in results if result.error]),
        format_unknown_words(unknown_words({result.id: result.unknown for result in results}, {})),
        format_tsv((*_PLACE, "word", "phones", *_MEASURES), [row for *_, row in words]),
        format_tsv((*_PLACE, "word", "word_start", "phone", *_MEASURES), phones),
        format_tsv((*_PLACE, *_MEASURES[:3]), untranscribed),
    )
    return dict(zip(TABLES, texts, strict=True))


def words_with_phones(result: Transcript) -> list[tuple[Span, list[Span]]]:
    """Each word, with the phones whose middles lie in it. A phone that a correction left outside has an empty word."""
    groups: list[tuple[Span, list[Span]]] = [(word, []) for word in result.words]
    starts = [word.start for word in result.words]
    for phone in result.phones:
        middle = (phone.start + phone.end) / 2
        index = bisect_right(starts, middle) - 1
        if index >= 0 and middle <= result.words[index].end:
            groups[index][1].append(phone)
        else:
            groups.append((Span("", phone.start, phone.end), [phone]))
    return sorted(groups, key=lambda group: group[0].start)


def _measures(span: Span) -> tuple[object, ...]:
    fit = "" if span.fit is None else round(span.fit, 2)
    return span.start, span.end, round(span.end - span.start, 4), fit, int(span.guessed)


def format_guesses(results: Iterable[Transcript]) -> str:
    """A lexicon of the guessed words, with the pronunciation that the audio chose most often first."""
    chosen: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for result in results:
        for word, phones in result.guesses:
            if phones:
                chosen[word][phones] += 1
    lexicon = {word: [Pronunciation(phones) for phones, _ in own.most_common()] for word, own in chosen.items()}
    return format_lexicon(lexicon, probabilities=False)
