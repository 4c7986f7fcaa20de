"""Applies the project's handlers for threads to the RPCs on sessions and runs.

The handlers' filters take the place of ownership, so users can share a session. Where no handler covers an action, an
end user still reaches only its own.
"""

import asyncio
import contextlib
import copy
import dataclasses
import json
import uuid
from collections.abc import Sequence
from typing import Any, TypeVar

from stepwell._auth.principal import Principal
from stepwell._auth.rules import ThreadAction, require_own_user
from stepwell._wire import ids, search
from stepwell._wire.names import name_of
from stepwell.errors import PermissionDenied, RunNotFound, SessionNotFound
from stepwell.v1 import scheduler_pb2 as runs
from stepwell.v1 import session_pb2 as pb
from stepwell.v1.checkpoint_pb2 import ReadSessionRequest, SessionRef
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import Amendment, ReadRunRequest, ReadRunResponse, RunRef
from stepwell.v1.tool_pb2 import ToolCall
from stepwell_scheduler.app import handler_values as values
from stepwell_scheduler.app.authorization import Authorizer, as_handlers_id
from stepwell_scheduler.app.continuation import taken_over
from stepwell_scheduler.app.permits import Permit
from stepwell_scheduler.peers import Peers

Listed = TypeVar("Listed", Run, ToolCall)


class ThreadAccess:
    """Decides which sessions a request of an end user may reach, and opens those to its principal."""

    def __init__(self, authorizer: Authorizer, peers: Peers) -> None:
        self._authorizer = authorizer
        self._peers = peers

    async def permit(self, action: ThreadAction, request: Any, caller: Principal) -> Principal:
        """Authorize an RPC that names a session or a run. What a handler changes is written to the request."""
        if hasattr(request, "run_id"):
            return await self._permit_on_run(action, request, caller)
        id = ids.check_id("the session", request.session_id)
        if _is_permitted(caller, id, action):
            return _only(id, caller)
        value: dict[str, Any] = {"thread_id": as_handlers_id(id)}
        match request:
            case runs.SubmitRunRequest():
                shown = values.submission_value(request)
                caller = await self.permit_run(id, shown.value, caller)
                shown.write_to(request, caller.user)
                request.input_json = json.dumps(shown.input, ensure_ascii=False)
                return caller
            case pb.StartSessionRequest():
                request.session_id = id or str(uuid.uuid4())
                return await self.permit_creation(request, caller, may_exist=False)
            case pb.SetAttributesRequest():
                return await self._permit_attributes(request, caller)
            case pb.ForkSessionRequest():
                return await self._permit_copy(request, caller)
            case runs.ListRunsRequest():
                value["metadata"] = {}
        permit = await self._ask(caller, action, value)
        if session := await self._find(id, caller):
            await self._open(await self._parent_of(session, caller) or session, action, permit, caller)
            return _only(None, caller).permit({id: session.user_id}, action)
        if id and action != "delete":
            raise _no_session(id)
        # A deletion is safe to repeat, and a list of runs that names no session holds the caller's own.
        return _only(None, caller)

    async def permit_run(self, session_id: str, value: dict[str, Any], caller: Principal) -> Principal:
        """Authorize a run, in a session that it may be the one to start."""
        strategy, permit = value["multitask_strategy"], await self._ask(caller, "create_run", value)
        if not (session := await self._find(session_id, caller)):
            return caller.permit({session_id: caller.user}, "create_run")
        admitted = await self._open(session, "create_run", permit, caller)
        if strategy in ("interrupt", "rollback") and session.active_run_id:
            stopping = {"thread_id": as_handlers_id(session.id), "action": strategy, "metadata": {}}
            if not (await self._ask(caller, "update", stopping)).admits(session.user_id, search.metadata_of(session)):
                raise PermissionDenied("this user may not cancel the thread's run; use the strategy enqueue")
        return admitted

    async def amendment(
        self, request: runs.ResumeRunRequest | runs.RetryRunRequest, found: ReadRunResponse, caller: Principal
    ) -> Amendment | None:
        """Authorize the continuation of a run that was read with its spec, and give the spec that it goes on with."""
        if not self._authorizer.applies_to(caller):
            return None
        run = found.run.run
        spec = taken_over(run, found.spec, caller)
        shown = values.continuation_value(request, root := await self._root_of(run, caller), spec)
        await self.permit_run(root.session_id, shown.value, caller)
        shown.write_to(spec, caller.user)
        # An amendment's command would be obeyed anew.
        if spec.turn.command_json:
            spec.turn.command_json = ""
        return Amendment(spec=spec)

    async def permit_creation(
        self, request: pb.StartSessionRequest | pb.SetAttributesRequest, caller: Principal, may_exist: bool
    ) -> Principal:
        if not self._authorizer.applies_to(caller):
            return caller
        shown = values.metadata_in(request.attributes)
        await self._ask_to_create(request.session_id, shown, request, caller, may_exist)
        return caller.permit({request.session_id: caller.user}, "create")

    async def permit_search(self, request: pb.ListSessionsRequest, caller: Principal, offset: int) -> Permit:
        """Give what a search may find. Where that is only the caller's own, the request is narrowed to it."""
        permit = Permit(owner=caller.end_user)
        if self._authorizer.applies_to(caller):
            value: dict[str, Any] = {
                "metadata": search.parse_filter(search.Document.ATTRIBUTES, request.attributes_json),
                "values": search.parse_filter(search.Document.VALUES, request.values_json),
                "status": name_of(pb.SessionStatus.DESCRIPTOR, request.status).lower() if request.status else None,
                "ids": list(map(as_handlers_id, request.session_ids)) or None,
                "limit": request.page_size,
                "offset": offset,
            }
            permit = await self._ask(caller, "search", value)
            request.attributes_json = json.dumps(values.as_json(value.get("metadata") or {}))
        if permit.owner:
            request.user_id = require_own_user(request.user_id, caller)
        return permit

    async def readable(self, caller: Principal, listed: Sequence[Listed]) -> Sequence[Listed]:
        """Leave out those of a user's own runs or calls whose sessions the handlers no longer let it read."""
        if not self._authorizer.applies_to(caller):
            return listed

        async def may_read(one: Run | ToolCall) -> bool:
            with contextlib.suppress(RunNotFound, PermissionDenied):
                await self._permit_on_run("read", runs.GetRunRequest(run_id=getattr(one, "run_id", one.id)), caller)
                return True
            return False

        verdicts = await asyncio.gather(*map(may_read, listed))
        return [one for one, is_shown in zip(listed, verdicts, strict=True) if is_shown]

    async def _permit_on_run(self, action: ThreadAction, request: Any, caller: Principal) -> Principal:
        try:
            run = await self._read_run(request.run_id, caller)
        except RunNotFound:
            # It may be a direct call of a tool. The RPC's own check refuses all but the caller's.
            return _only(None, caller)
        if _is_permitted(caller, run.session_id, action):
            return _only(run.session_id, caller)
        root = await self._root_of(run, caller)
        value: dict[str, Any] = {"thread_id": as_handlers_id(root.session_id), "run_id": as_handlers_id(run.id)}
        if action == "update":
            rolls_back = getattr(request, "rollback", False)
            value |= {"action": "rollback" if rolls_back else "interrupt", "metadata": {"run_ids": [value["run_id"]]}}
        permit = await self._ask(caller, action, value)
        with contextlib.suppress(SessionNotFound):
            if session := await self._find(root.session_id, caller):
                await self._open(session, action, permit, caller)
                owner = session.user_id if run is root else run.user_id
                return _only(None, caller).permit({run.session_id: owner}, action)
        raise RunNotFound(f"no run {ids.parse_run_id(request.run_id)!r}")

    async def _permit_attributes(self, request: pb.SetAttributesRequest, caller: Principal) -> Principal:
        if not (session := await self._find(request.session_id, caller)):
            return await self.permit_creation(request, caller, may_exist=True)
        shown = values.metadata_in(request.attributes)
        value: dict[str, Any] = {"thread_id": as_handlers_id(session.id), "metadata": copy.deepcopy(shown)}
        caller = await self._open(session, "update", await self._ask(caller, "update", value), caller)
        values.apply_to_attributes(value.get("metadata"), shown, request)
        return caller

    async def _permit_copy(self, request: pb.ForkSessionRequest, caller: Principal) -> Principal:
        permit = await self._ask(caller, "read", {"thread_id": as_handlers_id(request.session_id)})
        if not (source := await self._find(request.session_id, caller)):
            raise _no_session(request.session_id)
        caller = await self._open(source, "read", permit, caller)
        request.new_session_id = request.new_session_id or str(uuid.uuid4())
        shown = values.metadata_in({**source.attributes, **request.attributes})
        await self._ask_to_create(request.new_session_id, shown, request, caller, may_exist=False)
        return caller.permit({request.new_session_id: caller.user})

    async def _ask_to_create(
        self, id: str, shown: dict[str, Any], request: values.WithAttributes, caller: Principal, may_exist: bool
    ) -> None:
        value: dict[str, Any] = {"thread_id": as_handlers_id(id), "metadata": copy.deepcopy(shown)}
        value["if_exists"] = "do_nothing" if may_exist else "raise"
        await self._ask(caller, "create", value)
        values.apply_to_attributes(value.get("metadata"), shown, request)

    async def _open(self, session: pb.Session, action: str, permit: Permit, caller: Principal) -> Principal:
        """Raises SessionNotFound unless the permit admits the session."""
        metadata = search.metadata_of(session)
        is_admitted = permit.admits(session.user_id, metadata)
        # Whoever may run or change a session is shown its state, and a handler for that often only sets metadata.
        if is_admitted and action != "read" and (session.user_id != caller.user or not (permit.owner or permit.filter)):
            reading = await self._ask(caller, "read", {"thread_id": as_handlers_id(session.id)})
            is_admitted = reading.admits(session.user_id, metadata)
        if not is_admitted:
            raise _no_session(session.id)
        return _only(None, caller).permit({session.id: session.user_id}, action)

    async def _ask(self, caller: Principal, action: str, value: dict[str, Any]) -> Permit:
        return await self._authorizer.authorize(caller, "threads", action, value)

    async def _find(self, id: str, caller: Principal) -> pb.Session | None:
        if id:
            with contextlib.suppress(SessionNotFound):
                request = ReadSessionRequest(session=SessionRef(tenant=caller.tenant, session_id=id))
                return (await self._peers.checkpoints.ReadSession(request)).session
        return None

    async def _root_of(self, run: Run, caller: Principal) -> Run:
        """A child's session has no metadata, and counts as a part of its parent's."""
        while run.parent_run_id:
            run = await self._read_run(run.parent_run_id, caller)
        return run

    async def _parent_of(self, session: pb.Session, caller: Principal) -> pb.Session | None:
        if not session.attributes and (run_id := session.active_run_id or session.last_run_id):
            with contextlib.suppress(RunNotFound):
                root = await self._root_of(await self._read_run(run_id, caller), caller)
                return await self._find(root.session_id, caller)
        return None

    async def _read_run(self, id: str, caller: Principal) -> Run:
        ref = RunRef(tenant=caller.tenant, run_id=ids.parse_run_id(id))
        return (await self._peers.runs.ReadRun(ReadRunRequest(run=ref))).run.run


def _is_permitted(caller: Principal, session_id: str, action: str) -> bool:
    """Each action includes reading. A turn includes what it takes, such as going back to a checkpoint."""
    _, given = caller.permitted.get(session_id, ("", ""))
    return bool(given) and (action in ("read", given) or (given, action) == ("create_run", "update"))


def _only(session_id: str | None, caller: Principal) -> Principal:
    """Keep no other session open, since a principal may be relayed, and a search opens a page of them."""
    kept = {id: one for id, one in caller.permitted.items() if id == session_id}
    return dataclasses.replace(caller, permitted=kept)


def _no_session(id: str) -> SessionNotFound:
    return SessionNotFound(f"no session {id!r}")
