"""Word lattices as text `CompactLattice`s, with the word ids and transition-ids of the model's export to Kaldi."""

import gzip
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from asrkit.export.hmm import run_transition_ids, state_triples
from asrkit.export.lang import word_table, write_word_table
from asrkit.hmm.lattice import WordLattice
from asrkit.hmm.networks import PHRASE_JOINER
from asrkit.io.files import atomic_write, write_text
from asrkit.recognizer import Recognizer


@contextmanager
def lattice_writer(folder: Path, recognizer: Recognizer) -> Iterator[Callable[[str, WordLattice], None]]:
    """Fill a folder like one of `steps/decode.sh`. The graph costs hold the word penalty, but not the LM weight."""
    model, table = recognizer.model, word_table(recognizer)
    options, triples = recognizer.decode.options(model), state_triples(model)
    # A phrase is one arc, so it gets a symbol after the model's own.
    table += [word for word in recognizer.grammar.ngram.words if PHRASE_JOINER in word]
    ids = {word: number for number, word in enumerate(table)}
    symbols = np.array([*(ids.get(word, 0) for word in recognizer.grammar.ngram.words), 0])
    word_cost = options.word_penalty / options.lm_weight if options.lm_weight else 0.0

    def write(key: str, lattice: WordLattice) -> None:
        arcs = lattice.arcs[np.argsort(lattice.arcs["source"], kind="stable")]
        runs, graph = lattice.runs_of(arcs), word_cost * (arcs["word"] >= 0) - arcs["language"]
        acoustic = -(arcs["score"] + options.lm_weight * graph)
        frames = run_transition_ids(runs["label"], runs["pdf"], runs["length"], triples)
        strings = np.split(frames, np.cumsum(arcs["end"] - arcs["begin"])[:-1])
        rows = zip(arcs["source"], arcs["target"], symbols[arcs["word"]], graph, acoustic, strings, strict=True)
        lines = ("{} {} {} {:.4f},{:.3f},".format(*row) + "_".join(map(str, string.tolist())) for *row, string in rows)
        stream.write("\n".join([key, *lines, f"{lattice.n_nodes - 1} 0,0,", "\n"]).encode(errors="replace"))

    with atomic_write(folder / "lat.1.gz") as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:
        yield write
    write_word_table(folder / "words.txt", table)
    write_text(folder / "num_jobs", "1\n")
