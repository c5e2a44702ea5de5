"""The figures that are saved as PNG files, and shown in RESULTS.md and report.html."""

import io
import textwrap
import warnings
from dataclasses import dataclass
from itertools import cycle, groupby

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from asrkit.report import phone_pairs
from asrkit.report.results import BASE, CONDITIONS, Json, adapted_system, enrolment_curve, systems_by_name
from asrkit.report.sweep import SweepPoint, sweep_points, varies
from asrkit.report.wording import SYNTHETIC_LABEL, rate_name

COLOURS = {"none": "#1f66b0", "unsupervised": "#b35f00", "enrolled": "#0b7a5c"}
GREY = "#5b6675"
WIDTH_INCHES = 5.4  # Narrow enough for its text to be read on a phone.
DOTS_PER_INCH = 170
_MARKERS, _MAX_TICK = "os^Dv", 20


@dataclass(frozen=True)
class Plot:
    description: str
    png: bytes


def draw_plots(results: Json) -> dict[str, Plot]:
    """Every figure that the results allow, by file name without its suffix."""
    with warnings.catch_warnings(), matplotlib.style.context("default"):
        # A character that the font lacks is drawn as a box. The tables give the same names as text.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figures = {"accuracy_by_system": ("Accuracy by system, with 95% intervals", _accuracy_by_system(results))}
        if enrolment_curve(results):
            figures["accuracy_by_enrolment"] = "Accuracy by enrolment words", _accuracy_by_enrolment(results)
        if swept := {system: points for system, points in sweep_points(results).items() if varies(points)}:
            figures["sweep"] = "Errors by the values of swept settings", _errors_by_setting(results, swept)
        if results["phone_pairs"]:
            for name, figure in phone_pairs.figures(results["phone_pairs"]).items():
                figures[name] = name.replace("_", " ").capitalize(), figure
        return {
            name: Plot(description, _png(name, figure, results["run"]["synthetic"]))
            for name, (description, figure) in figures.items()
        }


def signature(name: str) -> str:
    """The comment stored in a plot's file, by which a later run knows that file for one of ours."""
    return f"asrkit report: {name}.png"


def _png(name: str, figure: Figure, synthetic: bool) -> bytes:
    if synthetic:
        figure.supxlabel(SYNTHETIC_LABEL, color="#a12a1c", fontsize=9, fontweight="bold")
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=DOTS_PER_INCH, metadata={"Comment": signature(name)})
    return stream.getvalue()


def _accuracy_label(results: Json) -> str:
    return f"{results['run']['unit'].title()} accuracy (%)"


def _new_axes(height_inches: float, grid: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(WIDTH_INCHES, height_inches), layout="constrained")
    axes = figure.add_subplot(axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    getattr(axes, f"{grid}axis").grid(color="#e3e7ec")
    return figure, axes


def _accuracy_by_system(results: Json) -> Figure:
    """The paper's figure 2. Points take the place of its bars, as the axis does not start at zero."""
    systems = systems_by_name(results)
    figure, axes = _new_axes(1.4 + 0.23 * len(systems), grid="x")
    for condition in CONDITIONS:
        rows = {place: row for place, row in enumerate(systems.values()) if row["condition"] == condition}
        if rows:
            lows, highs = zip(*((100 - end for end in row["interval"]) for row in rows.values()), strict=True)
            axes.hlines(list(rows), lows, highs, color=COLOURS[condition], linewidth=3, alpha=0.35)
            accuracies = [100 - row["wer"] for row in rows.values()]
            axes.plot(accuracies, list(rows), "o", color=COLOURS[condition], label=condition)
    if BASE in systems:
        axes.axvline(100 - systems[BASE]["wer"], color=GREY, linestyle=":", linewidth=1.2)
    for place, row in enumerate(systems.values()):
        axes.text(1.02, place, f"{100 - row['wer']:.1f}", transform=axes.get_yaxis_transform(), va="center")
    axes.set_yticks(range(len(systems)), [textwrap.fill(name, 26) for name in systems], parse_math=False)
    axes.tick_params(axis="y", length=0)
    axes.set(ylim=(len(systems) - 0.4, -0.6), xlabel=f"{_accuracy_label(results)}, with 95% interval")
    figure.legend(loc="outside upper center", ncols=3, frameon=False, handletextpad=0.1)
    return figure


def _accuracy_by_enrolment(results: Json) -> Figure:
    """The paper's figure 3, on words that no speaker enrolled on if there are any. `integ` needs no enrolment."""
    systems, curve = systems_by_name(results), enrolment_curve(results)
    has_others = all(row["unenrolled"] for row in systems.values())
    scores = {name: row["unenrolled"] if has_others else row for name, row in systems.items()}
    figure, axes = _new_axes(3.7, grid="y")
    for (adapted, points), marker in zip(groupby(curve, lambda point: adapted_system(point[1])), cycle(_MARKERS)):
        start = [(0.0, scores[adapted])] if adapted in scores else []
        words, rows = zip(*start, *((used, scores[row["name"]]) for used, row in points), strict=True)
        lows, highs = zip(*((100 - end for end in row["interval"]) for row in rows), strict=True)
        axes.fill_between(words, lows, highs, color=COLOURS["enrolled"], alpha=0.12, linewidth=0)
        label = "MLLR, with 95% interval" if adapted == BASE else f"{adapted} with MLLR"
        axes.plot(words, [100 - row["wer"] for row in rows], f"{marker}-", color=COLOURS["enrolled"], label=label)
    for name, colour, style in (("integ", COLOURS["none"], "--"), (BASE, GREY, ":")):
        if name in scores:
            axes.axhline(100 - scores[name]["wer"], color=colour, linestyle=style, label=name)
    scope = "words not enrolled on" if has_others else "all test words, enrolled or not"
    axes.set(xlabel="Enrolment words used, per speaker", ylabel=f"{_accuracy_label(results)},\non {scope}")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _errors_by_setting(results: Json, swept: dict[str, list[SweepPoint]]) -> Figure:
    """A panel for each swept setting. At each of its values, development speakers choose the other settings."""
    keys = list(next(iter(swept.values()))[0].values)
    figure = Figure(figsize=(WIDTH_INCHES, 0.9 + 2.7 * len(keys)), layout="constrained")
    for axes, key in zip(figure.subplots(len(keys), squeeze=False)[:, 0], keys, strict=True):
        for index, (system, points) in enumerate(swept.items()):
            values = list(dict.fromkeys(point.values[key] for point in points))
            chosen = [min((p for p in points if p.values[key] == v), key=lambda p: p.dev_wer or 0) for v in values]
            label = system if key == keys[0] else None
            axes.plot([point.wer for point in chosen], "o-", color=f"C{index}", label=label)
            axes.plot([point.dev_wer for point in chosen], "o:", color=f"C{index}", markerfacecolor="white")
        axes.set_xticks(range(len(values)), [value[:_MAX_TICK] for value in values], parse_math=False)
        axes.set_xlabel(key, parse_math=False)
        axes.set_ylabel(f"{rate_name(results)} %: test, and\ndevelopment (dotted)")
        axes.spines[["top", "right"]].set_visible(False)
        axes.yaxis.grid(color="#e3e7ec")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure
