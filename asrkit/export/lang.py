"""Kaldi's `lang` folder: symbol tables, lists of phones, and the lexicon and grammar as FSTs.

Our paths score  acoustics + transitions - lm_weight * graph costs - word_penalty * words.  Kaldi's stock scripts
multiply transitions by 0.1 and graph costs by 1. So with an acoustic scale of 0.1 too, and a tenth of our two weights
built into the FSTs, every path gets a tenth of our score.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import kaldifst
import numpy as np

from asrkit.decode.decoder import Grammar
from asrkit.export.hmm import format_topology
from asrkit.export.phones import FIRST_UNIT, PAUSE, phone_symbols, phone_units, phone_variants, renamed
from asrkit.hmm.networks import SILENCE_COST, word_units
from asrkit.io.files import write_text
from asrkit.lang.lexicon import SILENCE, SPOKEN_NOISE, Lexicon, Pronunciation
from asrkit.lang.ngram import LOG_ZERO, SENTENCE_END, SENTENCE_START
from asrkit.recognizer import Recognizer
from asrkit.tree.tree import BEGIN, END, INSIDE, POSITIONS, SINGLE

ACOUSTIC_SCALE = 0.1
_BACK_OFF = "#0"
_UNKNOWN_WORDS = ("<UNK>", "<unk>", "[UNK]", "[unk]")
_BOUNDARIES = {BEGIN: "begin", INSIDE: "internal", END: "end", SINGLE: "singleton"}
_ARCS_AT_ONCE = 100_000


class GraphWeights(NamedTuple):
    """What multiplies the FSTs' costs, and what each word adds."""

    scale: float
    word_cost: float

    @classmethod
    def of(cls, recognizer: Recognizer) -> "GraphWeights":
        options = recognizer.decode.options(recognizer.model)
        return cls(ACOUSTIC_SCALE * options.lm_weight, ACOUSTIC_SCALE * options.word_penalty)


class _LexiconEntry(NamedTuple):
    word: int
    phones: tuple[int, ...]
    cost: float


def word_table(recognizer: Recognizer) -> list[str]:
    """The words in order of id."""
    lexicon, _ = _with_unknown_word(recognizer.lexicon, recognizer.model.phones)
    return ["<eps>", *sorted(lexicon), _BACK_OFF, SENTENCE_START, SENTENCE_END]


def write_word_table(path: Path, words: Sequence[str]) -> list[str]:
    """Returns the symbols. Kaldi's tables split at spaces, which a headword may hold."""
    symbols = renamed(words, {word: "_".join(word.split()) for word in words})
    _write_table(path, symbols)
    return symbols


def _write_table(path: Path, symbols: Sequence[str]) -> None:
    _write_lines(path, (f"{symbol} {index}" for index, symbol in enumerate(symbols)))


def write_lang(folder: Path, recognizer: Recognizer) -> None:
    """Write a whole `lang` folder."""
    phones, weights = recognizer.model.phones, GraphWeights.of(recognizer)
    lexicon, unknown = _with_unknown_word(recognizer.lexicon, phones)
    words = word_table(recognizer)
    word_ids, phone_ids = ({name: index for index, name in enumerate(names)} for names in (words, phones))
    entries = [
        _LexiconEntry(
            word_ids[word],
            tuple(FIRST_UNIT + unit for unit in word_units(entry.phones, phone_ids)),
            weights.scale * math.log(1 / entry.probability),
        )
        for word in sorted(lexicon)
        for entry in lexicon[word]
    ]
    symbols = phone_symbols(phones)
    back_off = len(symbols)
    marked = list(_mark_homophones(entries, back_off))
    symbols += [f"#{n}" for n in range(max(2, *(entry.phones[-1] - back_off + 1 for entry in marked)))]

    word_symbols = write_word_table(folder / "words.txt", words)
    _write_table(folder / "phones.txt", symbols)
    write_text(folder / "topo", format_topology(len(phones)))
    _write_lines(folder / "oov.txt", [unknown])
    _write_lines(folder / "oov.int", [word_ids[unknown]])
    _write_lines(folder / "phones/wdisambig.txt", [_BACK_OFF])
    _write_lines(folder / "phones/wdisambig_words.int", [word_ids[_BACK_OFF]])
    _write_lines(folder / "phones/wdisambig_phones.int", [back_off])
    _write_phone_lists(folder / "phones", len(phones), symbols, word_symbols, entries)

    loops = f"0 0 {PAUSE} 0 {weights.scale * SILENCE_COST}\n0\n"
    _write_fst(folder / "L.fst", [loops, *_lexicon_arcs(entries)], "olabel")
    loops += f"0 0 {back_off} {word_ids[_BACK_OFF]}\n"
    _write_fst(folder / "L_disambig.fst", [loops, *_lexicon_arcs(marked)], "olabel")
    # As in our own search, a word that the lexicon lacks cannot be recognised.
    labels = [word_ids[word] if word in recognizer.lexicon else 0 for word in recognizer.grammar.ngram.words]
    arcs = _grammar_arcs(recognizer.grammar, np.array(labels), word_ids[_BACK_OFF], weights)
    _write_fst(folder / "G.fst", arcs, "ilabel")


def _with_unknown_word(lexicon: Lexicon, phones: Sequence[str]) -> tuple[Lexicon, str]:
    """Kaldi's aligner needs a word to stand for those that the lexicon lacks."""
    word = next((word for word in _UNKNOWN_WORDS if word in lexicon), _UNKNOWN_WORDS[0])
    return {word: [Pronunciation((SPOKEN_NOISE if SPOKEN_NOISE in phones else SILENCE,))]} | lexicon, word


def _mark_homophones(entries: list[_LexiconEntry], back_off: int) -> Iterator[_LexiconEntry]:
    """End equal pronunciations with #1, #2 and so on. Word positions already keep one from being another's prefix."""
    totals = Counter(entry.phones for entry in entries)
    seen: Counter[tuple[int, ...]] = Counter()
    for entry in entries:
        if totals[entry.phones] > 1:
            seen[entry.phones] += 1
            entry = entry._replace(phones=(*entry.phones, back_off + seen[entry.phones]))
        yield entry


def _write_lines(path: Path, lines: Iterable[object]) -> None:
    write_text(path, "".join(f"{line}\n" for line in lines))


def _write_phone_lists(
    folder: Path, n_phones: int, symbols: list[str], words: list[str], entries: list[_LexiconEntry]
) -> None:
    units, sets = phone_units(n_phones), [phone_variants(phone) for phone in range(n_phones)]
    speech = [variant for variants in sets[1:] for variant in variants]
    lists = {
        "silence": sets[0],
        "context_indep": sets[0],
        "optional_silence": [PAUSE],
        "nonsilence": speech,
        "disambig": list(range(len(units) + 1, len(symbols))),
    }
    questions = [sets[0], *(speech[position::POSITIONS] for position in range(POSITIONS))]
    roles = {phone: _BOUNDARIES[unit % POSITIONS] for phone, unit in units.items()} | {PAUSE: "nonword"}
    numbers = [str(index) for index in range(max(len(symbols), len(words)))]
    for kind, phone_names, word_names in (("txt", symbols, words), ("int", numbers, numbers)):
        name_of = phone_names.__getitem__
        files = {name: map(name_of, ids) for name, ids in lists.items()} | {
            "sets": (" ".join(map(name_of, ids)) for ids in sets),
            "roots": (" ".join(["shared split", *map(name_of, ids)]) for ids in sets),
            "extra_questions": (" ".join(map(name_of, ids)) for ids in questions),
            "word_boundary": (f"{name_of(phone)} {role}" for phone, role in roles.items()),
            "align_lexicon": (
                " ".join([word_names[word], word_names[word], *map(name_of, ids)])
                for word, ids, _ in [_LexiconEntry(0, (PAUSE,), 0), *entries]
            ),
        }
        for name, lines in files.items():
            _write_lines(folder / f"{name}.{kind}", lines)
    for name, ids in lists.items():
        _write_lines(folder / f"{name}.csl", [":".join(map(str, ids))])


def _lexicon_arcs(entries: list[_LexiconEntry]) -> Iterator[str]:
    """A chain from state 0 back to it for each pronunciation, with the word and its cost on the first arc."""
    last_state = 0
    for word, phones, cost in entries:
        source, output, lines = 0, f"{word} {cost:.7g}", ""
        for phone in phones[:-1]:
            last_state += 1
            lines += f"{source} {last_state} {phone} {output}\n"
            source, output = last_state, "0"
        yield f"{lines}{source} 0 {phones[-1]} {output}\n"


def _grammar_arcs(grammar: Grammar, labels: np.ndarray, back_off: int, weights: GraphWeights) -> Iterator[str]:
    """`labels` holds the Kaldi id of each of the grammar's words, or 0."""
    ngram = grammar.ngram
    if grammar.isolated:
        yield from (f"0 1 {label} {label} {weights.word_cost}\n" for label in labels[labels > 0].tolist())
        yield "1\n"
        return

    def rows(layout: str, keep: np.ndarray, *columns: np.ndarray) -> Iterator[str]:
        kept = np.flatnonzero(keep)
        for block in np.split(kept, range(_ARCS_AT_ONCE, len(kept), _ARCS_AT_ONCE)):
            yield "".join(map(layout.__mod__, zip(*(column[block].tolist() for column in columns), strict=True)))

    states = np.arange(len(ngram.backoff_state))
    sources, outputs = np.repeat(states, np.diff(ngram.arc_start)), labels[ngram.arc_word]
    costs, back_off_costs = (
        -weights.scale * logs.clip(LOG_ZERO) for logs in (ngram.arc_logprob, ngram.backoff_logprob)
    )
    yield f"{ngram.start} Infinity\n"  # The first line names the start state; this weight leaves it not final.
    yield from rows(
        "%d %d %d %d %.7g\n", outputs > 0, sources, ngram.arc_next, outputs, outputs, costs + weights.word_cost
    )
    yield from rows(f"%d %d {back_off} 0 %.7g\n", states > 0, states, ngram.backoff_state, back_off_costs)
    yield from rows("%d %.7g\n", ngram.arc_word == ngram.words.index(SENTENCE_END), sources, costs)


def _write_fst(path: Path, lines: Iterable[str], sort_by: str) -> None:
    fst = kaldifst.compile("".join(lines), keep_state_numbering=True)
    kaldifst.arcsort(fst, sort_type=sort_by)
    if not fst.write(str(path)):
        raise OSError(None, "cannot be written", str(path))
