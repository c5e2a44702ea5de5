"""Stage 6: every system's hypotheses, pooled over folds, scored and reported."""

from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import msgspec

from asrkit.errors import AsrkitError
from asrkit.io.files import write_text
from asrkit.progress import log
from asrkit.steps.estimate import estimate_transform
from asrkit.steps.experiment import Experiment, System, format_transcripts
from asrkit.steps.phone_pairs import phone_pair_study
from asrkit.steps.systems import PHONE_PAIRS, Parts
from asrkit.steps.work import digest

if TYPE_CHECKING:
    from asrkit.report import SystemRun
    from asrkit.steps.stages import Recipe


def _pooled(folds: list[tuple[Experiment, System]]) -> "SystemRun":
    from asrkit.report import SystemRun

    first = folds[0][1]
    sizes = [experiment.tested(system).value for experiment, system in folds]
    heard = {key: words for experiment, system in folds for key, words in experiment.hypotheses(system).items()}
    rates = [system.dev_wer for _, system in folds if system.dev_wer is not None]
    chosen = [{"lm_weight": s.decode.lm_weight, "word_penalty": s.decode.word_penalty} | s.details for _, s in folds]
    details = chosen[0] | ({"folds": chosen} if len(folds) > 1 else {})
    gaussians = round(fmean(size[0] for size in sizes))
    return SystemRun(
        first.name,
        first.condition,
        gaussians,
        sizes[0][1],
        heard,
        fmean(rates) if rates else None,
        details,
        first.model.value,
    )


def _extras(recipe: "Recipe") -> dict[str, Any]:
    """What the first fold says beyond error rates."""
    experiment, extras = recipe.experiments[0], dict[str, Any](not_built=recipe.obstacles())
    if PHONE_PAIRS in recipe.names:
        extras["phone_pairs"] = phone_pair_study(experiment.split, experiment.task).value
    if {"mhlda", "integ"} & set(recipe.suited):
        spec = experiment.candidates(Parts(False, False, "mhlda", ""))[0]
        extras["subspaces"] = estimate_transform(experiment.task.trainer, spec).value
    return extras


def write_results(recipe: "Recipe") -> None:
    """results.json, RESULTS.md, report.html, plots/ and, for folds, the pooled hyp/."""
    from asrkit.steps.stages import STAGES

    settings, work = recipe.settings, recipe.work
    by_name: dict[str, list[tuple[Experiment, System]]] = {}
    for experiment, system in recipe.systems():
        by_name.setdefault(system.name, []).append((experiment, system))
    if not by_name:
        raise AsrkitError(
            f"No system can be built: {'; '.join(sorted(set(recipe.obstacles().values())))}. Add base to --systems."
        )
    keys = [
        (experiment.tested(system).key, system.condition, system.dev_wer, system.details)
        for folds in by_name.values()
        for experiment, system in folds
    ]
    extras = _extras(recipe)
    for name, folds in by_name.items() if settings.folds else ():
        # The name is that of an unfolded run's step, so that each replaces the other's file.
        def pool(folder: Path, name: str = name, folds: Any = folds) -> None:
            write_text(folder / f"{name}.txt", format_transcripts(_pooled(folds).hypotheses))

        work.step(6, f"hyp/{name}", [experiment.tested(system).key for experiment, system in folds], pool, "hyp")

    def make(folder: Path) -> None:
        from asrkit.report import build_results, write_report

        references = {
            key: words for each in recipe.experiments for key, words in each.task.references(each.test).items()
        }
        speakers = {clip.id: clip.speaker for each in recipe.experiments for clip in each.test.clips}
        run = {
            "recipe": recipe.name,
            "description": settings.corpus.description,
            "synthetic": settings.corpus.synthetic,
            "unit": settings.corpus.unit,
            "folds": settings.folds,
            "seed": settings.seed,
            "command": recipe.command,
            "settings": msgspec.to_builtins(settings),
            "stage_seconds": {f"{n}: {STAGES[n]}": seconds for n, seconds in sorted(work.stage_seconds.items())},
        }
        results = build_results(run, [_pooled(folds) for folds in by_name.values()], references, speakers, extras)
        for row in results["systems"]:
            log.info(f"{row['wer_line']} {row['name']}")
        write_text(folder / "hyp" / "reference", format_transcripts(references))
        write_report(results, folder)

    work.step(6, "results", [keys, digest(extras), digest(settings), recipe.name], make, "")
    if others := sorted({path.stem for path in (work.root / "hyp").glob("*.txt")} - by_name.keys()):
        log.info(f"Not part of this run, and left as they were in hyp/ and exp/: {', '.join(others)}")
