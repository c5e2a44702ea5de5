"""A corpus's lexicon, and the words that each utterance is trained on and scored by."""

from collections.abc import Sequence
from pathlib import Path

from asrkit.corpus.config import CorpusConfig
from asrkit.corpus.corpus import Corpus
from asrkit.data.datadir import Utterance
from asrkit.errors import AsrkitError
from asrkit.io.files import write_text
from asrkit.lang.lexicon import (
    LexiconConfig,
    format_unknown_words,
    letter_lexicon,
    phones_of,
    read_lexicon,
    unknown_words,
)
from asrkit.progress import log
from asrkit.workdir.digests import digest

MAX_PHONES = 2000
_MAX_UNKNOWN_SHARE = 0.25


class Vocabulary:
    """Without a lexicon file, words are spelled with letters. The test's words then count only if it is `pooled`."""

    def __init__(self, corpus: Corpus, config: LexiconConfig, pooled: bool = False) -> None:
        self.corpus = corpus
        if corpus.files.lexicon:
            self.lexicon = read_lexicon(corpus.files.lexicon, config)
        else:
            sets = [data for name, data in corpus.sets.items() if pooled or name != "test"]
            self.lexicon = letter_lexicon(
                word for data in sets for each in data.utterances for word in each.words or ()
            )
        self.phones = phones_of(self.lexicon)
        if len(self.phones) > MAX_PHONES:
            raise AsrkitError(
                f"{corpus.files.lexicon or 'The alphabet'}: has {len(self.phones)} phones, and the limit is "
                f"{MAX_PHONES}. Separate a word's phones with spaces."
            )
        self.key = digest(self.lexicon)

    def words(self, utterance: Utterance) -> tuple[str, ...]:
        """The words to train on, as the lexicon spells those that it has."""
        return utterance.words or ()

    def reference(self, utterance: Utterance) -> tuple[str, ...]:
        """The words that a recogniser should find."""
        return self.scored(self.words(utterance))

    def scored(self, words: Sequence[str]) -> tuple[str, ...]:
        """Headwords, of a reference or a hypothesis, as they are compared."""
        return tuple(words)

    def knows(self, utterance: Utterance) -> bool:
        return all(word in self.lexicon for word in self.words(utterance))

    def report_unknown_words(self, config: CorpusConfig) -> None:
        """List in data/ the words that the lexicon lacks, and refuse too many in training."""
        corpus, policy = self.corpus, config.unknown_words
        transcripts = {
            name: {each.id: self.words(each) for each in data.utterances} for name, data in corpus.sets.items()
        }

        def make(folder: Path) -> None:
            for name, texts in transcripts.items():
                if not (rows := unknown_words(texts, self.lexicon)):
                    continue
                count, total = sum(row.occurrences for row in rows), sum(map(len, texts.values()))
                shown = "; ".join(f"{row.word} in {row.examples[0]} {row.hint}".strip() for row in rows[:3])
                problem = f"{corpus.files.sets[name]}: {count} of {total} words are not in the lexicon ({shown})."
                if name == "train" and (policy == "fail" or (policy == "map" and count > _MAX_UNKNOWN_SHARE * total)):
                    raise AsrkitError(
                        f"{problem} Add them; `asrkit validate --lexicon` lists them all. To train on the other "
                        'utterances, set unknown_words = "skip" under [corpus].'
                    )
                write_text(folder / f"unknown_words_{name}.tsv", format_unknown_words(rows))
                handled = "They may match any phones." if policy == "map" else "Their utterances are left out."
                effect = handled if name in ("train", "adapt") else "They cannot be recognised."
                log.info(f"{problem} {effect} See data/unknown_words_{name}.tsv.")

        corpus.work.step("data/lexicon", [self.key, policy, digest(transcripts)], make, "data")
