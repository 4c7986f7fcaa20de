"""Shows how far an import has come, and what became of its threads and items."""

import time
from collections import Counter
from typing import TYPE_CHECKING

from stepwell._cli.terminal import as_json, note, one_line, show
from stepwell.v1 import importing_pb2 as pb

if TYPE_CHECKING:
    from stepwell._importing.transfer import Result

_PROGRESS_SECONDS = 2.0
_REMARKS = {
    pb.IMPORT_OUTCOME_MOVED_ON: "it has changed in Stepwell since it last did in the source, and is left as it is",
    pb.IMPORT_OUTCOME_DIVERGED: "Stepwell's session has gone another way, and is left without what the source has",
}
_WORDS = {
    number: name.removeprefix("IMPORT_OUTCOME_").lower().replace("_", " ") for name, number in pb.ImportOutcome.items()
}


class ImportReport:
    """Counts the results for one kind of thing, a thread or an item, and names at once each that was not brought."""

    def __init__(self, kind: str, total: int, json: bool) -> None:
        self._kind = kind
        self._total = total
        self._json = json
        self._counts: Counter[pb.ImportOutcome.ValueType] = Counter()
        self._paused = 0
        self._show_progress()

    @property
    def is_complete(self) -> bool:
        return not (self._counts[pb.IMPORT_OUTCOME_SKIPPED] or self._counts[pb.IMPORT_OUTCOME_DIVERGED])

    def add(self, result: "Result") -> None:
        self._counts[result.outcome] += 1
        self._paused += result.is_paused
        if remark := one_line(result.error or _REMARKS.get(result.outcome, "")):
            word = _WORDS[result.outcome]
            fields = {"kind": self._kind, "name": result.name, "outcome": word.replace(" ", "_"), "reason": remark}
            show(as_json(fields) if self._json else f"{word}: {self._kind} {result.name!r}: {remark}")
        if time.monotonic() > self._shown_at + _PROGRESS_SECONDS:
            self._show_progress()

    def finish(self) -> None:
        counts = {_WORDS[outcome]: count for outcome, count in sorted(self._counts.items())}
        if self._json:
            show(as_json({"kind": self._kind, "counts": {word.replace(" ", "_"): n for word, n in counts.items()}}))
        else:
            listed = ", ".join(f"{count:,} {word}" for word, count in counts.items())
            show(f"{self._kind.capitalize()}s: {listed or 'none'}.")
        if self._paused:
            note(f"Interrupted threads: {self._paused:,}. `stepwell runs --state paused` lists their runs.")

    def _show_progress(self) -> None:
        self._shown_at = time.monotonic()
        note(f"{self._counts.total():,} of {self._total:,} {self._kind}s")
