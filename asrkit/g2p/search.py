"""The beam search for a word's graphones."""

import numpy as np

from asrkit.compiled import kernel
from asrkit.lang.automaton import Automaton, ngram_step


@kernel
def search_graphones(
    first: Automaton, second: Automaton, choices: np.ndarray, paths: np.ndarray, scores: np.ndarray
) -> int:
    """Find the likeliest paths under `first`, then score them from their other end with `second`.

    Letter i may be any graphone from `choices[i, 0]` up to `choices[i, 1]`. `paths` (beam width, letters) gets the
    graphones, and `scores` (beam width, 2) both log probabilities. Returns how many rows were filled. Paths that meet
    in an n-gram state are not recombined, as each may be another pronunciation.
    """
    width, letters = paths.shape
    score = np.empty((letters + 1, width))
    steps = np.empty((letters + 1, width, 3), np.int32)  # The n-gram state, the graphone, and the path extended.
    score[0, 0], steps[0, 0, 0] = 0, first.start
    alive = 1
    for i in range(1, letters + 1):
        kept = 0
        for path in range(alive):
            if kept == width and score[i - 1, path] <= score[i, width - 1]:
                break
            for graphone in range(choices[i - 1, 0], choices[i - 1, 1]):
                logprob, state = ngram_step(first, steps[i - 1, path, 0], graphone)
                offered = score[i - 1, path] + logprob
                if i == letters:
                    offered += ngram_step(first, state, first.end_word)[0]
                if kept == width and offered <= score[i, width - 1]:
                    continue
                kept = min(kept + 1, width)
                rank = kept - 1
                while rank and score[i, rank - 1] < offered:
                    score[i, rank] = score[i, rank - 1]
                    for column in range(3):
                        steps[i, rank, column] = steps[i, rank - 1, column]
                    rank -= 1
                score[i, rank] = offered
                steps[i, rank, 0], steps[i, rank, 1], steps[i, rank, 2] = state, graphone, path
        alive = kept

    for path in range(alive):
        total, state, rank = 0.0, second.start, path
        for i in range(letters, 0, -1):
            paths[path, i - 1] = steps[i, rank, 1]
            logprob, state = ngram_step(second, state, steps[i, rank, 1])
            total += logprob
            rank = steps[i, rank, 2]
        scores[path, 0] = score[letters, path]
        scores[path, 1] = total + ngram_step(second, state, second.end_word)[0]
    return alive
