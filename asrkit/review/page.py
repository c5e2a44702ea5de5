"""review.html: one file that needs no network."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from asrkit.io.html_pages import render_page
from asrkit.review.excerpts import Excerpt


class Label(NamedTuple):
    """A word or a phone. `kind` is "doubtful", "untranscribed" or empty."""

    text: str
    start: float
    end: float
    fit: float | None
    guessed: bool
    kind: str


class Place(NamedTuple):
    """A stretch of a recording, from `start` to `end` in seconds, around the label `subject`."""

    file: str
    speaker: str
    subject: Label
    start: float
    end: float
    words: Sequence[Label]
    phones: Sequence[Label]
    excerpt: Excerpt | None = None


class Failure(NamedTuple):
    """An utterance that was not aligned."""

    file: str
    utterance: str
    reason: str


def review_page(places: Mapping[str, Sequence[Place]], failures: Sequence[Failure], totals: Mapping[str, int]) -> str:
    """Render the page. `places` has the lists "worst", "untranscribed" and "guessed"."""
    page = render_page("asrkit.review", "review.html", places=places, failures=failures, totals=totals)
    return page.encode(errors="replace").decode()  # A message may hold a file name that is not UTF-8.
