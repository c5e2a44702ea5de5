"""A run's results as data, and their renderings: text, Markdown, plots and a web page."""

from asrkit.report.results import SystemRun, build_results
from asrkit.report.text import summary_table
from asrkit.report.write import write_report

__all__ = ["SystemRun", "build_results", "summary_table", "write_report"]
