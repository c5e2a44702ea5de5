"""Comparing finished work folders, with paired tests."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from asrkit.data.datadir import read_table
from asrkit.errors import AsrkitError
from asrkit.report.results import BASE
from asrkit.report.tables import Table
from asrkit.report.text import text_table
from asrkit.report.wording import format_interval, format_p, rate_name
from asrkit.report.write import read_results
from asrkit.scoring import Score, score
from asrkit.scoring.seeds import compare_seeds, pool_seeds

FORMAT_VERSION = 1


class _Run(NamedTuple):
    folder: Path
    results: dict[str, Any]
    references: dict[str, list[str]]

    @property
    def systems(self) -> list[str]:
        return [row["name"] for row in self.results["systems"]]

    def speakers(self) -> dict[str, str] | None:
        """The test set's own table has the last word, as other sets may use its ids."""
        paths = [self.folder / "data" / name / "utt2spk" for name in ("train", "dev", "adapt", "test")]
        speakers = {key: name for path in paths if path.exists() for key, name in read_table(path).items()}
        return speakers if speakers.keys() >= self.references.keys() else None

    def scores(self, system: str, seeds: int, speakers: dict[str, str] | None) -> list[Score]:
        first = self.results["run"].get("seed", 0)
        folders = [self.folder / "hyp", *(self.folder / f"hyp/seed-{first + n}" for n in range(1, seeds))]
        return [score(self.references, _read_words(folder / f"{system}.txt"), speakers) for folder in folders]


def _read_words(path: Path) -> dict[str, list[str]]:
    return {key: text.split() for key, text in read_table(path).items()}


def compare_runs(folders: Sequence[Path]) -> dict[str, Any]:
    """Test each later folder's systems against the first folder's of the same name, or else against its baseline."""
    first, *others = (_Run(each, read_results(each), _read_words(each / "hyp/reference")) for each in folders)
    for run in others:
        if run.references != first.references:
            raise AsrkitError(
                f"{run.folder} and {first.folder} have different references, so no paired test is possible. Compare "
                "runs with the same test set and folds."
            )
    seeds, speakers = min(run.results["run"].get("seeds", 1) for run in (first, *others)), first.speakers()
    baselines = {name: first.scores(name, seeds, speakers) for name in first.systems}
    rows = []
    for run in others:
        for name in run.systems:
            against = next(each for each in (name, BASE, first.systems[0]) if each in baselines)
            scores, baseline = run.scores(name, seeds, speakers), baselines[against]
            row = {"folder": str(run.folder), "system": name, "wer": pool_seeds(scores).wer, "against": against}
            rows.append(row | {"against_wer": pool_seeds(baseline).wer} | vars(compare_seeds(scores, baseline)))
    return {
        "format_version": FORMAT_VERSION,
        "baseline": str(first.folder),
        "rate": rate_name(first.results),
        "seeds": seeds,
        "resampling_unit": baselines[first.systems[0]][0].resampling_unit,
        "caveats": [f"{run.folder}: {each['message']}" for run in (first, *others) for each in run.results["caveats"]],
        "synthetic": any(run.results["run"]["synthetic"] for run in (first, *others)),
        "rows": rows,
    }


def format_comparison(comparison: dict[str, Any]) -> str:
    rate = f"{comparison['rate']} %"
    rows = [
        [
            *(row[key] for key in ("folder", "system", "against")),
            *(f"{row[key]:.2f}" for key in ("wer", "against_wer")),
            f"{row['difference']:+z.2f}",
            format_interval(row["interval"], "+"),
            format_p(row["p_value"]),
        ]
        for row in comparison["rows"]
    ]
    seeds = f"and allow for {comparison['seeds']} seeds" if comparison["seeds"] > 1 else "but not training seeds"
    notes = [
        f"Each is against a system of {comparison['baseline']}.",
        f"Paired tests resample {comparison['resampling_unit']}s, {seeds}.",
        "The p values are not corrected for the number of rows.",
        *comparison["caveats"],
    ]
    if comparison["synthetic"]:
        notes.append("The speech is synthetic, so this is no evidence about real speech.")
    header = ["Folder", "System", "Against", rate, f"Its {rate}", "Change", "95% interval", "p"]
    return text_table(Table("Comparison", header, rows, " ".join(notes), text_columns=3))
