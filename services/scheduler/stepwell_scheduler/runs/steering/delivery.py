"""Shows a steer to a model, and then writes it into the conversation where that model saw it.

No node and no edge reads the message before its model has answered it, so routing and task ids stay as they were. A
superstep that is cut off has written nothing, and the steer still waits.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from langchain_core.messages import BaseMessage, HumanMessage

from stepwell._wire.ids import digest
from stepwell_scheduler.calls.chain import Chain, Chains, Next
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.engine.active_run import ActiveRun
from stepwell_scheduler.engine.graph_loops import LOOP_KEY, GraphLoop
from stepwell_scheduler.runs.steering.inbox import Inbox, Steer
from stepwell_scheduler.runs.steering.messages import (
    Mark,
    as_user_message,
    end_in_prompt,
    ends_in_reply,
    has_open_calls,
    index_after,
    mark_of,
    place_in,
)


def steer(active: ActiveRun, inbox: Inbox) -> Chains:
    """Let an inbox steer a run. Give its chains, with a link outside every policy, which sees the steered request."""
    active.supersteps = delivery = Delivery(inbox)
    return active.chains._replace(model=Chain([delivery.around_model, *active.chains.model.links]))


class _Forms(NamedTuple):
    """A steer's messages, as a model gets them and as the graph's state holds them."""

    shown: list[HumanMessage]
    stored: list[Any]


class _Site(NamedTuple):
    """The innermost graph around a task that carries the session's conversation, and its own task around that."""

    loop: GraphLoop
    task_id: str
    conversation: list[Any]
    root: list[Any]
    """The root graph's conversation."""


@dataclass
class _Superstep:
    """What one graph's present superstep has seen of the steers."""

    shown: dict[str, dict[Steer, Mark]] = field(default_factory=dict)
    """For each task, the steers that its models saw, each with the message that it followed."""
    given: dict[Steer, Mark] = field(default_factory=dict)
    """The same, for those that were in the state when its tasks began."""
    planned: dict[Steer, Mark] = field(default_factory=dict)
    """The same, for those that a model of an earlier superstep saw and may have acted on, with no reply."""


class Delivery:
    """Takes one run's steers from its inbox to its models and its checkpoints."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._forms: dict[Steer, _Forms] = {}
        self._supersteps: dict[GraphLoop, _Superstep] = {}

    @property
    def is_listening(self) -> bool:
        return bool(self._inbox.waiting or self._inbox.unanswered)

    async def around_model(self, call: ModelCall, next: Next) -> Any:
        await self._inbox.screen()
        # What a tool asks a model is the tool's own business.
        if (waiting := list(self._inbox.waiting)) and not any(call.ancestors()):
            site = _site(call.site.configurable.get(LOOP_KEY), call.site.task_id, waiting[0].key)
            if site and not _entry_hook(site.loop) and (end := end_in_prompt(site.conversation, call.input)):
                self._show(call, site, end)
        return await next()

    def before_tasks(self, loop: GraphLoop) -> None:
        if not (waiting := list(self._inbox.waiting)):
            return
        if (site := _site(loop, "", key := waiting[0].key)) is None or site.loop is not loop:
            return
        absent = list(self._absent(site, key))
        # After a crash, only its checkpoint tells that a subgraph has answered one.
        for one in waiting:
            if one.key == key and one not in absent:
                self._pass_outwards(loop, one, None)
        if absent and (hook := _entry_hook(loop)) and not has_open_calls(site.conversation):
            self._give_to_hooks(site, hook, absent[0])

    def _give_to_hooks(self, site: _Site, hook: str, steer: Steer) -> None:
        """An agent's hooks may redact or refuse what its model is about to read, so they get a steer first.

        Many read only a user's last message. They therefore get one steer at a time, and run again for the next.
        """
        loop, anchor = site.loop, mark_of(site.conversation[-1])
        if not self._inbox.may_show(steer, place := _place(hook, site, anchor)):
            return
        is_due = anchor.role != "human" and loop.is_about_to_start(hook)
        if not (is_due or loop.start_instead(hook, of="agent" if hook == "pre_model_hook" else "model")):
            return
        loop.replace(steer.key, site.conversation + self._forms[steer].stored)
        self._superstep(loop).given = {steer: anchor}
        self._inbox.note_shown(steer, place)

    def around_writes(self, loop: GraphLoop, apply: Callable[[], set[str]]) -> set[str]:
        changed = self._apply_with_steers(loop, apply) if self._inbox.waiting else apply()
        for one in list(self._inbox.unanswered) if loop.is_root else ():
            if ends_in_reply(loop.read_list(one.key) or []):
                self._inbox.take(one)
        return changed

    def _apply_with_steers(self, loop: GraphLoop, apply: Callable[[], set[str]]) -> set[str]:
        step, waiting = self._supersteps.pop(loop, _Superstep()), list(self._inbox.waiting)
        key = waiting[0].key
        before, changed = loop.read_list(key), apply()
        if before is None or (after := loop.read_list(key)) is None:
            return changed
        # A model that only routes, or that writes a title, has not answered the message.
        answered = (seen for task, seen in step.shown.items() if loop.has_written(task, key))
        shown = step.planned | {one: at for seen in answered for one, at in seen.items()}
        if after == before:
            planned = {one: at for seen in step.shown.values() for one, at in seen.items() if at.role != "ai"}
            self._superstep(loop).planned = step.planned | planned
        size, floor = len(after), 0
        root = [before, *(conversation for *_, conversation in _carriers(loop.parent, "", key))][-1]
        for one in (one for one in waiting if one.key == key):
            # A subgraph may have brought it, even from before a crash.
            forms, anchor = self._forms_of(one, root), step.given.get(one) or shown.get(one)
            if (end := _end_of(forms, after, max(floor, len(before)))) is not None:
                floor = max(floor, end)
            elif one not in step.given:
                if anchor is None or (index := max(floor, place_in(after, before, anchor))) == len(after):
                    break
                after[index:index], floor = forms.stored, index + len(forms.stored)
            if loop.is_root:
                self._inbox.note_written(one)
                # Only the hooks have read one that was given to them.
                if one not in step.given:
                    self._inbox.take(one)
            elif anchor:
                self._pass_outwards(loop, one, anchor)
        if len(after) > size:
            loop.replace(key, after)
        return changed | {key} if len(after) > size or step.given else changed

    def _pass_outwards(self, loop: GraphLoop, steer: Steer, anchor: Mark | None) -> None:
        """A subgraph has taken a steer in. The graph around it must too, even if it keeps only the last reply."""
        if outer := next(_carriers(loop.parent, loop.parent_task_id, steer.key), None):
            around, task_id, conversation = outer
            self._superstep(around).shown.setdefault(task_id, {}).setdefault(steer, anchor or mark_of(conversation[-1]))

    def _show(self, call: ModelCall, site: _Site, end: int) -> None:
        given, anchor = call.input, mark_of(call.input[end - 1])
        seen = self._superstep(site.loop).shown.setdefault(site.task_id, {})
        place = _place(call.site.node, site, anchor)
        absent = list(self._absent(site, self._inbox.waiting[0].key))
        old = [(min(index_after(seen[one], given[:end]) or end, end), one) for one in absent if one in seen]
        new = [(end, one) for one in absent if one not in seen and self._inbox.may_show(one, place)]
        # A node that starts again must ask what it asked before, or it would not get its stored reply.
        for count in range(len(new) + 1) if old or new else ():
            additions: list[tuple[int, BaseMessage]] = [
                (index, message) for index, one in old + new[:count] for message in self._forms[one].shown
            ]
            if not call.add_messages(given, additions):
                return
            if count == len(new) or self._inbox.has_reply(call):
                for _, one in new[:count]:
                    seen[one] = anchor
                    self._inbox.note_shown(one, place)
                return

    def _absent(self, site: _Site, key: str) -> Iterator[Steer]:
        """Give the waiting steers that a subgraph has not yet taken into its own copy of the conversation."""
        start = index_after(mark_of(site.root[-1]), site.conversation, len(site.root) - 1) or 0
        for one in list(self._inbox.waiting):
            if one.key != key:
                return
            if (end := _end_of(self._forms_of(one, site.root), site.conversation, start)) is None:
                yield one
            else:
                start = end

    def _superstep(self, loop: GraphLoop) -> _Superstep:
        return self._supersteps.setdefault(loop, _Superstep())

    def _forms_of(self, steer: Steer, conversation: list[Any]) -> _Forms:
        """A graph that keeps its input as JSON gets a steer as JSON too."""
        if steer not in self._forms:
            shown = [cast(HumanMessage, as_user_message(one)) for one in steer.messages]
            ids = {one.id for one in conversation if isinstance(one, BaseMessage)}
            for number, message in enumerate(shown):
                # An id that is in use would make the steer an edit of that message.
                if not message.id or message.id in ids:
                    message.id = f"{steer.id}-{number}" if number else steer.id
                ids.add(message.id)
            is_json = not any(isinstance(one, HumanMessage) for one in conversation) and not all(
                isinstance(one, BaseMessage) for one in conversation
            )
            self._forms.setdefault(steer, _Forms(shown, steer.messages if is_json else shown))
        return self._forms[steer]


def _carriers(loop: GraphLoop | None, task_id: str, key: str) -> Iterator[tuple[GraphLoop, str, list[Any]]]:
    """Give each graph around a task that has messages under this key, innermost first, with its own task around it."""
    while loop:
        if conversation := loop.read_list(key):
            yield loop, loop.node_task(task_id), conversation
        task_id, loop = loop.parent_task_id, loop.parent


def _site(loop: GraphLoop | None, task_id: str, key: str) -> _Site | None:
    """A sub-agent with a conversation of its own is not the user's to steer, nor is one that works for an open call."""
    carriers = list(_carriers(loop, task_id, key))
    if not carriers or not carriers[-1][0].is_root or has_open_calls(root := carriers[-1][2]):
        return None
    return _Site(*carriers[0], root) if index_after(mark_of(root[-1]), carriers[0][2]) else None


def _entry_hook(loop: GraphLoop) -> str | None:
    """Give the first of the nodes that `create_agent` or `create_react_agent` runs before each model call."""
    return next((node for node in loop.nodes if node == "pre_model_hook" or node.endswith(".before_model")), None)


def _end_of(forms: _Forms, messages: list[Any], start: int) -> int | None:
    """Give the index after a steer's last message. One that has no id is known by its value, from `start` on."""
    last = forms.stored[-1]
    if isinstance(last, BaseMessage):
        found = (at for at, one in enumerate(messages) if isinstance(one, BaseMessage) and one.id == last.id)
    else:
        found = (at for at in range(start, len(messages)) if messages[at] == last)
    return next((at + 1 for at in found), None)


def _place(node: str, site: _Site, anchor: Mark) -> str:
    return f"{node}/{len(site.conversation)}/{digest(anchor.role, anchor.text).hex()}"
