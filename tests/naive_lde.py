"""The equations of "Smoothing Speech Trajectories by Regularization" as loops, and tokens to try them on."""

import numpy as np
from scipy.linalg import eigh


def derivative(order, n):
    """Equations 6 to 8, entry by entry."""
    if order == 0:
        return np.eye(n)
    head, middle = {1: ([], [-1, 1]), 2: ([[-1, 1]], [1, -2, 1]), 4: ([[1, -2, 1], [-2, 5, -4, 1]], [1, -4, 6, -4, 1])}[
        order
    ]
    top = [np.pad(row, (0, n - len(row))) for row in head]
    body = [np.pad(middle, (start, n - len(middle) - start)) for start in range(n - len(middle) + 1)]
    return np.array(top + body + [row[::-1] for row in top[::-1]], float)


def penalty(order, n_frames, n_coefficients):
    d = derivative(order, n_frames)
    r = np.zeros((n_frames * n_coefficients,) * 2)
    for coefficient in range(n_coefficients):
        r[coefficient::n_coefficients, coefficient::n_coefficients] = d.T @ d
    return r


def scatter(x, labels, u, same):
    """Equation 2 if `same`, else equation 3."""
    a = np.zeros((len(x), len(x)))
    for i in range(len(x)):
        order = np.argsort(((x - x[i]) ** 2).sum(axis=1))
        for j in [j for j in order if j != i and (labels[j] == labels[i]) == same][:u]:
            a[i, j] = a[j, i] = 1 / u
    return sum(a[i, j] * np.outer(x[i] - x[j], x[i] - x[j]) for i, j in np.argwhere(a)) / 2


def projection(within, between, dim, order, gamma, n_frames):
    """Equation 4, as unit-length rows."""
    n = len(within)
    within = within + 1e-6 * np.trace(within) / n * np.eye(n)
    r = penalty(order, n_frames, n // n_frames)
    rows = eigh(between, (1 - gamma) * within + gamma * r * np.trace(within) / np.trace(r))[1].T[::-1][:dim]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def classify(point, train, labels, k=25, tau=4.5):
    """Section 3.3."""
    distances = ((train - point) ** 2).sum(axis=1)
    totals = dict.fromkeys(labels, 0.0)
    for i in np.argsort(distances)[:k]:
        totals[labels[i]] += np.exp(-distances[i] / tau)
    return max(totals, key=totals.get)


def trajectories(sizes, n_frames, n_coefficients, seed, separation=0.3):
    """Classes whose means differ by slow waves, in white noise. The means do not depend on the seed."""
    shapes = np.random.default_rng(0).normal(size=(len(sizes), 3, n_coefficients))
    waves = np.cos(np.outer(np.linspace(0, np.pi, n_frames), range(3)))
    means = separation * (waves @ shapes).reshape(len(sizes), -1)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return means[labels] + np.random.default_rng(seed).normal(size=(len(labels), means.shape[1])), labels
