"""Write a run's results into its work folder."""

from pathlib import Path

import msgspec

from asrkit.errors import AsrkitError
from asrkit.io.files import atomic_write, migrate, write_text
from asrkit.report.results import FORMAT_VERSION, Json
from asrkit.report.text import markdown


def write_report(results: Json, work_dir: Path) -> None:
    """Write results.json, RESULTS.md, plots/*.png and report.html from what `build_results` gave, or results.json."""
    results = _checked(results)
    # matplotlib is slow to import, and printing the summary does not need it.
    from asrkit.report.page import html_page
    from asrkit.report.plots import draw_plots, signature

    work_dir = Path(work_dir)
    with atomic_write(work_dir / "results.json") as stream:
        stream.write(msgspec.json.format(msgspec.json.encode(results), indent=1) + b"\n")
    plots = draw_plots(results)
    for name, plot in plots.items():
        with atomic_write(work_dir / "plots" / f"{name}.png") as stream:
            stream.write(plot.png)
    for path in (work_dir / "plots").glob("*.png"):
        if path.stem not in plots and path.is_file() and signature(path.stem).encode() in path.read_bytes():
            path.unlink()  # An earlier run's figure would pass for this run's.
    write_text(work_dir / "RESULTS.md", markdown(results, {name: plot.description for name, plot in plots.items()}))
    write_text(work_dir / "report.html", html_page(results, plots))


def read_results(work_dir: Path) -> Json:
    """The content of a run's results.json."""
    path = Path(work_dir) / "results.json"
    try:
        results = msgspec.json.decode(path.read_bytes(), type=dict)
    except (FileNotFoundError, msgspec.MsgspecError) as error:
        raise AsrkitError(f"{path}: missing or damaged ({error}). Run stage 6.") from None
    return _checked(results)


def _checked(results: Json) -> Json:
    """With the keys that were added to the format after its first release."""
    results = migrate(results, results.get("format_version"), FORMAT_VERSION, None, "results.json")
    rows = [row | {key: row.get(key) for key in ("by_enrolment", "unenrolled")} for row in results["systems"]]
    return results | {"systems": rows, "caveats": results.get("caveats", []), "sweep": results.get("sweep")}
