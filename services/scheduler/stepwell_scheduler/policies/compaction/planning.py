"""Decides when to summarise, and how far."""

from dataclasses import dataclass
from typing import Any, Self

from stepwell._config.memory import MemorySettings
from stepwell_scheduler.calls.providers import output_cap
from stepwell_scheduler.policies.compaction.view import View


@dataclass(frozen=True, slots=True)
class Plan:
    """The limits that one request must keep, given its model's window and the agent's settings."""

    settings: MemorySettings
    window: int
    limit: float
    """The most that a request may hold. The rest is for the reply, and for the estimate's error."""

    @classmethod
    def of(cls, settings: MemorySettings, window: int, model: Any, options: dict[str, Any]) -> Self:
        reply = output_cap(model, options) or 0
        return cls(settings, window, window - min(max(reply, window / 10), window / 2))

    @property
    def result_tokens(self) -> float:
        return min(self.settings.max_result_tokens or self.window / 4, self.limit)

    def next_cut(self, view: View, tokens: int) -> int:
        """`tokens` is the estimate of the whole request. Gives the view's own cut if it is not time yet."""
        settings, turns = self.settings, [cut for cut in view.conversation.turns if cut >= view.cut]
        old_turns = len(turns) - settings.keep_turns
        cut = turns[old_turns] if old_turns > 0 else view.cut
        threshold = min(settings.threshold * self.window, self.limit)
        if tokens <= threshold:
            return cut if settings.every_turns and old_turns >= settings.every_turns else view.cut
        # Half the room is left free, so that the next summary is some way off.
        sizes = view.sizes()
        allowed, count = max(threshold - (tokens - sum(sizes)), 0) / 2, cut - view.cut
        remaining = sum(sizes[count:])
        while remaining > allowed and count < len(sizes) - 1:
            remaining -= sizes[count]
            count += 1
        # Where what cannot be summarised is past the threshold by itself, each call would ask for a summary.
        return view.cut + count if tokens > self.limit or sum(sizes[:count]) >= self.window / 10 else view.cut


def window_of(model: Any) -> int | None:
    return (getattr(model, "profile", None) or {}).get("max_input_tokens")
