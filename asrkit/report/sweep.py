"""A sweep's rows, averaged over seeds."""

import json
from collections import defaultdict
from statistics import fmean
from typing import Any, NamedTuple

from asrkit.report.results import Json


class SweepPoint(NamedTuple):
    """One system under one combination of values."""

    values: dict[str, str]  # as text, by setting
    dev_wer: float | None
    wers: list[float]  # for each seed
    chosen_in_folds: int

    @property
    def wer(self) -> float:
        return fmean(self.wers)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def sweep_points(results: Json) -> dict[str, list[SweepPoint]]:
    """Each system's points, in the order of the sweep."""
    groups = defaultdict(list)
    for row in results["sweep"]["rows"] if results["sweep"] else ():
        groups[row["system"], _text(row["settings"])].append(row)
    points = defaultdict(list)
    for (system, _), rows in groups.items():
        values = {key: _text(value) for key, value in rows[0]["settings"].items()}
        dev_wer = None if rows[0]["dev_wer"] is None else fmean(row["dev_wer"] for row in rows)
        points[system].append(SweepPoint(values, dev_wer, [row["wer"] for row in rows], rows[0]["chosen_in_folds"]))
    return dict(points)


def varies(points: list[SweepPoint]) -> bool:
    """Whether the swept settings reach this system at all."""
    return any((point.dev_wer, point.wers) != (points[0].dev_wer, points[0].wers) for point in points)
