"""Prints a run's events as text that a person can follow."""

from stepwell import Event, EventKind
from stepwell._cli.formatting import as_text
from stepwell._cli.terminal import note, one_line, show


class Transcript:
    """Streams one model's reply at a time. Those that run beside it wait their turn, or their words would mix."""

    def __init__(self) -> None:
        self.replies: dict[str, list[str]] = {}
        """The pieces of each model step that was not abandoned."""
        self._queue: list[str] = []
        """The steps whose text is not all printed. The first is being streamed."""
        self._ended: set[str] = set()
        self._mid_line = False

    def take(self, event: Event) -> None:
        match event.kind:
            case EventKind.TOKEN:
                self._add(event.step_id, event.text)
            case EventKind.STEP:
                self._ended.add(event.step_id)
                self._advance()
                if event.data["kind"] == "tool":
                    how = "failed" if event.data.get("error") else "replayed" if event.data.get("replayed") else ""
                    self.remark(f"tool {event.data['name']} {event.data.get('verdict', how)}")
            case EventKind.CUSTOM:
                self.remark(as_text(event.data))
            case EventKind.NOTICE:
                self.remark(f"{event.data['source']}: {event.data['message']}")
            case EventKind.RESET:
                self._discard_steps(set(event.data["step_ids"]))
            case EventKind.GAP:
                self.remark("some of this run's events have expired, so text may be missing")

    def remark(self, text: str) -> None:
        self._end_line()
        note(f"[{one_line(text)}]")

    def has_shown(self, reply: str) -> bool:
        return any("".join(pieces).strip() == reply.strip() for pieces in self.replies.values())

    def close(self) -> None:
        self._ended.update(self._queue)
        self._advance()

    def _add(self, step: str, text: str) -> None:
        if step not in self._queue:
            self._queue.append(step)
            self.replies[step] = []
        self.replies[step].append(text)
        if step == self._queue[0]:
            self._print(text)

    def _advance(self) -> None:
        while self._queue and self._queue[0] in self._ended:
            del self._queue[0]
            self._end_line()
            if self._queue:
                self._print("".join(self.replies[self._queue[0]]))

    def _discard_steps(self, steps: set[str]) -> None:
        printed = steps & (self.replies.keys() - self._queue[1:])
        advice = "; discard the reply that was cut off" if printed else ""
        self.remark(f"the run went back to its last checkpoint{advice}")
        self._queue[1:] = [step for step in self._queue[1:] if step not in steps]
        self._ended |= steps
        self._advance()
        self._ended -= steps
        self.replies = {step: text for step, text in self.replies.items() if step not in steps}

    def _print(self, text: str) -> None:
        if text:
            show(text, end="")
            self._mid_line = not text.endswith("\n")

    def _end_line(self) -> None:
        if self._mid_line:
            self._print("\n")
