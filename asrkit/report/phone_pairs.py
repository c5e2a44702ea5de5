"""Tables and figures of the phone-pair study, from what `run_study` returns."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

Json = dict[str, Any]
Table = tuple[str, list[str], list[list[str]]]

_COLOURS = {"slde-0": "#1f66b0", "slde-1": "#b35f00", "slde-2": "#0b7a5c", "slde-4": "#a3368f"}
_MARKERS = dict(zip(_COLOURS, "os^D", strict=True))
_METHODS = ["lde", *_COLOURS]
_HEADINGS = [method.upper() for method in _METHODS]
_GREY = "#5b6675"
_WIDTH_INCHES = 5.4
_LEVELS = ("fairly", "highly")


def _accuracies(summary: Json) -> list[str]:
    return [f"{summary['accuracy'][method]:.2f}" for method in _METHODS]


def _gain(gain: Json) -> str:
    interval = " ({:+.2f} to {:+.2f})".format(*gain["interval"]) if gain["interval"] else ""
    return f"{gain['gain']:+.2f}{interval}"


def _overview(study: Json) -> Table:
    scored = study["dev_picked"]["fairly"]
    facts = {
        "Phones": len(study["training_tokens"]),
        "Left out for lack of training, development or test tokens": " ".join(study["phones_left_out"]) or "none",
        "Most training tokens of a phone": max(study["training_tokens"].values(), default=0),
        "Pairs screened": study["pairs_screened"],
        f"Under {study['config']['fairly_confusable']:g}% with LDE on development speakers": study["pairs_confusable"],
        "Scored on test speakers, hardest first": scored["pairs"],
        "Test speakers": scored["speakers"],
    }
    title = "What the study covers" if scored["pairs"] else "No confusable pair was found"
    return title, ["Item", "Value"], [[name, str(value)] for name, value in facts.items()]


def _headline(study: Json) -> Table:
    kinds = list(study["gamma_curves"])
    rows = [["LDE", f"{study['accuracy']['lde']:.2f}", "", *["0"] * len(kinds)]]
    for method in _COLOURS:
        gammas = [f"{study['gamma'][kind][method]:g}" for kind in kinds]
        rows.append([method.upper(), f"{study['accuracy'][method]:.2f}", _gain(study["gains"][method]), *gammas])
    header = ["Method", "Accuracy (%)", "Gain over LDE (95% interval)", *(f"Gamma, {kind}" for kind in kinds)]
    return "Test accuracy on the fairly confusable pairs", header, rows


def _paper_tables(study: Json) -> list[Table]:
    counts, accuracies = [], []
    for number, level in enumerate(_LEVELS, 1):
        picked = study["dev_picked"][level]
        if not picked["pairs"]:
            continue
        classes = [(name.capitalize(), row) for name, row in (picked["classes"] | {"all": picked}).items()]
        which = f"the {level} confusable pairs (under {study['config'][f'{level}_confusable']:g}%)"
        rows = [[name, str(row["pairs"]), str(row["tokens"])] for name, row in classes]
        counts.append((f"Table {number}: size of {which}", ["Class", "Pairs", "Test tokens"], rows))
        rows = [[name, *_accuracies(row)] for name, row in classes]
        accuracies.append((f"Table {number + 2}: test accuracy (%) on {which}", ["Class", *_HEADINGS], rows))
    return counts + accuracies


def tables(study: Json) -> list[Table]:
    """(title, header, rows) of the result, the paper's tables 1 to 4, its own choice of pairs, and the gain curve."""
    if not study["pairs"]:
        return [_overview(study)]
    test_picked = [
        [f"{level.capitalize()} confusable", str(row["pairs"]), *_accuracies(row)]
        for level in _LEVELS
        if (row := study["test_picked"][level])["pairs"]
    ]
    curve = [
        [str(row["tokens_per_class"]), str(row["pairs"]), _accuracies(row)[0], *map(_gain, row["gains"].values())]
        for row in study["gain_curve"]
    ]
    every: list[Table] = [
        _headline(study),
        _overview(study),
        *_paper_tables(study),
        (
            "Test accuracy (%) on pairs picked by their test results: the paper's rule, which is biased",
            ["Set", "Pairs", *_HEADINGS],
            test_picked,
        ),
        ("Gain over LDE by training size, in points", ["Tokens per class", "Pairs", "LDE (%)", *_HEADINGS[1:]], curve),
    ]
    return [table for table in every if table[2]]


def _line_axes(title: str, xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(_WIDTH_INCHES, 3.9), layout="constrained")
    axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    axes.set_title(title, fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.yaxis.grid(color="#e3e7ec")
    return figure, axes


def _add_legend(figure: Figure) -> None:
    figure.legend(loc="outside upper center", ncols=5, frameon=False, fontsize=9, columnspacing=1, handlelength=1.6)


def _gamma_figure(kind: str, curve: Json, chosen: Json) -> Figure:
    """Figures 1 and 2. Grid points are evenly spaced, since the grid is densest where the curves change."""
    title = f"{kind.capitalize()} ({curve['pairs']} of the confusable pairs)"
    figure, axes = _line_axes(title, "Gamma (markers: chosen on development speakers)", "Test accuracy (%)")
    gammas = curve["gammas"]
    axes.axhline(curve["test"]["slde-0"][0], color=_GREY, linestyle=":", label="LDE")
    for method, colour in _COLOURS.items():
        marked = [gammas.index(chosen[method])]
        axes.plot(curve["test"][method], color=colour, marker=_MARKERS[method], markevery=marked, label=method.upper())
    ticks = [
        place for place, gamma in enumerate(gammas) if len(gammas) < 10 or gamma in (0, 0.1, 0.5, 0.9, 0.99, 0.999)
    ]
    axes.set_xticks(ticks, [f"{gammas[place]:g}" for place in ticks], fontsize=9)
    _add_legend(figure)
    return figure


def _inverse_figure(inverse: Json) -> Figure:
    """Figure 3."""
    figure = Figure(figsize=(_WIDTH_INCHES, 5), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey=True)
    for axes, gamma, values in zip(panels.flat, inverse["gammas"], inverse["images"], strict=True):
        image = axes.imshow(values, cmap="RdBu_r", vmin=-1, vmax=1)
        axes.set_title(f"gamma = {gamma:g}", fontsize=10)
        axes.set(xlabel="Frame", ylabel="Frame")
        axes.label_outer()
    figure.colorbar(image, ax=panels, shrink=0.7, label="Share of the largest entry")
    title = "Inverse within-class scatter of the first coefficient\nOrder 2, phones {} and {}"
    figure.suptitle(title.format(*inverse["phones"]), fontsize=10, parse_math=False)
    return figure


def _gain_figure(curve: list[Json]) -> Figure:
    title = f"{curve[0]['pairs']} of the confusable pairs, with 95% intervals"
    figure, axes = _line_axes(title, "Training tokens per class", "Test accuracy over LDE's (points)")
    axes.axhline(0, color=_GREY, linestyle=":", label="LDE")
    for shift, (method, colour) in enumerate(_COLOURS.items()):
        places = [place + 0.07 * (shift - 1.5) for place in range(len(curve))]
        gains = [row["gains"][method] for row in curve]
        axes.plot(places, [gain["gain"] for gain in gains], color=colour, marker=_MARKERS[method], label=method.upper())
        for place, gain in zip(places, gains, strict=True):
            if gain["interval"]:
                axes.vlines(place, *gain["interval"], color=colour, alpha=0.4)
    axes.set_xticks(range(len(curve)), [str(row["tokens_per_class"]) for row in curve])
    axes.set_xlim(-0.5, len(curve) - 0.5)
    _add_legend(figure)
    return figure


def figures(study: Json) -> dict[str, Figure]:
    """The paper's figures 1 to 3 and the gain curve, as far as the study has data for them, by file name."""
    drawn = {
        f"smoothing_weight_for_{kind}": _gamma_figure(kind, curve, study["gamma"][kind])
        for kind, curve in study["gamma_curves"].items()
    }
    if study["inverse_scatter"]:
        drawn["inverse_within_class_scatter"] = _inverse_figure(study["inverse_scatter"])
    if study["gain_curve"]:
        drawn["gain_by_tokens_per_class"] = _gain_figure(study["gain_curve"])
    return drawn
