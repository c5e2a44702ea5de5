"""Phone tokens: blocks of frames centred on each phone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.io.files import load_arrays, save_arrays

N_FRAMES = 23
SILENCES = frozenset({"SIL", "sil", "cl", "vcl", "epi"})
_FORMAT_VERSION = 1
_CONTEXT = N_FRAMES // 2


@dataclass(frozen=True, eq=False)
class Tokens:
    """`blocks` is float32 (n, 23 * coefficients), whole frames, oldest first. `phones` and `speakers` are (n,) text."""

    blocks: np.ndarray
    phones: np.ndarray
    speakers: np.ndarray

    def __post_init__(self) -> None:
        shape = self.blocks.shape
        if len(shape) != 2 or shape[1] % N_FRAMES or not self.phones.shape == self.speakers.shape == shape[:1]:
            raise AsrkitError(
                f"Token blocks have shape {shape}, phones {self.phones.shape} and speakers {self.speakers.shape}. "
                f"Give each token a row of {N_FRAMES} frames, a phone and a speaker."
            )
        if not np.isfinite(self.blocks).all():
            raise AsrkitError("Token blocks hold NaN or infinite values. Compute the features again.")

    def __len__(self) -> int:
        return len(self.blocks)

    def save(self, path: Path) -> None:
        """Write a versioned `.npz` file."""
        arrays = {"blocks": self.blocks, "phones": self.phones.astype(str), "speakers": self.speakers.astype(str)}
        save_arrays(path, _FORMAT_VERSION, arrays)

    @classmethod
    def load(cls, path: Path) -> "Tokens":
        """Read what `save` wrote."""
        arrays = load_arrays(path, _FORMAT_VERSION)
        if set(arrays) != {"blocks", "phones", "speakers"}:
            raise AsrkitError(f"{path}: holds no phone tokens. Give a file written by Tokens.save.")
        return cls(**arrays)


def collect_tokens(
    utterances: Iterable[tuple[np.ndarray, Sequence[tuple[str, int, int]], str]], cap: int, seed: int = 0
) -> Tokens:
    """Keep a uniform sample of at most `cap` tokens of each phone but silence, holding no more than that in memory.

    An utterance is (features (T, coefficients), segments, speaker) and a segment is (phone, start frame, end frame),
    the end excluded. Where a block passes an edge of the utterance, the edge frame repeats. A cap of 0 keeps all.
    """
    random = Random(seed)
    seen: Counter[str] = Counter()
    kept: defaultdict[str, dict[int, tuple[np.ndarray, str]]] = defaultdict(dict)
    offsets = np.arange(-_CONTEXT, _CONTEXT + 1)
    width = 0
    for features, segments, speaker in utterances:
        if not len(features):
            continue
        width = width or features.shape[1]
        if features.shape[1] != width:
            raise AsrkitError(
                f"Speaker {speaker} has features of {features.shape[1]} coefficients after others of {width}. "
                "Compute them all with one front end."
            )
        for phone, start, end in segments:
            if phone in SILENCES:
                continue
            centre = (start + end) // 2
            # Labels made from times may overrun the last whole frame a little.
            if not 0 <= start <= end or centre >= len(features) + _CONTEXT:
                raise AsrkitError(
                    f"Speaker {speaker} has phone {phone} at frames {start} to {end} of an utterance of "
                    f"{len(features)} frames. Give segments in frames, made for these features."
                )
            seen[phone] += 1
            slot = seen[phone] - 1
            if 0 < cap <= slot:
                slot = random.randrange(seen[phone])  # reservoir sampling
                if slot >= cap:
                    continue
            kept[phone][slot] = features.take(centre + offsets, axis=0, mode="clip").ravel(), speaker
    tokens = [(block, phone, speaker) for phone in sorted(kept) for block, speaker in kept[phone].values()]
    blocks, phones, speakers = zip(*tokens, strict=True) if tokens else ((), (), ())
    return Tokens(
        np.array(blocks, np.float32).reshape(len(tokens), N_FRAMES * width),
        np.array(phones, str),
        np.array(speakers, str),
    )
