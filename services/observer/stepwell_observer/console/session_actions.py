"""What a person can do to one session: edit, roll back, fork, export, prune and delete it, and change its settings."""

from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from stepwell._wire.paging import MAX_PAGE_SIZE, pages
from stepwell.errors import InvalidArgument, RunNotFound, SessionChanged, SessionExists, WritesNotAcknowledged
from stepwell.v1 import session_pb2 as pb
from stepwell.v1.run_pb2 import RUN_STATE_FAILED, Run
from stepwell.v1.scheduler_pb2 import IF_BUSY_REJECT, SubmitRunRequest
from stepwell_observer.console import json_text, messages
from stepwell_observer.console.actions import Done, Stale, Submission, action
from stepwell_observer.console.api import ApiClient, if_allowed
from stepwell_observer.console.formatting import count
from stepwell_observer.console.rendering import render
from stepwell_observer.console.run_actions import download, read_run
from stepwell_observer.console.sessions import read_state
from stepwell_observer.console.urls import url
from stepwell_observer.console.visitor import current_visitor

_UNREAD = (
    "the session has changed since this form was opened, so this press did nothing. An earlier one that got no answer "
    "may be that change; open the form again to see the new state"
)


async def ask_about_state(request: Request) -> Response:
    """Ask for an edit, a rollback, a fork or a run, each of which starts from a checkpoint."""
    api, query = ApiClient(request), request.query_params
    session = await _read_session(request)
    # Before the state, so that a change in between makes the form stale, and not wrongly fresh.
    latest = await _newest(api, session.id)
    state = await read_state(request)
    values = messages.parse(state.values_json)
    said, rest = messages.split_state(values)
    chosen = [one for one in said if query.get("message") and messages.id_of(one) == query["message"]]
    return render(
        request,
        "state_question.html",
        verb=_verb(request),
        session=session,
        state=state,
        latest=latest,
        earlier=await _earlier_run(api, session, state) if _verb(request) == "continue" else None,
        said=len(said),
        rest=rest,
        keys=list(values) if isinstance(values, dict) else [],
        update=json_text.indent(messages.dump({"messages": [_without_blanks(chosen[0])]})) if chosen else "",
    )


async def ask_about_session(request: Request) -> Response:
    session, storage = await _read_session(request), None
    if _verb(request) == "prune":
        wanted = pb.GetSessionStorageRequest(session_id=session.id)
        found = await if_allowed(ApiClient(request).sessions.GetSessionStorage(wanted))
        storage = found and found.storage
    return render(request, "session_question.html", verb=_verb(request), session=session, storage=storage)


async def ask_for_new(request: Request) -> Response:
    return render(request, "new_session.html")


@action
async def edit(form: Submission) -> Done:
    wanted = pb.UpdateStateRequest(
        session_id=form.query("id"),
        values_json=form.json("update"),
        as_node=form["as_node"].strip(),
        checkpoint_id=form.query("checkpoint"),
        acknowledged_call_ids=form["acknowledged"].split(),
        latest_checkpoint_id=_latest(form),
    )
    try:
        await form.api.sessions.UpdateState(wanted)
    except SessionChanged:
        raise Stale(_UNREAD) from None
    return _done("The state is edited.", wanted.session_id, leaves=bool(wanted.checkpoint_id))


@action
async def roll_back(form: Submission) -> Done:
    wanted = pb.RollBackSessionRequest(
        session_id=form.query("id"),
        checkpoint_id=form["checkpoint"],
        acknowledged_call_ids=form["acknowledged"].split(),
        latest_checkpoint_id=_latest(form),
    )
    try:
        await form.api.sessions.RollBackSession(wanted)
    except SessionChanged:
        raise Stale(_UNREAD) from None
    return _done("The session is rolled back.", wanted.session_id, leaves=True)


@action
async def fork(form: Submission) -> Done:
    wanted = pb.ForkSessionRequest(
        session_id=form.query("id"),
        checkpoint_id=form["checkpoint"],
        new_session_id=form["name"].strip() or form.new_id,
        acknowledged_call_ids=form["acknowledged"].split(),
    )
    try:
        await form.api.sessions.ForkSession(wanted)
    except SessionExists:
        if wanted.new_session_id != form.new_id:
            raise
    except WritesNotAcknowledged as error:
        raise Stale(f"{error}. If this form does not list them all, open it again") from None
    return _done("This is the fork.", wanted.new_session_id, leaves=True)


@action
async def run_on(form: Submission) -> Done:
    session = await _read_session(form.request)
    if await _newest(form.api, session.id) != _latest(form):
        raise Stale(_UNREAD)
    earlier = await read_run(form.api, form["earlier"]) if form["earlier"] else Run()
    wanted = SubmitRunRequest(
        agent=session.agent,
        assistant_id=earlier.assistant_id if earlier.id else session.assistant_id,
        session_id=session.id,
        user_id=earlier.user_id or session.user_id,
        settings_run_id=earlier.id,
        input_json="null",
        context_json=form.json("context") or None,
        config_json=form.json("config") or None,
        if_busy=IF_BUSY_REJECT,
        request_id=form.request_id,
    )
    await form.api.runs.SubmitRun(wanted)
    return _done("The run has started.", session.id)


@action
async def create(form: Submission) -> Done:
    wanted = pb.StartSessionRequest(session_id=form["name"].strip() or form.new_id, user_id=form["user"].strip())
    try:
        await form.api.sessions.StartSession(wanted)
    except SessionExists:
        if wanted.session_id != form.new_id:
            raise
    return _done("The session is created.", wanted.session_id, leaves=True)


@action
async def set_attribute(form: Submission) -> Done:
    session, name = await _read_session(form.request), form.query("name") or form["name"].strip()
    attribute = pb.Attribute()
    if not form.query("name"):
        attribute.value_json = form.json("value") if form["format"] == "json" else messages.dump(form["value"])
        attribute.pinned = bool(form["pinned"])
    await form.api.sessions.SetAttributes(pb.SetAttributesRequest(session_id=session.id, attributes={name: attribute}))
    return _done(f"The attribute is {'removed' if form.query('name') else 'set'}.", session.id)


@action
async def set_ttl(form: Submission) -> Done:
    # SetAttributes would make a session that has been deleted anew.
    session, ttl = await _read_session(form.request), pb.Ttl()
    if form["duration"].strip():
        ttl.duration.FromTimedelta(form.duration("duration"))
        ttl.strategy = form.choice("strategy", pb.TtlStrategy.DESCRIPTOR)
    await form.api.sessions.SetAttributes(pb.SetAttributesRequest(session_id=session.id, ttl=ttl))
    return _done(f"The time to live is {'set' if ttl.HasField('duration') else 'removed'}.", session.id)


@action
async def prune(form: Submission) -> Done:
    pruned = await form.api.sessions.PruneSession(pb.PruneSessionRequest(session_id=form.query("id")))
    return _done(f"Dropped {count(pruned.dropped_checkpoints, 'checkpoint')}.", form.query("id"), leaves=True)


@action
async def delete(form: Submission) -> Done:
    session = await _read_session(form.request)
    if session.create_time.ToJsonString() != form["created"]:
        raise Stale("the session that this form was for is gone, and a new one has its id; nothing was deleted")
    await form.api.sessions.DeleteSession(pb.DeleteSessionRequest(session_id=session.id))
    return Done("The session is deleted.", url("/sessions"), leaves=True)


async def export(request: Request) -> Response:
    id = request.query_params.get("id", "")
    pieces = aiter(ApiClient(request).sessions.ExportSession(pb.ExportSessionRequest(session_id=id)))
    # A refusal must come before the response has begun.
    first = await anext(pieces)

    async def document() -> AsyncIterator[str]:
        yield first.json
        async for piece in pieces:
            yield piece.json

    return StreamingResponse(document(), media_type="application/json", headers=download(f"session-{id}.json"))


async def _read_session(request: Request) -> pb.Session:
    wanted = pb.GetSessionRequest(session_id=request.query_params.get("id", ""))
    return (await ApiClient(request).sessions.GetSession(wanted)).session


async def _newest(api: ApiClient, session_id: str) -> str:
    history = await api.sessions.ListHistory(pb.ListHistoryRequest(session_id=session_id, page_size=1))
    if not history.checkpoints:
        raise InvalidArgument("this session has had no run, so it has no state yet")
    return str(history.checkpoints[0].id)


async def _earlier_run(api: ApiClient, session: pb.Session, state: pb.GraphState) -> Run | None:
    """Return the run that wrote this checkpoint or its nearest ancestor, if it failed and so kept its settings."""
    # A checkpoint that holds a run's input descends from those of the run before.
    if current_visitor().is_end_user or ("__start__" in state.next_nodes and not state.checkpoint.run_id):
        return None
    checkpoint_id = state.checkpoint.id
    history = pages(api.sessions.ListHistory, pb.ListHistoryRequest(session_id=session.id, page_size=MAX_PAGE_SIZE))
    async for page in history:
        for checkpoint in page.checkpoints:
            if checkpoint.id == checkpoint_id and checkpoint.run_id:
                try:
                    run = await read_run(api, checkpoint.run_id)
                except RunNotFound:
                    return None
                return run if (run.state, run.agent) == (RUN_STATE_FAILED, session.agent) else None
            if checkpoint.id == checkpoint_id:
                checkpoint_id = checkpoint.parent_id
    return None


def _verb(request: Request) -> str:
    return str(request.scope["path"].rpartition("/")[2])


def _latest(form: Submission) -> str:
    if not form["latest"]:
        raise InvalidArgument("the form does not say which state it showed; open it again")
    return form["latest"]


def _without_blanks(message: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in message.items() if key == "content" or value not in (None, {}, [])}


def _done(message: str, session_id: str, leaves: bool = False) -> Done:
    return Done(message, url("/session", id=session_id), leaves, {"session": session_id})


ROUTES = {
    **{f"GET /session/{verb}": ask_about_state for verb in ("edit", "rollback", "fork", "continue")},
    **{f"GET /session/{verb}": ask_about_session for verb in ("attributes", "ttl", "prune", "delete")},
    "GET /session/export": export,
    "GET /sessions/new": ask_for_new,
    "POST /sessions/new": create,
    "POST /session/edit": edit,
    "POST /session/rollback": roll_back,
    "POST /session/fork": fork,
    "POST /session/continue": run_on,
    "POST /session/attributes": set_attribute,
    "POST /session/ttl": set_ttl,
    "POST /session/prune": prune,
    "POST /session/delete": delete,
}
