"""Forward-backward along a chain of states, within a band around an expected path."""

import numpy as np

from asrkit.compiled import kernel


@kernel
def chain_posteriors(
    likelihoods: np.ndarray, classes: np.ndarray, moves: np.ndarray, firsts: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's posterior of each class, (frames, classes), and its expected state. Zeros if there is no path.

    State s emits `likelihoods[:, classes[s]]`, and `moves[k, s]` is the probability of going on to s + k, for k up to
    2. A path starts in one of the first two states and ends in one of the last two. Frame t may be in the `width`
    states from `firsts[t]`, which never falls.
    """
    n_frames, n_states = len(likelihoods), len(classes)
    posteriors, expected = np.zeros(likelihoods.shape), np.zeros(n_frames)
    forward, reached = np.empty((n_frames, width)), np.zeros(n_states + 2)
    reached[:2] = 1
    for t in range(n_frames):
        first, row, emitted = firsts[t], forward[t], likelihoods[t]
        band, own = reached[first : first + width + 2], classes[first : first + width]
        stay, step, skip = moves[0, first:], moves[1, first:], moves[2, first:]
        for i in range(width):
            row[i] = band[i] * emitted[np.uint64(own[i])]
        total = row.sum()
        if total == 0:
            return posteriors, expected
        band[width:] = 0
        for i in range(width):
            # Denormal numbers would slow every later frame.
            row[i] = row[i] / total if row[i] > 1e-250 * total else 0
            band[i] = row[i] * stay[i]
        for i in range(width):
            band[i + 1] += row[i] * step[i]
        for i in range(width):
            band[i + 2] += row[i] * skip[i]
    backward, ahead = np.zeros(width), np.zeros(n_states + 2)
    backward[-2:] = 1
    for t in range(n_frames - 1, -1, -1):
        first, row, emitted, out = firsts[t], forward[t], likelihoods[t], posteriors[t]
        band, own = ahead[first : first + width + 2], classes[first : first + width]
        stay, step, skip = moves[0, first:], moves[1, first:], moves[2, first:]
        if t < n_frames - 1:
            for i in range(width):
                backward[i] = stay[i] * band[i] + step[i] * band[i + 1] + skip[i] * band[i + 2]
        total = 0.0
        for i in range(width):
            total += row[i] * backward[i]
        if total == 0:
            return np.zeros(likelihoods.shape), np.zeros(n_frames)
        band[width:] = 0
        for i in range(width):
            share = row[i] * backward[i] / total
            band[i] = backward[i] / total * emitted[np.uint64(own[i])] if share > 1e-30 else 0
            if share > 1e-5:
                out[own[i]] += share
                expected[t] += share * (first + i)
    return posteriors, expected
