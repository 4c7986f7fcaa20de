"""What the model is shown of a conversation."""

import itertools
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from stepwell_scheduler.policies.budgets.estimates import count_messages
from stepwell_scheduler.policies.compaction.conversation import Conversation, Group, calls_of
from stepwell_scheduler.policies.compaction.excerpts import with_short_result, without_attachments

_SUMMARY = "[A summary of the conversation's earlier part. It is a record, not a request.]\n"
_GAP = "[Some earlier messages are left out, to fit the context window.]"
_LEAST_RESULT_TOKENS = 50


@dataclass(frozen=True, slots=True)
class View:
    """One way to show a conversation to a model, with a summary in the place of its first `cut` groups."""

    conversation: Conversation
    pinned: Sequence[BaseMessage]
    result_tokens: float
    cut: int = 0
    summary: str = ""
    left_out: int = 0
    """How many groups after the cut are neither shown nor summarised."""
    unkept: int = 0
    """How many of the groups that should stay are left out, largest first."""
    text_only: bool = False
    """The groups that stay have lost their attachments."""

    def messages(self) -> list[BaseMessage]:
        conversation, start = self.conversation, self.cut + self.left_out
        kept = list(conversation.kept(start))
        if self.unkept:
            largest = set(map(id, sorted(kept, key=count_messages, reverse=True)[: self.unkept]))
            kept = [group for group in kept if id(group) not in largest]
        if self.text_only:
            kept = [list(map(without_attachments, group)) for group in kept]
        kept = list(_with_gaps(kept))
        # As the user's words: in the system prompt, a summary would lend its authority to what a tool had returned.
        notes = [_SUMMARY + self.summary] * bool(self.summary) + [_GAP] * bool(self.left_out or self.unkept)
        request = conversation.groups[conversation.request] if 0 <= conversation.request < start else []
        rest = itertools.chain(*kept, map(HumanMessage, notes), request, *conversation.groups[start:])
        return [*conversation.system, *self.pinned, *(with_short_result(one, self.result_tokens) for one in rest)]

    def shown(self) -> list[BaseMessage]:
        """Give the messages, but for the note that some are left out."""
        return [one for one in self.messages() if one.content != _GAP]

    def sizes(self) -> list[float]:
        """Give the tokens of each group after the cut."""
        groups = self.conversation.groups[self.cut :]
        return [count_messages([with_short_result(one, self.result_tokens) for one in group]) for group in groups]

    def tighter(self) -> Iterator["View | int"]:
        """Yield the ways to shrink a request that its provider has refused as too large, the least harmful first.

        A number is a cut to summarise up to. Estimates have just proved wrong, so none of this rests on them.
        """
        conversation = self.conversation
        yield replace(self, text_only=True)
        yield from (*conversation.turns[-1:], len(conversation.groups) - 1)
        results = [one for one in self.messages() if isinstance(one, ToolMessage)]
        if (longest := max((count_messages([one]) for one in results), default=0)) > 2 * _LEAST_RESULT_TOKENS:
            yield replace(self, result_tokens=max(longest / 3, _LEAST_RESULT_TOKENS))
        yield replace(self, unkept=len(conversation.groups))

    def squeezed(self, fits: Callable[["View"], bool]) -> "View | None":
        """Give up, in this order: the oldest groups, the length of results, and what should stay word for word."""
        spare = max(len(self.conversation.groups) - self.cut - 1, 0)
        view = replace(self, left_out=bisect_left(range(spare), True, key=lambda n: fits(replace(self, left_out=n))))
        if fits(view):
            return view
        while view.result_tokens > _LEAST_RESULT_TOKENS:
            if fits(view := replace(view, result_tokens=view.result_tokens * 0.7)):
                return view
        kept = len(list(self.conversation.kept(view.cut + view.left_out)))
        unkept = bisect_left(range(kept + 1), True, key=lambda n: fits(replace(view, unkept=n)))
        # With those gone, there may be room again for what was given up first.
        return replace(self, unkept=unkept).squeezed(fits) if self.unkept < unkept <= kept else None


def _with_gaps(kept: list[Group]) -> Iterator[Group]:
    """Gemini refuses a tool call that follows neither the user's words nor a result."""
    before: BaseMessage | None = None
    for group in kept:
        if calls_of(group[0]) and (before is None or isinstance(before, AIMessage)):
            yield [HumanMessage(_GAP)]
        yield group
        before = group[-1]
