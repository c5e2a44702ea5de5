"""report.html: one file that needs no network and no script."""

import math
from collections.abc import Mapping

import numpy as np

from asrkit.io.html_pages import render_page
from asrkit.report import tables, wording
from asrkit.report.plots import COLOURS, Plot
from asrkit.report.results import CONDITIONS, Json, systems_by_name

MAX_POINTS = 400  # Of each kind, in a subspace panel. More would only overlap.


def html_page(results: Json, plots: Mapping[str, Plot]) -> str:
    """Render the page, with the plots embedded."""
    systems = systems_by_name(results)
    curves = {name: _curve(row["training_curve"]) for name, row in systems.items()}
    return render_page(
        "asrkit.report",
        "report.html",
        results=results,
        systems=systems,
        plots=plots,
        conditions=CONDITIONS,
        colours=COLOURS,
        tables=tables,
        wording=wording,
        subspaces=_subspace_panels(results["subspaces"] or {}),
        curves={name: curve for name, curve in curves.items() if curve},
    )


def _curve(log_likelihoods: list[float | None]) -> Json | None:
    """A polyline in a box of 100 by 40, y downwards."""
    values = np.array([value for value in log_likelihoods if value is not None])
    if len(values) < 2:
        return None
    heights = 40 * (values.max() - values) / (np.ptp(values) or 1)
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(np.linspace(0, 100, len(values)), heights, strict=True))
    return {"points": points, "first": values[0], "last": values[-1], "passes": len(values)}


def _subspace_panels(subspaces: Json) -> Json | None:
    """Place each mean in a square from -100 to 100, y downwards. Each panel has its own centre, and all one scale."""
    panels = {
        name: [(kind, label, point) for kind, means in panel.items() for label, point in _thinned(means)]
        for name, panel in subspaces.items()
    }
    coordinates = {name: np.array([point for *_, point in marks]) for name, marks in panels.items() if marks}
    if not coordinates:
        return None
    span = max(np.ptp(points, axis=0).max() for points in coordinates.values()) or 1
    scale = 180 / span
    placed = {}
    for name, points in coordinates.items():
        places = (points - (points.min(axis=0) + points.max(axis=0)) / 2) * [scale, -scale]
        placed[name] = [
            (kind, label, *place) for (kind, label, _), place in zip(panels[name], places.round(1), strict=True)
        ]
    step = 2.0 ** math.floor(math.log2(span / 3))
    return {"panels": placed, "step": step, "grid": (np.arange(-3, 4) * step * scale).round(1), "limit": MAX_POINTS}


def _thinned(means: Json) -> list[tuple[str, list[float]]]:
    finite = [(label, point) for label, point in means.items() if None not in point]
    return finite[:: math.ceil(len(finite) / MAX_POINTS) or 1]
