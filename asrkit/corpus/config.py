"""Settings of a corpus, and the files that make one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from asrkit.config import Config

MAX_UNREDUCED_DIM = 512


@dataclass(frozen=True)
class CorpusFiles:
    """The user's files."""

    sets: dict[str, Path]  # train, and perhaps dev, test and adapt
    lexicon: Path | None
    lm: Path | None = None
    score_map: Path | None = None
    words: Path | None = None  # the grammar's vocabulary


class CorpusConfig(Config, frozen=True):
    """What the corpus is, and how it is used."""

    description: Annotated[str, Meta(description="One line for the report.")] = "Your own corpus"
    synthetic: Annotated[bool, Meta(description="Label every result as synthetic.")] = False
    unknown_words: Annotated[
        Literal["map", "guess", "skip", "fail"],
        Meta(description="For training words that the lexicon lacks: any phones, G2P, drop the utterance, or stop."),
    ] = "map"
    language: Annotated[str, Meta(description="In which `guess` reads numbers, such as de. Empty: the lexicon's.")] = ""
    grammar: Annotated[
        Literal["auto", "isolated", "ngram"],
        Meta(description="Without --lm. `auto` is one word an utterance if every training transcript is one word."),
    ] = "auto"
    ngram_order: Annotated[int, Meta(ge=1, le=9, description="Of n-gram models made from the training text.")] = 3
    phone_ngram_order: Annotated[int, Meta(ge=1, le=9, description="Of the phone model, where `unit` is phone.")] = 2
    unit: Annotated[
        Literal["word", "phone"], Meta(description="`phone` decodes with a phone n-gram, and scores phones.")
    ] = "word"
    dev_share: Annotated[
        float, Meta(gt=0, le=0.5, description="Share of training speakers held out for tuning, without --dev-dir.")
    ] = 0.2
    max_dev_minutes: Annotated[float, Meta(gt=0, description="More development speech is thinned out.")] = 20
    cross_enrolment: Annotated[
        bool, Meta(description="Without --adapt-dir, enrol each test utterance on its speaker's other ones.")
    ] = False
    deltas: Annotated[
        bool | Literal["auto"], Meta(description="`auto` adds deltas to MFCCs, and to others of up to 30 dimensions.")
    ] = "auto"
    reduced_dim: Annotated[
        int, Meta(ge=1, description=f"Frames of over {MAX_UNREDUCED_DIM} columns are first cut to this many by PCA.")
    ] = 128
    store_deltas: Annotated[bool, Meta(description="Also write base's frames as deltas.ark, for other tools.")] = True
