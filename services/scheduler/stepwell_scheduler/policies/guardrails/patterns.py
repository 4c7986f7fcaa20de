"""Keyword and regex rules. RE2 searches in linear time, and lets go of the GIL while it does."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import re2

from stepwell_scheduler.policies.guardrails.normal_form import NormalForm, in_both_forms
from stepwell_scheduler.policies.guardrails.spans import Detector, Span

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
"""Scripts in which no space marks the end of a word."""
_BREAK = rf"[^\pL\pN]|[{_UNSPACED}]"
_IS_BREAK = re2.compile(_BREAK)
_MAX_PROGRAM_BYTES = 64 * 2**20


class Pattern:
    """A detector that finds `group` of each match of a regex that `accepts` lets through."""

    def __init__(
        self, source: str, label: str = "REDACTED", *, group: int = 0, accepts: Callable[[str], bool] = bool
    ) -> None:
        options = re2.Options()
        options.log_errors, options.max_mem = False, _MAX_PROGRAM_BYTES
        try:
            self._compiled = re2.compile(source.encode(), options)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace")
            raise ValueError(
                f"RE2 refuses {source!r:.80}: {cause!r:.120}; it has no lookaround and no backreferences"
            ) from None
        self._label = label
        self._group = group
        self._accepts = accepts

    def __call__(self, text: str) -> Iterator[Span]:
        # Given a str, RE2 would encode it again for each search.
        data = text.encode(errors="replace")
        position = bytes_done = characters_done = 0
        while position < len(data) and (match := self._compiled.search(data, position)):
            start, end = match.span(self._group)
            found = data[start:end].decode(errors="replace")
            position = start + 1
            if self._accepts(found):
                first = characters_done + len(data[bytes_done:start].decode(errors="replace"))
                position, bytes_done, characters_done = end, end, first + len(found)
                yield Span(first, characters_done, self._label)


def regexes(sources: Iterable[str]) -> Detector:
    return in_both_forms(*(Pattern(unicodedata.normalize("NFC", source)) for source in sources))


def keywords(phrases: Iterable[str]) -> Detector:
    """Make a detector of whole words in any case, with any white space between them."""
    by_edges: dict[tuple[bool, bool], list[str]] = defaultdict(list)
    for phrase in sorted(phrases, key=len, reverse=True):
        if not (words := NormalForm(phrase).text.split()):
            raise ValueError("a keyword is blank; remove it")
        edges = not _IS_BREAK.match(words[0][0]), not _IS_BREAK.match(words[-1][-1])
        by_edges[edges].append(r"(?:[\s\pZ]|\\[nrt])*".join(map(re2.escape, words)))
    patterns = []
    for (left, right), sources in by_edges.items():
        # A tool's result is often JSON, in which a line break is a backslash and a letter.
        before, after = rf"(?:^|\\[nrt]|{_BREAK})" * left, rf"(?:$|{_BREAK})" * right
        patterns.append(Pattern(f"{before}((?i:{'|'.join(sources)})){after}", group=1))
    return in_both_forms(*patterns)
