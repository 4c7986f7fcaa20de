"""Turns a request for a run into a new Stepwell run, or into the next segment of one that has stopped."""

import asyncio
import contextlib
import json
import uuid
from typing import Any

from langgraph.graph import START

from stepwell._auth.principal import Role
from stepwell._auth.rules import Rule
from stepwell._config.end_users import refusal
from stepwell._wire.ids import derive_session_id
from stepwell.errors import InvalidArgument, SessionBusy, SessionNotFound, Unavailable, WrongRunState
from stepwell.v1 import run_pb2
from stepwell.v1 import run_state_pb2 as state
from stepwell.v1 import scheduler_pb2 as pb
from stepwell.v1.session_pb2 import RollBackSessionRequest, Session
from stepwell_scheduler.app import pauses
from stepwell_scheduler.app.assistant_uses import check_continues, take_assistant, take_current_version
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.continuation import taken_over
from stepwell_scheduler.app.conversation.questions import are_own_repeats
from stepwell_scheduler.app.end_users.messages import check_no_forgery
from stepwell_scheduler.app.history import SessionHistory
from stepwell_scheduler.app.reader import UNDER_WAY
from stepwell_scheduler.app.runs import Batch, TurnOptions
from stepwell_scheduler.app.segments import Segment
from stepwell_scheduler.app.submission import as_accept_request
from stepwell_scheduler.app.threads import Thread, get_thread, new_thread_id
from stepwell_scheduler.app.turn_access import authorize_turn
from stepwell_scheduler.app.turn_request import TurnRequest
from stepwell_scheduler.app.webhook_targets import targets_for
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.run_config import check_config
from stepwell_scheduler.engine.users import identity_of
from stepwell_scheduler.storage.records import ROOT

_WAKING_SECONDS = 20.0


async def start_turn(
    client: ClientCall, turn: TurnRequest, batch: Batch | None = None, *, paused: Segment | None = None
) -> Segment:
    """A `batch` is as in `Runs.submit`, and is only for a turn with a thread of its own.

    With `paused`, the turn is refused unless the thread's run is still paused at the end of that segment.
    """
    await authorize_turn(client, turn)
    thread = await _thread(client, turn)
    front = thread.front.run
    if paused and (front.id, front.segment, front.state) != (paused.run_id, paused.number, run_pb2.RUN_STATE_PAUSED):
        raise WrongRunState(f"run {paused.id} no longer waits for an answer")
    await take_assistant(client, turn, thread.front.run)
    client.guard.check_agent(turn.agent)
    await client.api.router.require_local(turn.agent)
    await _screen_command(client, turn, thread.session)
    continues = turn.input is None and front.state == run_pb2.RUN_STATE_PAUSED
    if client.api.router.has_graph_for(turn.agent, front.agent_version if continues else ""):
        await _check_names(client, turn, thread.session)
    resume = turn.resume
    head, target = None, turn.checkpoint_id
    if target or turn.input is None:
        head = await (await client.checkpoints(thread.session.id)).get(ROOT)
        target = "" if head and target == head.id else target
    if not target and front.state == run_pb2.RUN_STATE_PAUSED:
        if turn.input is None:
            return await _continue(client, turn, thread, resume)
        # A graph that is resumed calls its RemoteGraph again with the first input, and says so in the config.
        if turn.configurable.get(compat.RESUMING_KEY):
            return await _continue(client, turn, thread, _parents_answers(turn, thread.front))
    if resume is not None:
        where = "at that checkpoint; run from it with no input to be asked again" if target else "to resume"
        raise WrongRunState(f"thread {thread.session.id!r} has no interrupt {where}")
    if turn.input is None and not target:
        if head is None:
            raise InvalidArgument("this thread has no state to continue from; give an input")
        if front.state == run_pb2.RUN_STATE_FAILED and head.id == thread.front.checkpoint_id:
            return await _continue(client, turn, thread, None)
        # Another run's unfinished tasks can only be started afresh, as after a rollback.
        target = head.id if head.run_id else ""
    return await _submit(client, turn, thread, target, batch)


async def _thread(client: ClientCall, turn: TurnRequest) -> Thread:
    if turn.session_id is None:
        session = Session(id=new_thread_id(str(uuid.uuid4()), temporary=not turn.keeps_session))
        if turn.request_id and turn.keeps_session:
            session.id = derive_session_id(client.caller.tenant, client.caller.user, turn.request_id)
        if client.api.authorizer.applies_to(client.caller):
            client.caller = client.caller.permit({session.id: client.caller.user}, "create_run")
        return Thread(session)
    try:
        return await get_thread(client, turn.session_id)
    except SessionNotFound:
        if not turn.creates_session:
            raise
    return Thread(Session(id=turn.session_id))


async def _screen_command(client: ClientCall, turn: TurnRequest, session: Session) -> None:
    """Checks what an end user asks for beyond an RPC's request, and edits the command to what may be run."""
    # A breakpoint lets its user act between a model's choice and the call.
    if turn.nodes or turn.interrupt_before or turn.interrupt_after or turn.sends:
        client.guard.grants.require("choose_nodes", "choose the next node, or set a breakpoint")
    if client.guard.grants.allows("write_state"):
        return
    check_no_forgery([send["input"] for send in turn.sends])
    if update := turn.update:
        if len(values := dict(update)) < len(update):
            raise refusal("write_state", "write one key twice in a command")
        agent, base = turn.agent, turn.checkpoint_id
        turn.update = await client.guard.screen_update(agent, session.id, values, base)


async def _check_names(client: ClientCall, turn: TurnRequest, session: Session) -> None:
    """LangGraph would pass over a misspelt node or key without a word."""
    keys = dict(turn.update or {}).keys()

    async def check(graph: Graph) -> None:
        for kind, named, known in (("node", turn.nodes, graph.nodes), ("key", keys, graph.stream_channels_list)):
            if unknown := set(named) - set(known):
                listed = ", ".join(name for name in known if name != START)
                raise InvalidArgument(f"the graph has no {kind} {min(unknown)!r:.80}; its {kind}s are: {listed}")

    if turn.nodes or keys:
        run = run_pb2.Run(agent=turn.agent, session_id=session.id, user_id=client.caller.end_user)
        spec = state.RunSpec(config_json=turn.config_json(), submitter=identity_of(client.caller))
        spec.context_json = json.dumps(turn.context)
        spec.assistant.CopyFrom(turn.assistant)
        client.guard.screen_context(spec)
        await client.api.graphs.verify(client.api.graphs.saver(client.caller.tenant), run, spec, check)


async def _submit(
    client: ClientCall, turn: TurnRequest, thread: Thread, checkpoint_id: str, batch: Batch | None
) -> Segment:
    await take_current_version(client, turn)
    user = turn.configurable.get("user_id")
    request = pb.SubmitRunRequest(
        agent=turn.agent,
        assistant_id=turn.assistant.id,
        input_json=json.dumps(turn.input, ensure_ascii=False),
        # A session that the request id leads to is left unnamed, so that it is refused if another user took it first.
        session_id="" if turn.session_id is None and turn.request_id and turn.keeps_session else thread.session.id,
        user_id=user if isinstance(user, str) else "",
        request_id=turn.request_id,
        if_busy=turn.if_busy,
        context_json=None if turn.context is None else json.dumps(turn.context, ensure_ascii=False),
        config_json=turn.config_json(),
        webhook_url=turn.webhook_url,
        stream=turn.streams_messages,
        durability=turn.durability,
    )
    request.delay.FromMicroseconds(round(turn.delay_seconds * 1e6))
    options = TurnOptions(turn.turn(), turn.labels_json(), ephemeral=not turn.keeps_session, assistant=turn.assistant)
    if checkpoint_id and turn.if_busy == pb.IF_BUSY_STEER:
        raise InvalidArgument("a steer adds a message to the thread as it is, so it cannot start from a checkpoint")
    if checkpoint_id:
        # Checked first, so that a request that is refused leaves the thread as it was.
        spec = as_accept_request(request, client.caller, client.settings, turn.assistant).spec
        await client.guard.screen_input(request.agent, request.session_id, spec, checkpoint_id)
        await _go_back(client, turn, thread, checkpoint_id)
    run = await client.ask(client.api.runs.submit, request, options, batch)
    return Segment(run.session_id, run.id, run.segment if turn.if_busy == pb.IF_BUSY_STEER else 1)


async def _go_back(client: ClientCall, turn: TurnRequest, thread: Thread, checkpoint_id: str) -> None:
    session, acknowledged = thread.session, turn.acknowledged
    if turn.delay_seconds:
        raise InvalidArgument("Stepwell does not support after_seconds on a run from a checkpoint")
    history = SessionHistory(client.caller, session, client.api.peers, client.api.graphs, guards_undeclared=True)
    await history.check_rewind(checkpoint_id, acknowledged)
    if run_id := session.active_run_id:
        if thread.front.run.state in UNDER_WAY and turn.if_busy in (pb.IF_BUSY_ENQUEUE, pb.IF_BUSY_REJECT):
            raise SessionBusy(f"run {run_id} is under way, so thread {session.id!r} cannot go back; wait, or cancel it")
        await client.ask(client.api.runs.cancel, pb.CancelRunRequest(run_id=run_id))
        await client.ask(client.api.runs.wait, pb.WaitRunRequest(run_id=run_id))
    back = RollBackSessionRequest(
        session_id=session.id, checkpoint_id=checkpoint_id, acknowledged_call_ids=acknowledged
    )
    await client.ask(client.api.sessions.roll_back, back, keep_attributes=True, guards_undeclared=True)


async def _continue(client: ClientCall, turn: TurnRequest, thread: Thread, resume: Any) -> Segment:
    run = thread.front.run
    check_continues(turn, run)
    if turn.delay_seconds:
        raise InvalidArgument("Stepwell does not support after_seconds on a resume")
    amendment = await _amendment(client, turn, run)
    if run.state == run_pb2.RUN_STATE_FAILED:
        run = await client.ask(client.api.runs.retry, pb.RetryRunRequest(run_id=run.id), amendment=amendment)
        return Segment(run.session_id, run.id, run.segment, thread.front.last_sequence)
    if resume is not None and run.reason == run_pb2.RUN_REASON_APPROVAL:
        await _decide(client, run, resume, amendment)
    else:
        request = pb.ResumeRunRequest(run_id=run.id, segment=run.segment)
        if pauses.is_by_id(resume):
            request.answers_json.update({id: json.dumps(one, ensure_ascii=False) for id, one in resume.items()})
        elif resume is not None:
            request.value_json = json.dumps(resume, ensure_ascii=False)
        await client.ask(client.api.runs.resume, request, amendment=amendment)
    return Segment(run.session_id, run.id, run.segment + 1, thread.front.last_sequence)


async def _amendment(client: ClientCall, turn: TurnRequest, run: run_pb2.Run) -> state.Amendment:
    """A resume brings its own options. Where it gives no config or no context, the run's stay."""
    spec, earlier = state.RunSpec(), (await client.read_run(run.id, with_spec=True)).spec
    if client.api.authorizer.applies_to(client.caller):
        earlier = taken_over(run, earlier, client.caller)
    spec.CopyFrom(earlier)
    spec.config_json = turn.config_json(spec.config_json)
    check_config(spec.config_json, run.user_id)
    if turn.context is not None:
        spec.context_json = json.dumps(turn.context, ensure_ascii=False)
    client.guard.screen_context(spec, earlier)
    spec.turn.CopyFrom(turn.turn())
    if client.caller.user != earlier.submitter.user_id:
        # The run acts for its submitter, and must not get a token of whoever approves it.
        spec.turn.headers_json = earlier.turn.headers_json
    spec.stream, spec.durability = turn.streams_messages, turn.durability
    targets = targets_for(turn.webhook_url, client.caller, client.settings) if turn.webhook_url else []
    return state.Amendment(spec=spec, labels_json=turn.labels_json(), webhooks=targets)


async def _decide(client: ClientCall, run: run_pb2.Run, resume: Any, amendment: state.Amendment) -> None:
    """The gateway wakes the run, so the resume's options are stored ahead of the decisions."""
    calls = await pauses.awaiting_approval(client, run)
    if not await are_own_repeats(client, calls):
        await client.admit("deciding an approval", Rule(Role.APPROVER))
    if not calls:
        raise WrongRunState(f"the approvals of run {run.id} have been decided already")
    decisions = pauses.as_decisions(run, calls, resume)
    if any(decision.arguments_json for decision in decisions):
        await client.admit("editing a tool call", Rule(Role.APPROVER))
    ref = state.RunRef(tenant=client.caller.tenant, run_id=run.id)
    await client.api.peers.runs.RequeueRun(
        state.RequeueRunRequest(run=ref, state=run.state, segment=run.segment, amendment=amendment, only_amend=True)
    )
    for decision in decisions:
        await client.ask_as(Role.APPROVER, client.api.approvals.decide, decision)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_WAKING_SECONDS):
            while (now := (await client.read_run(run.id)).run.run).segment == run.segment:
                if now.state != run.state:
                    raise WrongRunState(f"run {run.id} ended before it could continue")
                await asyncio.sleep(0.05)
            return
    raise Unavailable(f"the decisions are recorded, and run {run.id} has yet to continue; list the thread's runs")


def _parents_answers(turn: TurnRequest, stored: state.StoredRun) -> dict[str, Any] | None:
    given = turn.configurable.get(compat.RESUME_MAP_KEY)
    ids = {question.interrupt.id for question in stored.questions}
    return {id: given[id] for id in ids & given.keys()} or None if isinstance(given, dict) else None
