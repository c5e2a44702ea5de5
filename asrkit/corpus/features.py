"""A corpus's features, computed once for each front end and perturbation, and kept in the work folder."""

from pathlib import Path

from asrkit.corpus.corpus import Corpus
from asrkit.corpus.feature_archive import write_features
from asrkit.errors import AsrkitError
from asrkit.features.extraction import all_features
from asrkit.features.front_end import FrontEnd
from asrkit.features.perturbation import UNPERTURBED, Perturbation
from asrkit.progress import log
from asrkit.workdir.digests import digest, object_digest
from asrkit.workdir.steps import StepResult


class FeatureStore:
    """The `main` front end's features lie in data/<set>/. Any others lie beside them, in a folder with a suffix."""

    def __init__(self, corpus: Corpus, main: FrontEnd) -> None:
        self.corpus, self.main = corpus, main
        self._keys: dict[int, tuple[FrontEnd, str]] = {}

    def front_end_key(self, front_end: FrontEnd) -> str:
        """A front end's digest, taken once, before any use can change what it holds."""
        if id(front_end) not in self._keys:
            self._keys[id(front_end)] = front_end, digest([object_digest(front_end), front_end.description()])
        return self._keys[id(front_end)][1]

    def features(
        self, name: str, front_end: FrontEnd, perturbation: Perturbation = UNPERTURBED, seed: int = 0
    ) -> StepResult:
        """One set's feats.ark. The step's value is the dimension, and each utterance's frame count and offset."""
        corpus, data = self.corpus, self.corpus.sets[name]
        if data.utterances[0].audio is None and abs(data.scan.frame_shift - front_end.frame_shift) > 1e-4:
            raise AsrkitError(
                f"{corpus.files.sets[name]}: frames are {data.scan.frame_shift:g} s apart, and the training data's "
                f"{front_end.frame_shift:g} s. Extract both in one way, and give each its `frame_shift` file."
            )
        seed = seed if perturbation.is_random else 0
        place = f"data/{name}"
        if self.front_end_key(front_end) != self.front_end_key(self.main):
            place += f"@{front_end.kind}-{digest([front_end.name, front_end.description()])[:6]}"
        if perturbation != UNPERTURBED:
            place += f"~{digest([perturbation, seed])[:6]}"

        def make(folder: Path) -> tuple[int, list[int], list[int]]:
            log.info(f"Computing features of {place}")
            matrices = all_features(data.utterances, front_end, corpus.audio, corpus.jobs, perturbation, seed)
            dim, lengths, offsets = write_features(data.utterances, matrices, folder, corpus.work.root / place)
            if dim not in (0, front_end.dim):
                raise AsrkitError(
                    f"{corpus.files.sets[name]}: features have {dim} dimensions, and the training data's have "
                    f"{front_end.dim}. Extract both in one way."
                )
            if name == "train" and not dim:
                raise AsrkitError(f"{corpus.files.sets[name]}: no utterance is as long as one frame. Check the audio.")
            return dim, lengths, offsets

        inputs = [data.key, self.front_end_key(front_end), corpus.audio, perturbation, seed, corpus.work.root]
        return corpus.work.step(f"{place}/feats", inputs, make, place)
