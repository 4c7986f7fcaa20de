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
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef
from stepwell.v1.tool_pb2 import ToolCall
from stepwell_scheduler.app import handler_values as values
from stepwell_scheduler.app.authorization import Authorizer, as_handlers_id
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
        if id in caller.permitted:
            return _only(id, caller)
        value: dict[str, Any] = {"thread_id": as_handlers_id(id)}
        match request:
            case runs.SubmitRunRequest():
                caller = await self.permit_run(id, value := values.submission_value(request), caller)
                values.apply_to_submission(value, request)
                return caller
            case pb.SetAttributesRequest():
                return await self._permit_attributes(request, caller)
            case pb.ForkSessionRequest():
                return await self._permit_copy(request, caller)
            case runs.ListRunsRequest():
                value["metadata"] = {}
        permit = await self._ask(caller, action, value)
        if session := await self._find(id, caller):
            return await self._open(session, action, permit, caller)
        if id and action != "delete":
            raise _no_session(id)
        # A deletion is safe to repeat, and a list of runs that names no session holds the caller's own.
        return _only("", caller)

    async def permit_run(self, session_id: str | None, value: dict[str, Any], caller: Principal) -> Principal:
        """Authorize a run, in a session that it may be the one to start."""
        permit = await self._ask(caller, "create_run", value)
        if session := await self._find(session_id or "", caller):
            return await self._open(session, "create_run", permit, caller)
        return caller.permit({session_id: caller.user}) if session_id else caller

    async def permit_creation(self, request: pb.SetAttributesRequest, caller: Principal, may_exist: bool) -> Principal:
        if not self._authorizer.applies_to(caller):
            return caller
        shown = values.metadata_in(request.attributes)
        await self._ask_to_create(request.session_id, shown, request, caller, may_exist)
        return caller.permit({request.session_id: caller.user})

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
            run = root = await self._read_run(request.run_id, caller)
        except RunNotFound:
            # It may be a direct call of a tool. The RPC's own check refuses all but the caller's.
            return _only("", caller)
        if run.session_id in caller.permitted:
            return _only(run.session_id, caller)
        # A child's session has no metadata, and is a part of its parent's.
        while root.parent_run_id:
            root = await self._read_run(root.parent_run_id, caller)
        value: dict[str, Any] = {"thread_id": as_handlers_id(root.session_id), "run_id": as_handlers_id(run.id)}
        if action == "create_run":
            value = values.continuation_value(request, root)
        elif action == "update":
            rolls_back = getattr(request, "roll_back", False)
            value |= {"action": "rollback" if rolls_back else "interrupt", "metadata": {"run_ids": [value["run_id"]]}}
        permit = await self._ask(caller, action, value)
        with contextlib.suppress(SessionNotFound):
            if session := await self._find(root.session_id, caller):
                await self._open(session, action, permit, caller)
                return _only("", caller).permit({run.session_id: session.user_id if run is root else run.user_id})
        raise RunNotFound(f"no run {run.id!r}")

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
        return caller.permit({request.new_session_id: source.user_id})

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
        return _only("", caller).permit({session.id: session.user_id})

    async def _ask(self, caller: Principal, action: str, value: dict[str, Any]) -> Permit:
        return await self._authorizer.authorize(caller, "threads", action, value)

    async def _find(self, id: str, caller: Principal) -> pb.Session | None:
        if id:
            with contextlib.suppress(SessionNotFound):
                request = ReadSessionRequest(session=SessionRef(tenant=caller.tenant, session_id=id))
                return (await self._peers.checkpoints.ReadSession(request)).session
        return None

    async def _read_run(self, id: str, caller: Principal) -> Run:
        ref = RunRef(tenant=caller.tenant, run_id=ids.parse_run_id(id))
        return (await self._peers.runs.ReadRun(ReadRunRequest(run=ref))).run.run


def _only(session_id: str, caller: Principal) -> Principal:
    """Keep no other session open, since a principal may be relayed, and a search opens a page of them."""
    kept = {session_id: caller.permitted[session_id]} if session_id in caller.permitted else {}
    return dataclasses.replace(caller, permitted=kept)


def _no_session(id: str) -> SessionNotFound:
    return SessionNotFound(f"no session {id!r}")
