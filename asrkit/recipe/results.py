"""Stage 6: every system's hypotheses, pooled over folds, scored and reported."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import msgspec

from asrkit.features.encoder import EncoderFrontEnd
from asrkit.io.files import write_text
from asrkit.progress import log
from asrkit.recipe.experiment import Experiment
from asrkit.recipe.grid import Grid
from asrkit.recipe.leakage import Caveat
from asrkit.recipe.phone_pairs import phone_pair_study
from asrkit.recipe.settings import PHONE_PAIRS, Settings
from asrkit.recipe.subspaces import subspace_picture
from asrkit.report import SystemRun, build_results, write_report
from asrkit.scoring import count_errors
from asrkit.training.recognition import Transcripts, format_transcripts
from asrkit.workdir.digests import digest


class RunRecord(NamedTuple):
    """What the results say of a run beside its error rates."""

    recipe: str
    command: str
    settings: Settings
    stages: Sequence[str]
    not_built: dict[str, str]
    caveats: list[Caveat]


def _without_folders(front_end: str) -> str:
    """Results are for sharing, so a local encoder goes by its folder's name."""
    return Path(front_end).resolve().name if Path(front_end).is_dir() else front_end


def _details(experiment: Experiment, name: str) -> dict[str, Any]:
    """The choices that were made for a system."""
    system, chosen = experiment.tuned(name)
    search = experiment.test.search_config(system)
    details = {"lm_weight": search.lm_weight, "word_penalty": search.word_penalty} | chosen | experiment.variant.values
    front_end = experiment.builder.front_end(system)
    if front_end != experiment.settings.mfcc:
        details["front_end"] = front_end.description()
        if isinstance(front_end, EncoderFrontEnd):
            details["front_end"] = front_end.description() | {"name": _without_folders(front_end.name)}
    if system.mllr and system.mllr.words:
        used = [len(each.words) for each in experiment.test.enrolment_plan(system, system.mllr.words).enrolments]
        details |= {
            "adapts": name.removesuffix(f"mllr-{system.mllr.words}").removesuffix("-") or "base",
            "enrolment_words": system.mllr.words,
            "enrolment_words_used": fmean(count for count in used if count),
        }
    return details


def _enrolled_words(experiment: Experiment, name: str) -> dict[str, list[str]]:
    """For each test utterance, the words that its speaker enrolled on."""
    system = experiment.tuned(name).system
    if not (system.mllr and system.mllr.words and experiment.settings.corpus.unit == "word"):
        return {}
    enrolled: dict[str, list[str]] = {}
    for enrolment in experiment.test.enrolment_plan(system, system.mllr.words).enrolments:
        enrolled |= dict.fromkeys((clip.id for clip in enrolment.tested), sorted(set(enrolment.words)))
    return enrolled


def _pooled(name: str, folds: Sequence[Experiment]) -> SystemRun:
    """One seed's result over all folds."""
    hypotheses: Transcripts = {}
    enrolled: dict[str, list[str]] = {}
    for experiment in folds:
        hypotheses |= experiment.test.hypotheses(experiment.tuned(name).system)
        enrolled |= _enrolled_words(experiment, name)
        experiment.test.release()
    trained = [experiment.builder.model(experiment.tuned(name).system) for experiment in folds]
    models = [each.load() for each in trained]
    rates = [rate for experiment in folds if (rate := experiment.dev_wer(name)) is not None]
    chosen = [_details(experiment, name) for experiment in folds]
    return SystemRun(
        name,
        folds[0].tuned(name).system.condition,
        round(fmean(model.gmm.n_gaussians for model in models)),
        models[0].pipeline.dim,
        hypotheses,
        fmean(rates) if rates else None,
        chosen[0] | ({"folds": chosen} if len(folds) > 1 else {}),
        trained[0].step.value,
        enrolled or None,
    )


def _sweep(grid: Grid, names: list[str], references: Transcripts) -> dict[str, Any]:
    """A row for each system, combination of values and seed."""
    rows, words = [], sum(map(len, references.values()))
    for name in names:
        chosen = [experiment for seeds in grid.chosen(name) for experiment in seeds]
        for combination in zip(*grid.folds, strict=True):
            for folds in zip(*combination, strict=True):
                run, variant = _pooled(name, folds), folds[0].variant
                errors = sum(count_errors(spoken, run.hypotheses.get(key, ())) for key, spoken in references.items())
                rows.append(
                    {
                        "system": name,
                        "seed": variant.settings.seed,
                        "settings": variant.values,
                        "dev_wer": run.dev_wer,
                        "wer": 100 * errors / max(words, 1),
                        "chosen_in_folds": sum(experiment in chosen for experiment in folds),
                    }
                )
    return {"rows": rows}


def write_results(grid: Grid, names: list[str], record: RunRecord) -> None:
    """results.json, RESULTS.md, report.html, plots/ and hyp/."""
    settings, first = record.settings, grid.firsts[0]
    work = first.space.work
    runs = []
    for name in names:
        run, *repeats = (_pooled(name, folds) for folds in zip(*grid.chosen(name), strict=True))
        runs.append(replace(run, repeats=repeats))
        _write_hypotheses(first, runs[-1])
    references = {key: words for experiment in grid.firsts for key, words in experiment.test.references().items()}
    speakers = {each.id: each.speaker for experiment in grid.firsts for each in experiment.test.subset}
    extras = {
        "not_built": record.not_built,
        "caveats": record.caveats,
        "phone_pairs": phone_pair_study(first).value if PHONE_PAIRS in settings.systems else None,
        "subspaces": subspace_picture(first, names),
        "sweep": _sweep(grid, names, references) if settings.sweep or settings.seeds > 1 else None,
    }

    def make(folder: Path) -> None:
        run = {
            "recipe": record.recipe,
            "description": settings.corpus.description,
            "synthetic": settings.corpus.synthetic,
            "unit": settings.corpus.unit,
            "folds": settings.folds,
            "seed": settings.seed,
            "seeds": settings.seeds,
            "command": record.command,
            "settings": msgspec.to_builtins(settings) | {"front_end": _without_folders(settings.front_end)},
            "stage_seconds": {f"{n}: {record.stages[n]}": time for n, time in sorted(work.stage_seconds.items())},
        }
        results = build_results(run, runs, references, speakers, extras)
        for row in results["systems"]:
            log.info(f"{row['wer_line']} {row['name']}")
        write_text(folder / "hyp" / "reference", format_transcripts(references))
        write_report(results, folder)

    work.step("results", digest([runs, references, speakers, extras, settings, record.recipe]), make, "")
    if others := sorted({path.stem for path in (work.root / "hyp").glob("*.txt")} - set(names)):
        log.info(f"Not part of this run, and left as they were in hyp/ and exp/: {', '.join(others)}")


def _write_hypotheses(first: Experiment, run: SystemRun) -> None:
    """hyp/<system>.txt, and for each further seed hyp/seed-<seed>/<system>.txt."""
    texts = {f"{run.name}.txt": format_transcripts(run.hypotheses)}
    for seed, repeat in enumerate(run.repeats, first.settings.seed + 1):
        texts[f"seed-{seed}/{run.name}.txt"] = format_transcripts(repeat.hypotheses)

    def make(folder: Path) -> None:
        for name, text in texts.items():
            write_text(folder / name, text)

    first.space.work.step(f"hyp/{run.name}", digest(texts), make, "hyp")
