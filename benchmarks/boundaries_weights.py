"""Fit the weights in asrkit/decode/boundaries.py, on the first half of each corpus's speakers.

    python benchmarks/boundaries_weights.py TIMIT_SAMPLE FIELD_WORDS

It prints the weights that give the least mean error. It also fits on each corpus alone, to show how well they carry
over to the other.
"""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from boundaries_corpora import LabelledCorpus, field_words, timit_sample
from scipy.optimize import minimize

import asrkit
from asrkit.decode.boundaries import WEIGHTS, candidates, fine_frames, softmax
from asrkit.scoring.boundaries import pair_labels
from asrkit.steps.boundaries import phones_and_pauses

_SMOOTHING_MS = 4  # Rounds off the absolute error's corner.
_RIDGE = 0.003


class Boundaries(NamedTuple):
    cues: np.ndarray  # (boundaries, positions, cues)
    allowed: np.ndarray
    moves_ms: np.ndarray
    wanted_ms: np.ndarray  # (boundaries,)

    def errors(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each boundary's error, and its gradient."""
        shares = softmax(np.where(self.allowed, self.cues @ weights, -np.inf))
        moved = (shares * self.moves_ms).sum(axis=1)
        return moved - self.wanted_ms, np.einsum("bp,bpc->bc", shares * (self.moves_ms - moved[:, None]), self.cues)


def joined(parts: list[Boundaries]) -> Boundaries:
    return Boundaries(*map(np.concatenate, zip(*parts, strict=True)))


def unrefined(corpus: LabelledCorpus, model: asrkit.Recognizer | str) -> Boundaries:
    """Features have no audio, so they are aligned without refinement."""
    speakers = corpus.speakers("dev")
    paths = {
        f"{path.parent.name}/{path.stem}": path
        for path in sorted(corpus.audio.glob("*/*"))
        if path.parent.name in speakers and path.suffix != ".lab"
    }
    examples = [
        (key, asrkit.compute_features(path), path.with_suffix(".lab").read_text()) for key, path in paths.items()
    ]
    parts = []
    for result in asrkit.align(model, examples):
        samples, rate = soundfile.read(paths[result.id], dtype="int16")
        edges, is_pause = phones_and_pauses(result.phones, 0, len(samples) / rate)
        pairs = pair_labels(corpus.labels[result.id], result.phones)
        true, found = (np.ravel([each[1:3] for each in side]) for side in zip(*pairs, strict=True))
        is_inner = (found > edges[0]) & (found < edges[-1])
        rows = np.searchsorted(edges, found[is_inner]) - 1
        moves, allowed, cues = candidates(fine_frames(samples, rate), edges, is_pause)
        table = np.stack([cues[name] for name in WEIGHTS], axis=-1)
        parts.append(Boundaries(table[rows], allowed[rows], 1000 * moves[rows], 1000 * (true - found)[is_inner]))
    return joined(parts)


def fit(data: Boundaries) -> np.ndarray:
    scales = (data.cues - data.cues.mean(axis=1, keepdims=True))[data.allowed].std(axis=0)

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        errors, gradients = data.errors(scaled / scales)
        sizes = np.hypot(errors, _SMOOTHING_MS)
        gradient = (errors / sizes) @ gradients / len(errors) / scales
        return sizes.mean() + _RIDGE * scaled @ scaled, gradient + 2 * _RIDGE * scaled

    return minimize(loss, np.zeros(len(scales)), jac=True, method="L-BFGS-B").x / scales


def main(timit: LabelledCorpus, field: LabelledCorpus) -> None:
    english = unrefined(timit, "english")
    on_timit, on_field = (unrefined(each, asrkit.train(each.audio, each.lexicon, "aligner")) for each in (timit, field))
    sets = {"both": [english, on_timit, on_field], "TIMIT": [english, on_timit], "field words": [on_field]}
    print("Mean error in ms of `english` on TIMIT, and of models trained on TIMIT and on the field words")
    print("unrefined:", *(f"{np.abs(data.wanted_ms).mean():.1f}" for data in sets["both"]))
    fitted = {name: fit(joined(parts)) for name, parts in sets.items()}
    for name, weights in fitted.items():
        print(f"fitted on {name}:", *(f"{np.abs(data.errors(weights)[0]).mean():.1f}" for data in sets["both"]))
    print(dict(zip(WEIGHTS, fitted["both"].round(2).tolist(), strict=True)))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        main(timit_sample(Path(sys.argv[1]), Path(scratch)), field_words(Path(sys.argv[2])))
