"""Turns a request for a run into a new Stepwell run, or into the next segment of one that has stopped."""

import asyncio
import contextlib
import json
import uuid
from typing import Any

from stepwell._auth.principal import Role
from stepwell._auth.rules import Rule
from stepwell._config.end_users import refusal
from stepwell.errors import InvalidArgument, SessionBusy, SessionNotFound, Unavailable, WrongRunState
from stepwell.v1 import run_pb2
from stepwell.v1 import run_state_pb2 as state
from stepwell.v1 import scheduler_pb2 as pb
from stepwell.v1.session_pb2 import RollBackSessionRequest, Session
from stepwell_scheduler.app import pauses
from stepwell_scheduler.app.end_users.messages import check_no_forgery
from stepwell_scheduler.app.going_back import declared_tools
from stepwell_scheduler.app.history import History
from stepwell_scheduler.app.reader import UNDER_WAY
from stepwell_scheduler.app.segments import Segment
from stepwell_scheduler.app.submission import as_accept_request
from stepwell_scheduler.app.webhook_targets import targets_for
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.run_config import check_config
from stepwell_scheduler.engine.users import identity_of
from stepwell_scheduler.http_api.request import HttpRequest
from stepwell_scheduler.http_api.run_options import RunOptions
from stepwell_scheduler.http_api.threads import Thread
from stepwell_scheduler.storage.records import ROOT

STATELESS = "stateless-"
"""Begins the id of a thread that is deleted after its one run."""

_PATIENCE_SECONDS = 20.0


async def start(visit: HttpRequest, options: RunOptions) -> Segment:
    thread = await _thread(visit, options)
    visit.guard.check_agent(options.assistant_id)
    await visit.require_graph(options.assistant_id)
    await _screen_command(visit, options, thread.session)
    await _check_names(visit, options, thread.session)
    front, resume = thread.front.run, options.command.resume
    head, target = None, options.root_checkpoint()
    if target or options.input is None:
        head = await (await visit.graphs.saver(visit.caller.tenant).checkpoints_of(thread.session.id)).get(ROOT)
        target = "" if head and target == head.id else target
    if not target and front.state == run_pb2.RUN_STATE_PAUSED:
        if options.input is None:
            return await _continue(visit, options, thread, resume)
        # A graph that is resumed calls its RemoteGraph again with the first input, and says so in the config.
        if options.configurable.get("__pregel_resuming"):
            return await _continue(visit, options, thread, _parents_answers(options, thread.front))
    if resume is not None:
        where = "at that checkpoint; run from it with no input to be asked again" if target else "to resume"
        raise WrongRunState(f"thread {thread.session.id!r} has no interrupt {where}")
    if options.input is None and not target:
        if head is None:
            raise InvalidArgument("this thread has no state to continue from; give an input")
        if front.state == run_pb2.RUN_STATE_FAILED and head.id == thread.front.checkpoint_id:
            return await _continue(visit, options, thread, None)
        # Another run's unfinished tasks can only be started afresh, as after a rollback.
        target = head.id if head.run_id else ""
    return await _submit(visit, options, thread, target)


async def _thread(visit: HttpRequest, options: RunOptions) -> Thread:
    if "thread" not in visit.path:
        return Thread(Session(id=STATELESS * (options.on_completion != "keep") + str(uuid.uuid4())), state.StoredRun())
    if options.on_completion == "delete":
        raise InvalidArgument("Stepwell does not support on_completion='delete' on a thread; delete the thread")
    try:
        return await Thread.of(visit, await visit.session())
    except SessionNotFound:
        if options.if_not_exists == "reject":
            raise
    return Thread(Session(id=visit.path["thread"]), state.StoredRun())


async def _screen_command(visit: HttpRequest, options: RunOptions, session: Session) -> None:
    """Checks what an end user asks for beyond an RPC's request, and edits the command to what may be run."""
    # A breakpoint lets its user act between a model's choice and the call.
    if options.nodes or options.interrupt_before or options.interrupt_after or options.sends:
        visit.guard.grants.require("choose_nodes", "choose the next node, or set a breakpoint")
    if visit.guard.grants.allows("write_state"):
        return
    check_no_forgery([send.input for send in options.sends])
    if update := options.command.update:
        if len(values := dict(update)) < len(update):
            raise refusal("write_state", "write one key twice in a command")
        agent, base = options.assistant_id, options.root_checkpoint()
        options.command.update = await visit.guard.screen_update(agent, session.id, values, base)


async def _check_names(visit: HttpRequest, options: RunOptions, session: Session) -> None:
    """LangGraph would pass over a misspelt node or key without a word."""
    keys = dict(options.command.update or {}).keys()

    async def check(graph: Graph) -> None:
        for kind, named, known in (("node", options.nodes, graph.nodes), ("key", keys, graph.stream_channels_list)):
            if unknown := set(named) - set(known):
                listed = ", ".join(name for name in known if name != "__start__")
                raise InvalidArgument(f"the graph has no {kind} {min(unknown)!r:.80}; its {kind}s are: {listed}")

    if options.nodes or keys:
        run = run_pb2.Run(agent=options.assistant_id, session_id=session.id, user_id=visit.caller.end_user)
        spec = state.RunSpec(config_json=options.config_json(), submitter=identity_of(visit.caller))
        spec.context_json = json.dumps(options.context)
        visit.guard.screen_context(spec)
        await visit.graphs.verify(visit.graphs.saver(visit.caller.tenant), run, spec, check)


async def _submit(visit: HttpRequest, options: RunOptions, thread: Thread, checkpoint_id: str) -> Segment:
    user = options.configurable.get("user_id")
    request = pb.SubmitRunRequest(
        agent=options.assistant_id,
        input_json=json.dumps(options.input, ensure_ascii=False),
        session_id=thread.session.id,
        user_id=user if isinstance(user, str) else "",
        if_busy=pb.IfBusy.Value(f"IF_BUSY_{options.multitask_strategy.upper()}"),
        context_json=None if options.context is None else json.dumps(options.context, ensure_ascii=False),
        config_json=options.config_json(),
        webhook_url=options.webhook,
        stream=options.streams_messages,
    )
    request.delay.FromMicroseconds(round(options.after_seconds * 1e6))
    extras = state.AcceptRunRequest(
        spec=state.RunSpec(turn=options.turn()),
        labels_json=options.labels_json(),
        supersedes=True,
        ephemeral="thread" not in visit.path and options.on_completion != "keep",
    )
    if checkpoint_id:
        # Checked first, so that a request that is refused leaves the thread as it was.
        spec = as_accept_request(request, visit.caller, visit.host.settings).spec
        await visit.guard.screen_input(request.agent, request.session_id, spec, checkpoint_id)
        await _go_back(visit, options, thread, checkpoint_id)
    run = (await visit.call(request, extras=extras)).run
    return Segment(run.session_id, run.id, 1)


async def _go_back(visit: HttpRequest, options: RunOptions, thread: Thread, checkpoint_id: str) -> None:
    session, acknowledged = thread.session, [*visit.acknowledged, *options.acknowledged]
    if options.after_seconds:
        raise InvalidArgument("Stepwell does not support after_seconds on a run from a checkpoint")
    history = History(visit.caller, session, visit.peers, visit.graphs, guards_undeclared=True)
    await history.check_way_back(checkpoint_id, acknowledged)
    if run_id := session.active_run_id:
        if thread.front.run.state in UNDER_WAY and options.multitask_strategy in ("enqueue", "reject"):
            raise SessionBusy(f"run {run_id} is under way, so thread {session.id!r} cannot go back; wait, or cancel it")
        await visit.call(pb.CancelRunRequest(run_id=run_id))
        await visit.call(pb.WaitRunRequest(run_id=run_id))
    back = RollBackSessionRequest(
        session_id=session.id, checkpoint_id=checkpoint_id, acknowledged_call_ids=acknowledged
    )
    await visit.call(back, keep_attributes=True, guards_undeclared=True)


async def _continue(visit: HttpRequest, options: RunOptions, thread: Thread, resume: Any) -> Segment:
    run = thread.front.run
    if run.agent != options.assistant_id:
        raise WrongRunState(f"the thread's run is of the agent {run.agent!r}; continue it with that assistant")
    if options.after_seconds:
        raise InvalidArgument("Stepwell does not support after_seconds on a resume")
    amendment = await _amendment(visit, options, run)
    if run.state == run_pb2.RUN_STATE_FAILED:
        run = (await visit.call(pb.RetryRunRequest(run_id=run.id), amendment=amendment)).run
        return Segment(run.session_id, run.id, run.segment, thread.front.last_sequence)
    if resume is not None and run.reason == run_pb2.RUN_REASON_APPROVAL:
        await _decide(visit, run, resume, amendment)
    else:
        request = pb.ResumeRunRequest(run_id=run.id, segment=run.segment)
        if pauses.is_by_id(resume):
            request.answers_json.update({id: json.dumps(one, ensure_ascii=False) for id, one in resume.items()})
        elif resume is not None:
            request.value_json = json.dumps(resume, ensure_ascii=False)
        await visit.call(request, amendment=amendment)
    return Segment(run.session_id, run.id, run.segment + 1, thread.front.last_sequence)


async def _amendment(visit: HttpRequest, options: RunOptions, run: run_pb2.Run) -> state.Amendment:
    """A resume brings its own options. Where it gives no config or no context, the run's stay."""
    spec, earlier = state.RunSpec(), (await visit.read_run(run.id, with_spec=True)).spec
    spec.CopyFrom(earlier)
    spec.config_json = options.config_json(spec.config_json)
    check_config(spec.config_json, run.user_id)
    if options.context is not None:
        spec.context_json = json.dumps(options.context, ensure_ascii=False)
    visit.guard.screen_context(spec, earlier)
    spec.turn.CopyFrom(options.turn())
    spec.stream = options.streams_messages
    targets = targets_for(options.webhook, visit.caller, visit.host.settings) if options.webhook else []
    return state.Amendment(spec=spec, labels_json=options.labels_json(), webhooks=targets)


async def _decide(visit: HttpRequest, run: run_pb2.Run, resume: Any, amendment: state.Amendment) -> None:
    """The gateway wakes the run, so the resume's options are stored ahead of the decisions."""
    calls = await pauses.awaiting_approval(visit, run)
    # Whoever may go back may say whether to risk a repeat. Any other decision takes an approver.
    settings, closed = visit.host.settings, set[str]()
    if not visit.caller.grants(settings.end_users).repeat_writes:
        closed = await declared_tools(visit.peers, visit.caller.tenant, settings.tools)
    if not all(call.approval.may_repeat and call.tool not in closed for call in calls):
        await visit.admit("deciding an approval", Rule(Role.APPROVER))
    if not calls:
        raise WrongRunState(f"the approvals of run {run.id} have been decided already")
    decisions = pauses.as_decisions(run, calls, resume)
    if any(decision.arguments_json for decision in decisions):
        await visit.admit("editing a tool call", Rule(Role.APPROVER))
    ref = state.RunRef(tenant=visit.caller.tenant, run_id=run.id)
    await visit.peers.runs.RequeueRun(
        state.RequeueRunRequest(run=ref, state=run.state, segment=run.segment, amendment=amendment, only_amend=True)
    )
    for decision in decisions:
        await visit.call_as(Role.APPROVER, decision)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while (now := (await visit.read_run(run.id)).run.run).segment == run.segment:
                if now.state != run.state:
                    raise WrongRunState(f"run {run.id} ended before it could continue")
                await asyncio.sleep(0.05)
            return
    raise Unavailable(f"the decisions are recorded, and run {run.id} has yet to continue; list the thread's runs")


def _parents_answers(options: RunOptions, stored: state.StoredRun) -> dict[str, Any] | None:
    given = options.configurable.get("__pregel_resume_map")
    ids = {question.interrupt.id for question in stored.questions}
    return {id: given[id] for id in ids & given.keys()} or None if isinstance(given, dict) else None
