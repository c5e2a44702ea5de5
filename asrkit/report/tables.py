"""Each table of the report, built once for text, Markdown and HTML."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from asrkit.report.results import BASE, Json, enrolment_curve, systems_by_name
from asrkit.report.sweep import sweep_points, varies
from asrkit.report.wording import describe_resampling, format_interval, format_p, plural, rate_name

MAX_SPEAKER_ROWS = 30


@dataclass(frozen=True)
class Table:
    """Cells are plain text. The last cell of a short row runs on across the remaining columns."""

    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    text_columns: int = 1  # These come first and align left. The rest hold numbers.


def systems_table(results: Json) -> Table:
    """The main table: one row a system, then those that could not be built."""
    systems, rate = systems_by_name(results), rate_name(results)
    paired = BASE in systems and len(systems) > 1
    rows = []
    for name, row in systems.items():
        test = row["versus_base"]
        change = [f"{test['difference']:+z.2f}", format_p(test["p_value"])] if test else ["", ""]
        figures = [f"{row['wer']:.2f}", format_interval(row["interval"]), *(change if paired else [])]
        rows.append([name, row["condition"], *figures, f"{row['errors']} / {row['words']}", str(row["gaussians"])])
    rows += [[name, f"not built: {reason}"] for name, reason in results["not_built"].items()]

    notes = (
        [f"vs base: change in {rate}, in points. p under 0.05: unlikely to be chance, taken alone."] if paired else []
    )
    notes.append(describe_resampling(results))
    for used, row in enrolment_curve(results):
        if used < row["details"]["enrolment_words"]:
            notes.append(f"For {row['name']}, speakers had only {used:.1f} enrolment words on average.")
    for name, row in systems.items():
        if row["missing_utterances"]:
            notes.append(f"For {name}, {plural(row['missing_utterances'], 'utterance')} had no output: all deletions.")
    header = [
        "System",
        "Condition",
        f"{rate} %",
        "95% interval",
        *(["vs base", "p"] if paired else []),
        "Errors",
        "Gaussians",
    ]
    return Table("Systems", header, rows, " ".join(notes), text_columns=2)


def counts_table(results: Json) -> Table:
    """What the main table leaves out."""
    rows = [
        [
            name,
            *(str(row[key]) for key in ("insertions", "deletions", "substitutions", "dimension")),
            "" if row["dev_wer"] is None else f"{row['dev_wer']:.2f}",
            format_interval(row["versus_base"]["interval"], "+") if row["versus_base"] else "",
        ]
        for name, row in systems_by_name(results).items()
    ]
    header = ["System", "Ins", "Del", "Sub", "Dimension", f"Dev {rate_name(results)} %", "vs base, 95% interval"]
    return Table("Kinds of error and development results", header, rows)


def enrolment_table(results: Json) -> Table:
    """Each MLLR system on the words that its speakers enrolled on, and on the others."""

    def cells(part: Json | None) -> list[str]:
        if not part or not part["words"]:
            return ["none" if part else "", "", ""]
        test = part["versus_unadapted"]
        change = [f"{test['difference']:+z.2f}", format_p(test["p_value"])] if test else ["", ""]
        return [f"{part['wer']:.2f} of {part['words']}", *change]

    rows = []
    for used, row in enrolment_curve(results):
        split = row["by_enrolment"] or {}
        parts = [*cells(split.get("enrolled")), *cells(split.get("other"))]
        rows.append([row["name"], f"{used:.1f}", f"{row['wer']:.2f}", *parts])
    header = ["System", "Enrolment", "All", "Enrolled words", "Change", "p", "Other words", "Change", "p"]
    note = (
        f"{rate_name(results)} in percent, and the number of test words. Enrolled words are those that the speaker "
        "also said in enrolment. Change: in points, from the same system without MLLR on the same words."
    )
    return Table("Enrolment", header, rows, note)


def sweep_table(results: Json) -> Table:
    """Each system under each combination of swept values that reaches it, with each seed's result."""
    points, rate, several_seeds = sweep_points(results), rate_name(results), results["run"].get("seeds", 1) > 1
    keys = list(next(iter(points.values()))[0].values) if points else []
    rows = []
    for system, own in points.items():
        is_swept = varies(own)
        for point in own if is_swept else own[:1]:
            row = [system, *(point.values[key] if is_swept else "any" for key in keys)]
            row += ["" if point.dev_wer is None else f"{point.dev_wer:.2f}", f"{point.wer:.2f}"]
            if several_seeds:
                row.append(", ".join(f"{wer:.2f}" for wer in point.wers))
            if keys:
                row.append("*" * point.chosen_in_folds if is_swept else "")
            rows.append(row)
    header = ["System", *keys, f"Dev {rate} %", f"{rate} %"]
    if several_seeds:
        header.append("By seed")
    if not keys:
        return Table("Seeds", header, rows)
    note = "A star for each fold whose development speakers chose these values. The main table shows that choice."
    return Table("Sweep", [*header, "Chosen"], rows, note, text_columns=1 + len(keys))


def speakers_table(results: Json) -> Table:
    """Error rates of `base` and each condition's leader, hardest speaker first."""
    leaders = {BASE, *(entry["name"] for entry in results["leaders"])}
    shown = {name: row["speakers"] for name, row in systems_by_name(results).items() if name in leaders}
    speakers = sorted(zip(*shown.values(), strict=True), key=lambda cells: -cells[0]["wer"])
    rows = [
        [cells[0]["speaker"], str(cells[0]["words"]), *(f"{cell['wer']:.1f}" for cell in cells)]
        for cells in speakers[:MAX_SPEAKER_ROWS]
    ]
    note = f"{rate_name(results)} in percent, hardest speaker first."
    if len(speakers) > len(rows):
        note += f" These are {len(rows)} of {len(speakers):,} speakers."
    note += " results.json has every speaker for every system."
    return Table("Errors by speaker", ["Speaker", f"{results['run']['unit'].title()}s", *shown], rows, note)


def confusions_table(system: Json) -> Table:
    """One system's commonest errors."""
    rows = [
        [entry["reference"] or "(nothing said)", entry["hypothesis"] or "(missed)", str(entry["count"])]
        for entry in system["confusions"]
    ]
    return Table("Commonest confusions", ["Said", "Recognised", "Times"], rows, text_columns=2)


def phone_pair_tables(results: Json) -> list[Table]:
    """The tables of the phone-pair study, if the run made one."""
    if not results["phone_pairs"]:
        return []
    from asrkit.report import phone_pairs

    return [
        Table(title, list(header), [[str(cell) for cell in row] for row in rows])
        for title, header, rows in phone_pairs.tables(results["phone_pairs"])
    ]


def record_tables(results: Json) -> list[Table]:
    """What is needed to repeat the run."""
    run = results["run"]
    seconds = run.get("stage_seconds", {})
    pairs = {
        ("Run", "Item", "Value"): {
            key: run[key] for key in ("recipe", "command", "seed", "seeds", "folds") if key in run
        },
        ("Stage times", "Stage", "Seconds"): {stage: f"{time:.1f}" for stage, time in seconds.items()},
        ("Versions", "Software", "Version"): run["versions"],
        ("Settings", "Setting", "Value"): run.get("settings", {}),
        ("Choices by system", "Setting", "Value"): {row["name"]: row["details"] for row in results["systems"]},
    }
    tables = [Table(title, header, list(_flatten(data)), text_columns=2) for (title, *header), data in pairs.items()]
    return [table for table in tables if table.rows]


def _flatten(data: dict[str, Any], prefix: str = "") -> Iterator[list[str]]:
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, float):
            yield [prefix + key, f"{value:g}"]
        else:
            yield [prefix + key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
