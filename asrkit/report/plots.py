"""The figures that are saved as PNG files, and shown in RESULTS.md and report.html."""

import io
import textwrap
import warnings
from dataclasses import dataclass

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from asrkit.report.results import BASE, CONDITIONS, Json, enrolment_curve, systems_by_name
from asrkit.report.wording import SYNTHETIC_LABEL

COLOURS = {"none": "#1f66b0", "unsupervised": "#b35f00", "enrolled": "#0b7a5c"}
GREY = "#5b6675"
WIDTH_INCHES = 5.4  # Narrow enough for its text to be read on a phone.
DOTS_PER_INCH = 170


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
        if results["phone_pairs"]:
            from asrkit.report import phone_pairs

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
    """The paper's figure 3: MLLR starts from `base`, and `integ` needs no enrolment."""
    systems = systems_by_name(results)
    curve = ([(0.0, systems[BASE])] if BASE in systems else []) + enrolment_curve(results)
    words = [used for used, _ in curve]
    lows, highs = zip(*((100 - end for end in row["interval"]) for _, row in curve), strict=True)
    figure, axes = _new_axes(3.7, grid="y")
    axes.fill_between(words, lows, highs, color=COLOURS["enrolled"], alpha=0.12, linewidth=0)
    accuracies = [100 - row["wer"] for _, row in curve]
    axes.plot(words, accuracies, "o-", color=COLOURS["enrolled"], label="MLLR, with 95% interval")
    for name, colour, style in (("integ", COLOURS["none"], "--"), (BASE, GREY, ":")):
        if name in systems:
            axes.axhline(100 - systems[name]["wer"], color=colour, linestyle=style, label=name)
    axes.set(xlabel="Enrolment words used, per speaker", ylabel=_accuracy_label(results))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure
