"""Reads a session as the playground shows it, and cuts that into the items that a page keeps or replaces."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from stepwell._wire.ids import digest
from stepwell.errors import AssistantNotFound, PermissionDenied, RunNotFound
from stepwell.v1 import run_pb2
from stepwell.v1.assistant_pb2 import GetAssistantGraphRequest, GetAssistantGraphResponse
from stepwell.v1.run_pb2 import Run
from stepwell.v1.scheduler_pb2 import ListRunsRequest
from stepwell.v1.session_pb2 import GetStateRequest, Session
from stepwell.v1.tool_pb2 import ListToolCallsRequest
from stepwell_observer.console import formatting, messages
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.inbox import Card
from stepwell_observer.console.playground.layout import Layout
from stepwell_observer.console.playground.progress import Progress
from stepwell_observer.console.run_actions import read_run
from stepwell_observer.console.runs import read_page
from stepwell_observer.console.visitor import current_visitor

UNDER_WAY = (run_pb2.RUN_STATE_QUEUED, run_pb2.RUN_STATE_RUNNING)

_CONTINUABLE = (run_pb2.RUN_STATE_PAUSED, run_pb2.RUN_STATE_FAILED)
_FOR_A_PERSON = (run_pb2.RUN_REASON_APPROVAL, run_pb2.RUN_REASON_OUTCOME_UNKNOWN)
_LATEST_MESSAGES = 100
_LATEST_RUNS = 20
_MOST_CHILDREN = 100


class Item(NamedTuple):
    """Names a macro of `playground/items.html`, and its arguments. The key changes whenever its markup should."""

    key: str
    macro: str
    arguments: tuple[Any, ...]


@dataclass
class Scene:
    """Holds a session's state and its latest run. The default is for a session that has yet to begin."""

    run: Run = field(default_factory=Run)
    transcript: list[messages.Message] = field(default_factory=list)
    earlier: int = 0
    """How many messages come before the transcript."""
    rest: str = ""
    """The JSON of the state's other keys."""
    children: list[Run] = field(default_factory=list)
    """The runs below it, at any depth."""
    cards: list[Card] = field(default_factory=list)
    next_nodes: list[str] = field(default_factory=list)

    def regions(self, progress: Progress, layout: Layout) -> dict[str, list[Item]]:
        """Return the items of each of the page's live elements, by its id."""
        run, path = self.run, progress.path
        stop = (run.id, run.segment, run.state, run.reason)
        is_open = run.state in UNDER_WAY
        steps = sum(one.usage.steps for one in (run, *self.children))
        usage = (steps, formatting.tokens(run), formatting.usd(run))
        # A run that has paused between two nodes, or that did not tell of their starts, is at those that are next.
        at = path.open or {(node,) for node in self.next_nodes if run.state in _CONTINUABLE}
        marks = (sorted(path.ended.items()), sorted(path.edges), sorted(at), run.state)
        return {
            "said": list(_distinct(self._said(progress))),
            "inbox": [_item("card", card.version, card) for card in self.cards],
            "asks": [_item("stop", (stop, run.interrupts), run, _ready_replies(run))] if run.id and not is_open else [],
            "status": [
                _item("status", (stop, run.activity, run.blocked_by_run_id, run.steer_run_ids, usage), run, *usage),
                *([_item("controls", (run.id, run.segment), run)] if is_open else []),
            ]
            if run.id
            else [],
            "drawing": [_item("drawing", (layout.signature, marks), layout, path, at, run)] if layout.boxes else [],
            "steps": list(self._steps(progress)),
        }

    def _steps(self, progress: Progress) -> Iterator[Item]:
        children = {one.id: _item("child", (one.id, one.state), one) for one in self.children}
        for entry in progress.entries:
            # A child takes the place of the notice that it has started.
            if entry.kind == "notice" and (id := next((id for id in children if id in entry.data["message"]), None)):
                yield children.pop(id)
            else:
                yield _item("entry", (self.run.id, entry.kind, entry.event.sequence, not entry.data), entry, self.run)
        yield from children.values()

    def _said(self, progress: Progress) -> Iterator[Item]:
        yield from self._stored
        is_open = self.run.state in UNDER_WAY
        for draft in progress.drafts(self.transcript):
            if draft.is_streamed or len(draft.place) > 1:
                yield _item("draft", (draft.message, draft.place, is_open), draft, self.run)
            else:
                yield _item("message", draft.message, draft.message)
        yield from self._folded_rest

    @cached_property
    def _stored(self) -> list[Item]:
        """The messages, or else the state's keys. One scene serves for many frames."""
        if self.transcript or not self.rest:
            earlier = [_item("earlier", self.earlier, self.earlier, self.run.session_id)] if self.earlier else []
            return earlier + [_item("message", message, message) for message in self.transcript]
        values = messages.parse(self.rest)
        return [
            _item("value", (key, one), key, one if isinstance(one, str) else messages.dump(one), isinstance(one, str))
            for key, one in (values.items() if isinstance(values, dict) else [("output", values)])
        ]

    @cached_property
    def _folded_rest(self) -> list[Item]:
        return [_item("rest", self.rest, self.rest)] if self.rest and self.transcript else []


def _ready_replies(run: Run) -> dict[str, dict[str, str]]:
    """Return the form's fields for each decision that answers all of a HumanInTheLoopMiddleware's questions."""
    replies: dict[str, dict[str, str]] = {"approve": {}, "reject": {}}
    calls = 0
    for interrupt in run.interrupts:
        match messages.parse(interrupt.value_json):
            case {"action_requests": list(actions), "review_configs": list(configs)}:
                calls += len(actions)
                allowed = [one.get("allowed_decisions", ()) if isinstance(one, dict) else () for one in configs]
                replies = {kind: fields for kind, fields in replies.items() if all(kind in one for one in allowed)}
                for kind, fields in replies.items():
                    fields[f"answer:{interrupt.id}"] = messages.dump({"decisions": [{"type": kind}] * len(actions)})
            case _:
                return {}
    return {kind.capitalize() + " all" * (calls > 1): fields for kind, fields in replies.items() if calls}


def _item(macro: str, identity: object, *arguments: Any) -> Item:
    return Item(digest(macro, ascii(identity)).hex()[:12], macro, arguments)


def _distinct(items: Iterator[Item]) -> Iterator[Item]:
    seen = Counter[str]()
    for item in items:
        seen[item.key] += 1
        yield item._replace(key=f"{item.key}-{seen[item.key]}")


async def read_graph(api: ApiClient, *names: str) -> GetAssistantGraphResponse:
    """Describe the first of these assistants or agents that exists.

    A project's handlers may let a user run what it may not read, and that is taken for a chat.
    """
    for name in filter(None, names):
        with contextlib.suppress(AssistantNotFound, PermissionDenied):
            return await api.assistants.GetAssistantGraph(GetAssistantGraphRequest(assistant_id=name))
    grants = current_visitor().grants
    return GetAssistantGraphResponse(
        takes_messages=True,
        may_steer="steer" in grants,
        input_schema_json='{"type": "object"}',
        context_schema_json="{}" if "set_context" in grants else None,
    )


async def latest_run_id(api: ApiClient, session: Session) -> str:
    """The session's `last_run_id` would miss a run that failed before it wrote anything."""
    if session.active_run_id:
        return session.active_run_id
    runs, _ = await read_page(api, ListRunsRequest(session_id=session.id, page_size=_LATEST_RUNS))
    # The newest may be a steer that was withdrawn before the run that it waited for had ended.
    return max(reversed(runs), key=lambda run: run.update_time.ToMilliseconds(), default=Run()).id


async def read_scene(api: ApiClient, session_id: str, run_id: str) -> Scene:
    run = await read_run(api, run_id) if run_id else Run(session_id=session_id)
    state = (await api.sessions.GetState(GetStateRequest(session_id=session_id))).state
    said, rest = messages.split_state(messages.parse(state.values_json))
    latest = said[-_LATEST_MESSAGES:]
    scene = Scene(run, list(map(messages.read, latest)), len(said) - len(latest), rest, await _children(api, run))
    scene.next_nodes += state.next_nodes
    if run.state == run_pb2.RUN_STATE_PAUSED and run.reason in _FOR_A_PERSON:
        calls = (await api.tools.ListToolCalls(ListToolCallsRequest(run_id=run.id))).calls
        scene.cards = [card for card in map(Card, calls) if card.is_open]
    return scene


async def _children(api: ApiClient, run: Run) -> list[Run]:
    async def read(id: str) -> Run | None:
        with contextlib.suppress(RunNotFound):
            return await read_run(api, id)
        return None

    found, level = list[Run](), [run]
    while ids := [id for one in level for id in one.child_run_ids][: _MOST_CHILDREN - len(found)]:
        level = [child for child in await asyncio.gather(*map(read, ids)) if child]
        found += level
    return found
