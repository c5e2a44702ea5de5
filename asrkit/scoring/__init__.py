"""Word error rates, their intervals, and paired tests between systems."""

from asrkit.scoring.alignment import align_words, count_errors
from asrkit.scoring.wer import Comparison, Counts, Score, compare, score

__all__ = ["Comparison", "Counts", "Score", "align_words", "compare", "count_errors", "score"]
