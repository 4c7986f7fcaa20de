"""Text in NFKC and without its invisible characters, with the way back to the original's positions."""

import json
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter

from stepwell_scheduler.policies.guardrails.spans import Detector, Span

# Unicode's default-ignorable code points, the controls that are not white space, and lone surrogates.
_INVISIBLE = (
    r"\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f"
    r"\u202a-\u202e\u2060-\u206f\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    r"\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_INVISIBLES = re.compile(f"[{_INVISIBLE}]")
_NOT_PLAIN = re.compile(r"[\t-\r -~]?[^\t-\r -~]+")
"""With the character before, which a combining mark would join."""
_MAX_CLUSTER = 32
"""Normalising a run of combining marks takes quadratic time."""


_ESCAPES = re.compile(r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}")


class _Rewritten:
    """A text with some stretches rewritten, which can map a span back to the original."""

    def __init__(self, original: str, stretches: Iterable[tuple[int, int]], rewrite: Callable[[str], str]) -> None:
        self._edits: list[tuple[int, int, int, int]] = []
        """Where each changed stretch starts and ends: here, and then in the original."""
        pieces: list[str] = []
        done = length = 0
        for start, end in stretches:
            old = original[start:end]
            if (new := rewrite(old)) != old:
                pieces += original[done:start], new
                length += start - done + len(new)
                self._edits.append((length - len(new), length, start, end))
                done = end
        self.text = "".join(pieces) + original[done:]

    def in_original(self, span: Span) -> Span:
        """A span that has part of a changed stretch gets all of it."""
        start, end = span.start, span.end
        if before := bisect_right(self._edits, start, key=itemgetter(0)):
            _, new_end, old_start, old_end = self._edits[before - 1]
            start = old_start if start < new_end else old_end + start - new_end
        if before := bisect_left(self._edits, end, key=itemgetter(0)):
            _, new_end, _, old_end = self._edits[before - 1]
            end = old_end + max(end - new_end, 0)
        return Span(start, end, span.label)


class NormalForm(_Rewritten):
    """A text in NFKC, without its invisible characters."""

    def __init__(self, original: str) -> None:
        super().__init__(
            original, _clusters(original), lambda old: unicodedata.normalize("NFKC", _INVISIBLES.sub("", old))
        )


def in_both_forms(*detectors: Detector) -> Detector:
    """The original counts too: an invisible character can part two words as well as split one."""

    def detect(text: str) -> Iterator[Span]:
        # A tool's result is often `json.dumps` of its data, which spells "ü" as an escape.
        plain = _Rewritten(text, (one.span() for one in _ESCAPES.finditer(text)), lambda old: json.loads(f'"{old}"'))
        return map(plain.in_original, detect_unescaped(plain.text))

    def detect_unescaped(text: str) -> Iterator[Span]:
        normal = NormalForm(text)
        for detector in detectors:
            yield from map(normal.in_original, detector(normal.text))
            if normal.text != text:
                yield from detector(text)

    return detect


def _clusters(text: str) -> Iterator[tuple[int, int]]:
    """Give the stretches that may change, each of which can be normalised alone."""
    for run in _NOT_PLAIN.finditer(text):
        if _INVISIBLES.search(run[0]) or not unicodedata.is_normalized("NFKC", run[0]):
            start = run.start()
            for index in range(start + 1, run.end()):
                if index - start == _MAX_CLUSTER or not _joins_the_last(text[index]):
                    yield start, index
                    start = index
            yield start, run.end()


def _joins_the_last(character: str) -> bool:
    first = unicodedata.normalize("NFKD", character)[0]
    is_hangul_tail = "\u1160" <= first <= "\u11ff"
    return is_hangul_tail or unicodedata.category(first)[0] == "M" or bool(_INVISIBLES.match(character))
