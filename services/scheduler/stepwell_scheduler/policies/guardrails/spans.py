"""What a rule finds in a text."""

from collections.abc import Callable, Iterable
from typing import NamedTuple


class Span(NamedTuple):
    """A stretch of a text that a rule has found, with the label that replaces it."""

    start: int
    end: int
    label: str = "REDACTED"


Detector = Callable[[str], Iterable[Span]]


def redact(text: str, spans: Iterable[Span], replacement: str | None = None) -> str:
    """Spans that overlap are replaced as one."""
    pieces: list[str] = []
    done = 0
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if span.start >= done:
            pieces += text[done : span.start], f"[{span.label}]" if replacement is None else replacement
        done = max(done, span.end)
    return "".join(pieces) + text[done:]
