"""Creates, reads, changes and resolves assistants."""

import json
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from stepwell._auth.principal import Principal
from stepwell._wire.assistants import as_uuid, system_assistant_id, to_assistant_id
from stepwell._wire.ids import check_id
from stepwell._wire.paging import bad_page_token, page_size
from stepwell._wire.search import check_filter, contains
from stepwell.errors import AssistantExists, AssistantNotFound, InvalidArgument, PermissionDenied, Unavailable
from stepwell.v1 import assistant_pb2 as pb
from stepwell.v1.assistant_pb2 import Assistant
from stepwell.v1.assistant_record_pb2 import StoredAssistant
from stepwell.v1.scheduler_pb2 import SubmitRunRequest
from stepwell_scheduler.app.assistants import changes
from stepwell_scheduler.app.assistants.changes import Change, blank_assistant, parse_object, shown
from stepwell_scheduler.app.assistants.records import AssistantRecords
from stepwell_scheduler.app.assistants.search import AssistantSearch, Window, may_use
from stepwell_scheduler.app.authorization import Authorizer
from stepwell_scheduler.app.end_users.guard import EndUserGuard
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.permits import Permit
from stepwell_scheduler.cluster.membership import Membership
from stepwell_scheduler.cluster.routing import Router
from stepwell_scheduler.peers import Peers

_WRITE_TRIES = 32
_PAGE_BYTES = 2 * 2**20


class Assistants:
    """The operations on assistants. Each takes a public request, and asks the authorizer what its caller may reach."""

    def __init__(
        self, authorizer: Authorizer, membership: Membership, router: Router, graphs: Graphs, peers: Peers
    ) -> None:
        self._authorizer = authorizer
        self._membership = membership
        self._router = router
        self._graphs = graphs
        self._peers = peers

    async def named_by(self, request: SubmitRunRequest, caller: Principal) -> Assistant:
        assistant = await self.resolve(request.assistant_id or request.agent, caller)
        if request.assistant_id and request.agent not in ("", assistant.agent):
            raise InvalidArgument(
                f"the assistant {assistant.id} is of the agent {assistant.agent!r}; leave the agent out"
            )
        return assistant

    async def resolve(self, name: str, caller: Principal) -> Assistant:
        """Give the assistant that a run names, whole, so that it is not for the caller's eyes.

        A system assistant takes no round trip and no handler, and whether its agent is served is left to the run.
        """
        if (agent := self._agent_named(name)) is not None:
            self._guard(caller).check_agent(agent)
            return Assistant(id=system_assistant_id(agent), agent=agent, version=1, system=True)
        return await self.for_use(pb.GetAssistantRequest(assistant_id=name), caller)

    async def for_use(self, request: pb.GetAssistantRequest, caller: Principal) -> Assistant:
        """Give what `get` does, with the parts that are not for the caller's eyes."""
        stored, _ = await self._read(request.assistant_id, caller)
        # The setting may have been narrowed since the assistant was stored.
        changes.check_end_user_keys(stored, self._guard(caller).grants)
        return stored.assistant

    async def get(self, request: pb.GetAssistantRequest, caller: Principal) -> Assistant:
        return shown((await self._read(request.assistant_id, caller))[0], self._guard(caller).grants)

    async def create(self, request: pb.CreateAssistantRequest, caller: Principal) -> Assistant:
        change, guard = Change.parse(request.settings), self._guard(caller)
        if (id := as_uuid(request.assistant_id or str(uuid.uuid4()))) is None:
            raise InvalidArgument(f"assistant_id is {request.assistant_id!r:.80}; give a UUID, or leave it out")
        if change.agent is None:
            raise InvalidArgument("the agent is missing; name the one that the assistant configures")
        blank = blank_assistant(id=id, user_id=check_id("the user", caller.end_user or request.user_id))
        change.name = change.name or blank.assistant.name
        if_exists = "do_nothing" if request.may_exist else "raise"
        permit = await self._authorize_change(caller, "create", id, change, if_exists=if_exists)
        new = change.applied_to(blank, caller, guard.grants)
        if self._agent_named(id) is None and (made := await self._records(caller).write(new)):
            return shown(made, guard.grants)
        taken = await self._find(id, caller) if request.may_exist else None
        is_open = taken and may_use(permit, taken.assistant) and await self._may_read(taken.assistant, caller, permit)
        if not (taken and is_open and guard.may_run(taken.assistant.agent)):
            raise AssistantExists(f"the assistant {id} already exists; change it, or choose another id")
        return shown(taken, guard.grants)

    async def search(
        self, request: pb.ListAssistantsRequest, caller: Principal, window: Window | None = None
    ) -> pb.ListAssistantsResponse:
        """A `window` takes the place of the request's page."""
        window = window or Window(0, page_size(request.page_size), _PAGE_BYTES)
        for field, text in (("the agent", request.agent), ("the name", request.name), ("the user", request.user_id)):
            check_id(field, text)
        metadata, guard = _filter(request.metadata_json), self._guard(caller)
        value = {
            "graph_id": request.agent or None,
            "metadata": metadata,
            "limit": window.limit,
            "offset": window.offset,
        }
        permit = await self._authorizer.authorize(caller, "assistants", "search", value)
        system = [one for one in await self._system_assistants() if guard.may_run(one.assistant.agent)]
        search = AssistantSearch(
            self._records(caller), request, _metadata_in(value), permit, system, only_served=caller.restricted
        )
        if request.count:
            found = pb.ListAssistantsResponse(count=await search.count())
        else:
            found = await search.page(window, guard.grants)
        # The assistants of an agent that has been retired can still be found, and deleted.
        if request.agent and not (found.count or found.assistants or window.offset or request.page_token):
            await self._router.require(request.agent)
        return found

    async def update(self, request: pb.UpdateAssistantRequest, caller: Principal) -> Assistant:
        change, grants = Change.parse(request.change), self._guard(caller).grants
        permit = await self._authorize_change(caller, "update", to_assistant_id(request.assistant_id), change)

        async def next_version(old: StoredAssistant) -> StoredAssistant:
            return change.applied_to(old, caller, grants)

        return await self._rewrite(request.assistant_id, caller, permit, next_version)

    async def versions(
        self, request: pb.ListAssistantVersionsRequest, caller: Principal
    ) -> pb.ListAssistantVersionsResponse:
        size, wanted, token = page_size(request.page_size), _filter(request.metadata_json), request.page_token
        if token and not (token.isascii() and token.isdecimal() and len(token) < 10):
            raise bad_page_token(token)
        current, permit = await self._read(request.assistant_id, caller)
        versions, more = [current], False
        if not current.assistant.system:
            page = await self._records(caller).versions(current.assistant.id, int(token or 0), size)
            versions, more = list(page.versions), page.more
        grants = self._guard(caller).grants
        return pb.ListAssistantVersionsResponse(
            versions=[
                shown(one, grants)
                for one in versions
                if may_use(permit, one.assistant) and contains(json.loads(one.assistant.metadata_json), wanted)
            ],
            next_page_token=str(versions[-1].assistant.version - 1) if more and versions else "",
        )

    async def set_version(self, request: pb.SetAssistantVersionRequest, caller: Principal) -> Assistant:
        id, guard = to_assistant_id(request.assistant_id), self._guard(caller)
        value = {"assistant_id": uuid.UUID(id), "version": request.version}
        permit = await self._authorizer.authorize(caller, "assistants", "update", value)

        async def chosen_version(old: StoredAssistant) -> StoredAssistant:
            found = (await self._records(caller).versions(id, request.version, page_size=1)).versions
            if not (found and found[0].assistant.version == request.version and may_use(permit, found[0].assistant)):
                raise AssistantNotFound(f"the assistant {id} has no version {request.version}")
            guard.check_agent(found[0].assistant.agent)
            changes.check_successor(old, found[0], guard.grants)
            return found[0]

        return await self._rewrite(request.assistant_id, caller, permit, chosen_version)

    async def delete(
        self, request: pb.DeleteAssistantRequest, caller: Principal, first: Callable[[str], Awaitable[None]] | None
    ) -> None:
        """`first` gets the assistant's id once the deletion is allowed. If it fails, the call can be repeated."""
        id = to_assistant_id(request.assistant_id)
        permit = await self._authorizer.authorize(caller, "assistants", "delete", {"assistant_id": uuid.UUID(id)})
        await self._changeable(request.assistant_id, caller, permit)
        if first:
            await first(id)
        await self._records(caller).erase(id)

    async def _authorize_change(
        self, caller: Principal, action: str, id: str, change: Change, **more: object
    ) -> Permit:
        value = change.for_handlers() | {"assistant_id": uuid.UUID(id), **more}
        permit = await self._authorizer.authorize(caller, "assistants", action, value)
        change.metadata = _metadata_in(value)
        if change.agent is not None:
            self._guard(caller).check_agent(change.agent)
            await self._router.require(change.agent)
        return permit

    async def _rewrite(
        self,
        name: str,
        caller: Principal,
        permit: Permit,
        make: Callable[[StoredAssistant], Awaitable[StoredAssistant]],
    ) -> Assistant:
        """Each check is of the very version that is replaced, so of two changes at once neither is lost."""
        for _ in range(_WRITE_TRIES):
            old = await self._changeable(name, caller, permit)
            if written := await self._records(caller).write(await make(old), old.etag):
                return shown(written, self._guard(caller).grants)
        raise Unavailable(f"the assistant {name} keeps changing, and this change was not made; try again")

    async def _changeable(self, name: str, caller: Principal, permit: Permit) -> StoredAssistant:
        stored = await self._reach(name, caller, permit)
        if (assistant := stored.assistant).system:
            raise PermissionDenied(
                f"the system assistant of {assistant.agent!r} is as the config defines it; create an assistant instead"
            )
        if not await self._may_read(assistant, caller, permit):
            raise _no_assistant(name)
        if not permit.admits(assistant.user_id, json.loads(assistant.metadata_json)):
            raise PermissionDenied(f"the assistant {assistant.id} is the tenant's; an end user changes only its own")
        return stored

    async def _may_read(self, assistant: Assistant, caller: Principal, permit: Permit) -> bool:
        """A write's answer shows the assistant, and a handler for that write often only sets metadata."""
        if assistant.user_id == caller.user and (permit.owner or permit.filter):
            return True
        value = {"assistant_id": uuid.UUID(assistant.id)}
        return may_use(await self._authorizer.authorize(caller, "assistants", "read", value), assistant)

    async def _read(self, name: str, caller: Principal) -> tuple[StoredAssistant, Permit]:
        value = {"assistant_id": uuid.UUID(to_assistant_id(name))}
        permit = await self._authorizer.authorize(caller, "assistants", "read", value)
        stored = await self._reach(name, caller, permit)
        self._guard(caller).check_agent(stored.assistant.agent)
        return stored, permit

    async def _reach(self, name: str, caller: Principal, permit: Permit) -> StoredAssistant:
        if (stored := await self._find(name, caller)) and may_use(permit, stored.assistant):
            return stored
        if as_uuid(name) is None:
            await self._router.require(name)
        raise _no_assistant(name)

    async def _find(self, name: str, caller: Principal) -> StoredAssistant | None:
        id = to_assistant_id(name)
        if self._agent_named(name) is None and (stored := await self._records(caller).read(id)):
            return stored
        # This also finds an agent that a newer scheduler has brought since the ring was last read.
        return next((one for one in await self._system_assistants() if one.assistant.id == id), None)

    def _agent_named(self, name: str) -> str | None:
        """Give the agent that a name or a system assistant's id stands for, or None if it may be a stored one's id."""
        if name in self._graphs.agents or (id := as_uuid(name)) is None:
            return name
        known = (*self._graphs.agents, *self._membership.ring.agents)
        return next((agent for agent in known if system_assistant_id(agent) == id), None)

    async def _system_assistants(self) -> list[StoredAssistant]:
        members, settings = (await self._membership.refresh()).members, self._graphs.settings.agents
        versions = {name: one for member in (*members, self._membership.me) for name, one in member.agents.items()}
        versions |= self._membership.ring.current
        return [
            blank_assistant(
                id=system_assistant_id(agent),
                agent=agent,
                name=agent,
                description=settings[agent].description if agent in settings else "",
                metadata_json=json.dumps({"created_by": "system", "agent_version": version}),
                version=1,
                create_time={},
                update_time={},
                system=True,
            )
            for agent, version in versions.items()
        ]

    def _records(self, caller: Principal) -> AssistantRecords:
        return AssistantRecords(self._peers, caller.tenant)

    def _guard(self, caller: Principal) -> EndUserGuard:
        return EndUserGuard(caller, self._graphs, self._peers)


def _no_assistant(name: str) -> AssistantNotFound:
    return AssistantNotFound(f"no assistant {name!r:.80}")


def _filter(metadata_json: str) -> dict[str, Any]:
    return check_filter(parse_object("metadata", metadata_json or "{}"))


def _metadata_in(value: dict[str, Any]) -> dict[str, Any]:
    """Give the metadata as a handler has left it, which may be with a UUID in it."""
    metadata: dict[str, Any] = json.loads(json.dumps(value.get("metadata") or {}, default=str))
    return metadata
