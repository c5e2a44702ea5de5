"""Keeping the search graphs of large grammars in the user's cache folder."""

from collections.abc import Callable
from pathlib import Path

from asrkit.decode.decoder import Decoder, Grammar
from asrkit.hmm.graph import Graph
from asrkit.hmm.look_ahead import LookAhead
from asrkit.io.cached import cached, load_mapped, save_mapped
from asrkit.model.acoustic import AcousticModel
from asrkit.workdir.digests import code_digest, digest, file_digest

_MIN_CACHED_WORDS = 1000  # Fewer are compiled in a twentieth of a second.


def cached_decoder(grammar: Grammar, lexicon: Path, model: AcousticModel, build: Callable[[], Decoder]) -> Decoder:
    """The decoder that `build` makes of a grammar, a lexicon's file and a model's tree."""
    if len(grammar.ngram.words) < _MIN_CACHED_WORDS:
        return build()

    def save(folder: Path, decoder: Decoder) -> None:
        save_mapped(folder, decoder.graph._asdict() | decoder.look_ahead._asdict())

    def load(folder: Path) -> Decoder:
        arrays = load_mapped(folder)
        graph = Graph._make(arrays[name] for name in Graph._fields)
        look_ahead = LookAhead._make(arrays[name] for name in LookAhead._fields)
        if graph.is_walkable(model.tree.n_pdfs, len(grammar.ngram.words)) and look_ahead.fits(
            graph, grammar.automaton()
        ):
            return Decoder(grammar, graph, look_ahead)
        raise ValueError(f"{folder} is damaged.")

    sources = [grammar.ngram.to_arrays(), grammar.isolated, file_digest(lexicon), model.phones, model.tree]
    return cached("graphs", digest([code_digest(__name__), sources]), build, save, load)
