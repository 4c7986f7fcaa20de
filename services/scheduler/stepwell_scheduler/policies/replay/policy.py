"""Stores each finished model call's reply, and gives it back when its node starts again and asks the same."""

import contextlib
import functools
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.errors import GraphBubbleUp

from stepwell._wire.ids import digest
from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.identity import CallKeys, TaskRun
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.strands import current_strand
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.concurrency.blocking import wait
from stepwell_scheduler.context.run_context import AgentSpec, RunContext
from stepwell_scheduler.policies.policy import Links, Policy, Services
from stepwell_scheduler.policies.replay import forms
from stepwell_scheduler.policies.tracing.steps import StepTracer
from stepwell_scheduler.storage.replies import MAX_REPLY_BYTES, Place


def _keys(run: RunContext, services: Services) -> CallKeys:
    return CallKeys()


def would_replay(call: ModelCall, services: Services) -> bool:
    """Say whether a stored reply answers the call as it now stands."""
    if (task_id := call.site.durable_task_id) is None:
        return False
    task, visit = TaskRun.of(call)
    key = digest(*services.per_run(_keys).of(call.run).peek(call, forms.request_of(call)))
    return call.run.checkpoints.replies.holds(task_id, task or task_id, visit, key)


class ModelReplay(Policy):
    """Sees each call as the graph made it, and each reply as the graph gets it, so a replay passes no other policy.

    A replay sets `call.replies` and `call.step.replayed`, and its result is None. An error that led the node to a
    later reply, as to that of a fallback, is raised again. Otherwise the node would go on with another text.
    """

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._keys = services.per_run(_keys)
        self._tracer = StepTracer(agent, services)

    def links(self) -> Links:
        return Links(model=self._replay_model, internal=self._replay_embedding, tool=_around_tool, child=_after_replies)

    async def _replay_model(self, call: ModelCall, next: Next) -> Any:
        for outer in call.ancestors():
            outer.has_inner_work = True
        return await self._replay(call, next)

    async def _replay_embedding(self, call: ModelCall, next: Next) -> Any:
        return await (self._replay(call, next) if call.verbatim and call.is_replayable else next())

    async def _replay(self, call: ModelCall, next: Next) -> Any:
        if (task_id := call.site.durable_task_id) is None:
            return await next()
        run, keys = call.run, self._keys.of(call.run)
        task, visit = TaskRun.of(call)
        replies, scope = run.checkpoints.replies, task or task_id
        # The tracer retracts the text of a node's own earlier attempt. This retry is of something around the node.
        if (dropped := replies.enter(task_id, scope, visit)) and call.site.node_attempt == 1:
            run.events.reset(call.site.namespace, dropped)
        request, strand = forms.request_of(call), current_strand()
        # A strand only chooses among equal calls, so a call that has moved to another one is still replayed.
        asker = digest(request, repr(strand and strand.path))[:8]
        key = keys.draw(call, request, replies.occurrences(task_id, scope, asker))
        tool_calls = [outer.step.call_id for outer in call.ancestors() if outer.step.call_id]
        place = Place(task_id, scope, visit, digest(key.fingerprint, key.occurrence), asker, key.occurrence, tool_calls)
        if (stored := replies.find(place)) and (outcome := forms.from_bytes(stored.data)):
            call.shown = replies.take(stored)
            call.step.replayed = call.refunded = True
            if call.shown:
                self._tracer.note_shown(call, stored.step_id)
            else:
                replies.add(place, call.step.id, b"")
            return await self._tracer.trace(call, functools.partial(_repeat, call, outcome))
        try:
            result = await next()
        except BaseException as error:
            if isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
                replies.note_failure(place, call.step.id, forms.failure_to_bytes(error))
            else:
                keys.vacate(key)
            raise
        # Calls that are made side by side have been replayed by now, so the rest belongs to a way not taken again.
        if unasked := replies.take_unasked(task_id, scope):
            run.events.reset(call.site.namespace, unasked)
        if call.replies and call.is_replayable:
            _store(call, functools.partial(replies.add, place, call.step.id))
        return result


def _store(call: ModelCall, add: functools.partial[bool]) -> None:
    if (data := forms.to_bytes(call.replies, call.run.checkpoints.cache.values.shadows)) is None:
        call.decide("replay", "the reply holds an object that cannot be stored, so it will not be replayed")
    elif not add(data):
        call.decide(
            "replay", f"this superstep has stored {MAX_REPLY_BYTES >> 20} MiB of replies, and has room for no more"
        )
    call.run.events.send_within()


async def _repeat(call: ModelCall, outcome: list[BaseMessage] | Exception) -> None:
    if isinstance(outcome, Exception):
        raise outcome
    call.replies = outcome


async def _around_tool(call: ToolCall, next: Next) -> Any:
    try:
        return await (_after_replies(call, next) if call.hosted or call.effect not in ("read", "local") else next())
    finally:
        if call.step.replayed:
            call.run.checkpoints.replies.let_stand(call.step.call_id)


async def _after_replies(call: Call, next: Next) -> Any:
    """A write may rest on a reply. If a crash lost that, the model would word the write anew."""
    # A commit that fails stops the run, which the links further in find.
    with contextlib.suppress(Exception):
        await wait(call.run.checkpoints.committer.flush_replies())
    return await next()
