"""L-BFGS with a preconditioner that changes along the way, which SciPy's cannot take (Nocedal and Wright, 7.2)."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
Preconditioner = Callable[[np.ndarray], np.ndarray]

_PATIENCE = 5
_MEMORY = 10
_REFRESH_INTERVAL, _RESTART_INTERVAL = 5, 50
_LONGEST_STEP = 0.5  # As a share of any row's length.
_SUFFICIENT_GAIN, _FLAT_SLOPE = 1e-4, 0.9  # Wolfe's conditions
_TRIALS = 8
_MAX_CONDITION = 2


class Optimum(NamedTuple):
    """The rows found, the objective at the start and after each iteration, and whether the search ended by itself."""

    rows: np.ndarray
    history: list[float]
    converged: bool


class _Point(NamedTuple):
    rows: np.ndarray
    value: float
    gradient: np.ndarray


class _Pair(NamedTuple):
    """A step, the fall in the gradient across it, and their inner product."""

    step: np.ndarray
    change: np.ndarray
    curvature: float


def _direction(gradient: np.ndarray, pairs: deque[_Pair], precondition: Preconditioner) -> np.ndarray:
    """The two-loop recursion."""
    residual, shares = gradient.copy(), []
    for pair in reversed(pairs):
        shares.append(np.vdot(pair.step, residual) / pair.curvature)
        residual -= shares[-1] * pair.change
    direction = precondition(residual)
    if pairs:
        direction *= pairs[-1].curvature / np.vdot(pairs[-1].change, precondition(pairs[-1].change))
    for pair, share in zip(pairs, reversed(shares), strict=True):
        direction += (share - np.vdot(pair.change, direction) / pair.curvature) * pair.step
    return direction


def _line_search(objective: Objective, start: _Point, direction: np.ndarray) -> _Point:
    """A higher point along the direction, or else `start`. The step grows while the slope lasts, as by a saddle."""
    slope = np.vdot(direction, start.gradient)
    if not slope > 0:
        return start
    longest = _LONGEST_STEP / (np.linalg.norm(direction, axis=1) / np.linalg.norm(start.rows, axis=1)).max()
    best, length = start, min(1, longest)
    for _ in range(_TRIALS):
        rows = start.rows + length * direction
        try:
            trial = _Point(rows, *objective(rows))
        except np.linalg.LinAlgError:  # On degenerate data, rounding can leave a long step's covariance singular.
            trial = _Point(rows, -np.inf, start.gradient)
        if trial.value > best.value + _SUFFICIENT_GAIN * length * slope:
            best = trial
            if length >= longest or np.vdot(direction, trial.gradient) < _FLAT_SLOPE * slope:
                break
            length = min(4 * length, longest)
        elif best is start:
            length = longest = length / 4
        else:
            break
    return best


def _have_drifted(rows: np.ndarray) -> bool:
    return np.linalg.cond(rows / np.linalg.norm(rows, axis=1, keepdims=True)) > _MAX_CONDITION


def maximise(
    objective: Objective,
    preconditioner_at: Callable[[np.ndarray], Preconditioner],
    rows: np.ndarray,
    iterations: int,
    tolerance: Callable[[float], float],
    tidied: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Optimum:
    """Climb until the last few iterations gain under `tolerance(total gain)` on average, or no step gains.

    `objective` gives a value and its gradient. A preconditioner multiplies a gradient by a positive-definite
    approximation of the inverse of the negated Hessian. If the rows drift toward one another, the search restarts
    from `tidied` ones, which must have the same value.
    """
    point = _Point(rows, *objective(rows))
    history = [point.value]
    pairs: deque[_Pair] = deque(maxlen=_MEMORY)
    for iteration in range(iterations):
        if tidied and iteration % _RESTART_INTERVAL == _RESTART_INTERVAL - 1 and _have_drifted(point.rows):
            rows = tidied(point.rows)
            point = _Point(rows, *objective(rows))
            pairs.clear()
        if iteration % _REFRESH_INTERVAL == 0:
            precondition = preconditioner_at(point.rows)
        found = _line_search(objective, point, _direction(point.gradient, pairs, precondition))
        history.append(found.value)
        if found is point and not pairs:
            return Optimum(point.rows, history, converged=True)
        step, change = found.rows - point.rows, point.gradient - found.gradient
        if (curvature := float(np.vdot(step, change))) > 0:
            pairs.append(_Pair(step, change, curvature))
        elif found is point:
            pairs.clear()
        point = found
        enough = _PATIENCE * tolerance(history[-1] - history[0])
        if len(history) > _PATIENCE and history[-1] - history[-1 - _PATIENCE] < enough:
            return Optimum(point.rows, history, converged=True)
    return Optimum(point.rows, history, converged=False)
