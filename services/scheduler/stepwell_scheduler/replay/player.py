"""Answers each of a graph's calls from a recording."""

import asyncio
import json
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NoReturn

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, Op, PutOp, Result, SearchItem
from langgraph.types import Interrupt

from stepwell._config import Settings
from stepwell.agents._children import AgentResult
from stepwell.testing import ScriptedChatModel
from stepwell.v1 import recording_pb2 as pb
from stepwell.v1.journal_pb2 import CallOutcome
from stepwell.v1.run_pb2 import RUN_STATE_FAILED
from stepwell_scheduler import plain
from stepwell_scheduler.calls import outcomes
from stepwell_scheduler.calls.call import Call, ChildCall
from stepwell_scheduler.calls.chain import Chain, Chains, Next
from stepwell_scheduler.calls.identity import TaskRun
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.concurrency.blocking import is_blocking, run_blocking
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.context.stop_signal import Stopped
from stepwell_scheduler.engine.active_run import ActiveRun, current_config
from stepwell_scheduler.engine.agents import Agent
from stepwell_scheduler.engine.langchain_calls import store_call
from stepwell_scheduler.engine.store import ttl_config_of
from stepwell_scheduler.policies.tracing.exchanges import kind_of, runs_in_a_replay
from stepwell_scheduler.replay.differences import Divergence, essence, explain
from stepwell_scheduler.replay.offline import offline_context
from stepwell_scheduler.replay.steers import RecordedInbox
from stepwell_scheduler.replay.tape import Tape, Track
from stepwell_scheduler.runs.steering.delivery import steer

_CALLS = {
    pb.EXCHANGE_KIND_MODEL: ("the call to the model", "messages"),
    pb.EXCHANGE_KIND_TOOL: ("the call to the tool {}", "arguments"),
    pb.EXCHANGE_KIND_STORE: ("the store's {}", "request"),
    pb.EXCHANGE_KIND_CHILD: ("the child run of {}", "input"),
}
_BRANCH_SECONDS = 2.0
"""How long a call that a failed run's recording lacks leaves the other branches to fail again."""


class Player:
    """Stands in for a run's policies and its child runs, and notes where today's graph departs from the recording."""

    def __init__(self, tape: Tape, agent: Agent, settings: Settings, bridge: Bridge, *, ignore_prompts: bool) -> None:
        self.agent = agent
        self.settings = settings
        chains = Chains(Chain([self._play_model]), Chain([self._refuse]), Chain([self._play_tool]), Chain(), Chain())
        self.active = ActiveRun(offline_context(tape.run.id, agent.spec, bridge), chains, settings.tools, bridge)
        self.active.chains = steer(self.active, RecordedInbox(tape))
        self.active.refuse_unrecorded = self._refuse_unrecorded
        self.divergence: Divergence | None = None
        self.unrecorded = False
        """The divergence is a call of a kind that no recording holds."""
        self.ran_out = False
        """The divergence is a call beyond the recording's last of its kind."""
        self._tape = tape
        self._failed = tape.run.state == RUN_STATE_FAILED
        self._ignore_prompts = ignore_prompts
        self._round = 0

    @property
    def played(self) -> int:
        return sum(track.task is not None and track.exchange.kind in _CALLS for track in self._tape.tracks)

    def run_settings(self) -> dict[str, Any]:
        return next(map(self._tape.got, self._tape.unplayed([pb.EXCHANGE_KIND_SETTINGS])), {})

    def answers(self, interrupts: Sequence[Interrupt]) -> dict[str, Any]:
        """Give the recorded answers to these interrupts, by id."""
        self._round += 1
        found, wanted = {}, pb.Exchange(kind=pb.EXCHANGE_KIND_ANSWER)
        for loosely in (False, True):
            for one in (one for one in interrupts if one.id not in found):
                track, fits = self._tape.play(wanted, _plain(one.value), object(), None, loosely=loosely)
                if track and fits:
                    found[one.id] = self._tape.got(track)
        return found

    def refuse_stray_call(self) -> None:
        found = "Today's graph calls a model or a tool on a bare thread, where no call is recorded."
        self.divergence = self.divergence or self.at_this_step(Divergence.plain(found))
        raise RuntimeError(found)

    def leftover(self) -> Divergence | None:
        if not (left := self._tape.unplayed(_CALLS)):
            return None
        missed = left[0].exchange
        return self.at_this_step(Divergence.plain(f"Today's graph does not make {_describe(missed)}.", missed.node))

    def at_this_step(self, divergence: Divergence) -> Divergence:
        return divergence._replace(step=self.played + 1)

    def play(self, call: Call) -> Any:
        """Give what the call got, or raise what it raised. For a tool that may be a CallOutcome."""
        if self.divergence is not None and not self._failed:
            raise Stopped
        kind = kind_of(call)
        wanted, asked = pb.Exchange(kind=kind, name=call.step.name, node=call.step.node), _plain(call.input)
        task, visit = TaskRun.of(call)
        loosely = self._ignore_prompts and kind == pb.EXCHANGE_KIND_MODEL
        track, fits = self._tape.play(wanted, asked, task or "", (self._round, visit), loosely=loosely)
        if track is None or not fits:
            self._diverge(wanted, asked, track)
        got = self._tape.got(track)
        return outcomes.restore(got, None) if isinstance(got, CallOutcome) and not isinstance(call, ToolCall) else got

    async def arun(self, agent: str, input: Any, key: str | None, context: Any) -> AgentResult:
        call = ChildCall(self.active.context, self.active.call_site(current_config()), agent, input)
        return AgentResult(**await self._play_in_a_branch(call))

    def run(self, agent: str, input: Any, key: str | None, context: Any) -> AgentResult:
        return run_blocking(self.arun(agent, input, key, context))

    async def _play_in_a_branch(self, call: Call) -> Any:
        """A failure cuts off the calls of parallel branches, which are then not in the recording."""
        try:
            return self.play(call)
        except Stopped:
            if self._failed and is_blocking():
                time.sleep(_BRANCH_SECONDS)  # noqa: ASYNC251
            elif self._failed:
                await asyncio.sleep(_BRANCH_SECONDS)
            raise

    async def _play_model(self, call: ModelCall, next: Next) -> Any:
        got = await self._play_in_a_branch(call) or {"content": ""}
        first, *others = (
            AIMessage(**{name: reply[name] for name in AIMessage.model_fields if name in reply and name != "type"})
            for reply in (got if isinstance(got, list) else [got])
        )
        if call.verbatim:
            call.replies = [first, *others]
            return None
        call.model, call.options, call.detached = ScriptedChatModel(lambda _: first), {}, True
        result = await next()
        call.replies += others
        return result

    async def _play_tool(self, call: ToolCall, next: Next) -> Any:
        if runs_in_a_replay(call):
            return await next()
        got = await self._play_in_a_branch(call)
        if isinstance(got, CallOutcome):
            return outcomes.replay(call, got)
        return got if isinstance(got, str) else ToolMessage(**got | {"tool_call_id": call.model_call_id or ""})

    def _diverge(self, wanted: pb.Exchange, asked: Any, expected: Track | None) -> NoReturn:
        if expected is None:
            found = Divergence.plain(f"The recording does not have {_describe(wanted)}.")
        elif _describe(wanted) != _describe(expected.exchange):
            other = _describe(expected.exchange)
            found = Divergence.plain(f"Today's graph makes {_describe(wanted)}, in place of {other}.")
        else:
            explained = explain(_describe(wanted), _CALLS[wanted.kind][1], self._tape.asked(expected), asked)
            found = explained or Divergence.plain(f"Today's graph makes {_describe(wanted)} out of its turn.")
        if self.divergence is None:
            self.divergence, self.ran_out = self.at_this_step(found._replace(node=wanted.node)), expected is None
        raise Stopped

    async def _refuse(self, call: ModelCall, next: Next) -> NoReturn:
        self._refuse_unrecorded(f"a call to the model {call.step.name}")

    def _refuse_unrecorded(self, request: str) -> NoReturn:
        if self.divergence is None:
            text = f"Today's graph makes {request}, whose reply no recording holds."
            node = self.active.call_site(current_config()).node
            self.divergence, self.unrecorded = self.at_this_step(Divergence.plain(text, node)), True
        raise Stopped


class RecordedStore(BaseStore):
    """A store that answers reads from the recording. Writes go nowhere: a later read gets what it got in the run."""

    supports_ttl = True

    def __init__(self, player: Player) -> None:
        self.ttl_config = ttl_config_of(player.settings.store)
        self._player = player

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return [None if isinstance(op, PutOp) else self._read(op) for op in ops]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return self.batch(ops)

    def _read(self, op: Op) -> Result:
        got = self._player.play(store_call(self._player.active, op))
        if isinstance(op, ListNamespacesOp):
            return [tuple(labels) for labels in got]
        return (got and Item(**_item(got))) if isinstance(op, GetOp) else [SearchItem(**_item(one)) for one in got]


def _describe(exchange: pb.Exchange) -> str:
    return _CALLS[exchange.kind][0].format(exchange.name) + f" in the node {exchange.node}" * bool(exchange.node)


def _plain(value: Any) -> Any:
    return essence(json.loads(plain.to_json(value)))


def _item(fields: dict[str, Any]) -> dict[str, Any]:
    times = {name: datetime.fromisoformat(fields[name]) for name in ("created_at", "updated_at")}
    return fields | times | {"namespace": tuple(fields["namespace"])}
