"""The results for a terminal, and as Markdown."""

import html
import re
import textwrap
from collections.abc import Mapping

from asrkit.report import tables, wording
from asrkit.report.results import Json, systems_by_name
from asrkit.report.tables import Table

TERMINAL_WIDTH = 100
# An underscore between letters is plain text in Markdown, and settings' names read better unescaped.
MARKUP = re.compile(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])")


def summary_table(results: Json) -> str:
    """The plain-text table and advice that end a run."""
    lines = [wording.SYNTHETIC_WARNING] if results["run"]["synthetic"] else []
    for paragraph in (*wording.caveats(results), wording.introduction(results)):
        lines += textwrap.wrap(paragraph, TERMINAL_WIDTH)
    shown = [tables.systems_table(results), tables.enrolment_table(results)]
    if (sweep := tables.sweep_table(results)).title == "Sweep":
        shown.append(sweep)
    for table in shown:
        lines += ["", text_table(table)] if table.rows else []
    lines += ["", *(f"{verdict.condition + ':':<14}{verdict.headline}" for verdict in wording.verdicts(results))]
    return "\n".join(lines)


def text_table(table: Table) -> str:
    """A table and its note, for a terminal."""
    rows = ("  ".join(row).rstrip() for row in _padded([table.header, *table.rows], table.text_columns))
    return "\n".join([*rows, "", *textwrap.wrap(table.note, TERMINAL_WIDTH)])


def markdown(results: Json, plots: Mapping[str, str]) -> str:
    """RESULTS.md. `plots` maps the name of each file in plots/, without its suffix, to a description."""
    blocks = [f"# {_escape(wording.title(results))}"]
    if results["run"]["synthetic"]:
        blocks.append(f"> **{wording.SYNTHETIC_WARNING}**")
    blocks += [f"> **{_escape(caveat)}**" for caveat in wording.caveats(results)]
    blocks += [_escape(wording.introduction(results)), _markdown_table(tables.systems_table(results))]
    blocks.append("## Which system should I use?")
    for verdict in wording.verdicts(results):
        blocks.append(f"Condition `{verdict.condition}` ({verdict.meaning.lower()}). **{_escape(verdict.headline)}**")
        blocks.append("\n".join(f"- {_escape(reason)}" for reason in verdict.reasons))
    blocks.append("## Plots")
    blocks += [f"![{_escape(description)}](plots/{name}.png)" for name, description in plots.items()]
    blocks.append("## In Kaldi's format")
    systems = systems_by_name(results)
    blocks.append("\n".join(f"    {row['wer_line']} {' '.join(name.split())}" for name, row in systems.items()))
    rest = [tables.enrolment_table(results), tables.sweep_table(results)]
    rest += [tables.counts_table(results), tables.speakers_table(results)]
    rest += tables.phone_pair_tables(results) + tables.record_tables(results)
    blocks += [_markdown_table(table) for table in rest if table.rows]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _escape(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", html.escape(" ".join(text.split()), quote=False))


def _markdown_table(table: Table) -> str:
    columns = len(table.header)
    rule = [":--" if column < table.text_columns else "--:" for column in range(columns)]
    header, *rows = ([*map(_escape, row), *[""] * (columns - len(row))] for row in (table.header, *table.rows))
    lines = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    return f"## {_escape(table.title)}\n\n{lines}\n\n{_escape(table.note)}".rstrip()


def _padded(rows: list[list[str]], text_columns: int) -> list[list[str]]:
    """Pad cells to their columns' widths, which the run-on cell of a short row does not affect."""
    columns = len(rows[0])
    measured = [row if len(row) == columns else row[:-1] for row in rows]
    widths = [max(len(row[column]) for row in measured if column < len(row)) for column in range(columns)]
    return [
        [(cell.ljust if column < text_columns else cell.rjust)(widths[column]) for column, cell in enumerate(row)]
        for row in rows
    ]
