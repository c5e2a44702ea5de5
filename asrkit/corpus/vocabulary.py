"""A corpus's lexicon, and the words that each utterance is trained on and scored by."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from asrkit.corpus.config import CorpusConfig
from asrkit.corpus.corpus import Corpus
from asrkit.data.datadir import Utterance
from asrkit.errors import AsrkitError
from asrkit.g2p.transcripts import guess_unknown_words, spell_out_numbers
from asrkit.io.files import write_text
from asrkit.lang.lexicon import (
    Lexicon,
    LexiconConfig,
    format_lexicon,
    format_unknown_words,
    in_model_phones,
    letter_lexicon_of,
    phones_of,
    read_lexicon,
    unknown_words,
)
from asrkit.lang.relatives import phones_to_model
from asrkit.lang.spelling import Speller, could_match, is_noise
from asrkit.progress import log
from asrkit.workdir.digests import digest

MAX_PHONES = 2000
_MAX_UNKNOWN_SHARE = 0.25


class Vocabulary:
    """Without a lexicon file, words are spelled with letters. The test's words then count only if it is `pooled`."""

    def __init__(
        self, corpus: Corpus, config: LexiconConfig, pooled: bool = False, policy: CorpusConfig = CorpusConfig()
    ) -> None:
        self.corpus = corpus
        self.folds_letters = not corpus.files.lexicon and not config.exact_letters
        typed = {name: [each.words or () for each in data.utterances] for name, data in corpus.sets.items()}
        seen = [words for name in typed if pooled or name != "test" for words in typed[name]]
        if corpus.files.lexicon:
            needed = could_match(words for transcripts in typed.values() for words in transcripts)
            self.lexicon = read_lexicon(corpus.files.lexicon, config, needed=needed)
        else:
            self.lexicon = letter_lexicon_of(seen, config.exact_letters)
        guesses: Lexicon = {}
        if policy.unknown_words == "guess" and corpus.files.lexicon:
            guesses = guess_unknown_words(seen, Speller(self.lexicon), lambda: self.lexicon, policy.language)
        elif policy.unknown_words == "guess" and self.folds_letters:
            guesses = spell_out_numbers(self.lexicon, policy.language)
        self.lexicon, self.guessed = self.lexicon | guesses, tuple(sorted(guesses))
        self.speller = Speller(self.lexicon)
        self.phones = phones_of(self.lexicon)
        if len(self.phones) > MAX_PHONES:
            raise AsrkitError(
                f"{corpus.files.lexicon or 'The alphabet'}: has {len(self.phones)} phones, and the limit is "
                f"{MAX_PHONES}. Separate a word's phones with spaces."
            )
        self.key = digest(self.lexicon)

    def pool_rare_phones(self, min_count: float) -> None:
        """Give a phone that the training text has less often than this the model of its nearest relative."""
        counts = dict.fromkeys(self.phones, 0.0)
        words = Counter(word for each in self.corpus.sets["train"].utterances for word in self.words(each))
        for word in words.keys() & self.lexicon.keys():
            for entry in self.lexicon[word]:
                for phone in entry.phones:
                    counts[phone] += words[word] / len(self.lexicon[word])
        kept = phones_to_model({phone: round(count, 6) for phone, count in counts.items()}, min_count)
        if pooled := [phone for phone in self.phones if phone not in kept]:
            self.lexicon = in_model_phones(self.lexicon, kept)
            self.speller, self.phones, self.key = Speller(self.lexicon), phones_of(self.lexicon), digest(self.lexicon)
            log.info(f"{len(pooled)} rarer phone(s), such as {pooled[0]}, share the model of a relative.")

    def words(self, utterance: Utterance) -> tuple[str, ...]:
        """The words to train on, as the lexicon spells those that it has."""
        return self.speller.training_words(utterance.words or ())

    def reference(self, utterance: Utterance) -> tuple[str, ...]:
        """The words that a recogniser should find."""
        return self.scored(self.words(utterance))

    def scored(self, words: Sequence[str]) -> tuple[str, ...]:
        """A reference or a hypothesis as it is compared: word by word, as the lexicon spells them, without noises."""
        headwords = (word if word in self.lexicon else self._headword(word) for word in words)
        return tuple(part for word in self.without_noises(headwords) for part in word.split())

    def without_noises(self, headwords: Iterable[str]) -> list[str]:
        return [word for word in headwords if word not in self._noises]

    def _headword(self, word: str) -> str:
        """A language model's word may be in another case than the lexicon's."""
        found = self.speller.find(word)
        return found.headword if found else word

    @cached_property
    def _noises(self) -> set[str]:
        return {word for word, entries in self.lexicon.items() if is_noise(word, entries)}

    def knows(self, utterance: Utterance) -> bool:
        return all(word in self.lexicon for word in self.words(utterance))

    def report_unknown_words(self, config: CorpusConfig, keeps_files: bool = True) -> None:
        """List in data/ the words that the lexicon lacks, and refuse too many in training."""
        corpus, policy = self.corpus, config.unknown_words
        loops = policy in ("map", "guess")
        transcripts = {
            name: {each.id: self.words(each) for each in data.utterances} for name, data in corpus.sets.items()
        }

        def make(folder: Path) -> None:
            if self.guessed:
                write_text(folder / "guessed_words.txt", format_lexicon({w: self.lexicon[w] for w in self.guessed}))
                log.info(f"Guessed how to say {len(self.guessed)} word(s), such as {self.guessed[0]}.")
            for name, texts in transcripts.items():
                if not (rows := unknown_words(texts, self.lexicon)):
                    continue
                count, total = sum(row.occurrences for row in rows), sum(map(len, texts.values()))
                shown = "; ".join(f"{row.word} in {row.examples[0]} {row.hint}".strip() for row in rows[:3])
                problem = f"{corpus.files.sets[name]}: {count} of {total} words are not in the lexicon ({shown})."
                if name == "train" and (policy == "fail" or (loops and count > _MAX_UNKNOWN_SHARE * total)):
                    raise AsrkitError(
                        f"{problem} Add them; `asrkit validate --lexicon` lists them all. To train on the other "
                        'utterances, set unknown_words = "skip" under [corpus].'
                    )
                write_text(folder / f"unknown_words_{name}.tsv", format_unknown_words(rows))
                handled = "They may match any phones." if loops else "Their utterances are left out."
                effect = handled if name in ("train", "adapt") else "They cannot be recognised."
                listed = f" See data/unknown_words_{name}.tsv." if keeps_files else ""
                log.info(f"{problem} {effect}{listed}")

        corpus.work.step("data/lexicon", [self.key, policy, digest(transcripts)], make, "data")
