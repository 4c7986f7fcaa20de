"""Searches assistants. State narrows the stored ones down, and the system assistants are merged into its order."""

import base64
import json
from collections.abc import AsyncGenerator, Iterable
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from stepwell._config.end_users import EndUserSettings
from stepwell._wire.assistants import place_of, sort_names
from stepwell._wire.paging import MAX_PAGE_SIZE, bad_page_token
from stepwell._wire.search import contains
from stepwell.v1 import assistant_pb2 as pb
from stepwell.v1.assistant_record_pb2 import FindAssistantsRequest, StoredAssistant
from stepwell_scheduler.app.assistants.changes import shown
from stepwell_scheduler.app.assistants.records import AssistantRecords
from stepwell_scheduler.app.permits import Permit


class Window(NamedTuple):
    """Says which of a search's matches to give. They end early once they hold `max_bytes`."""

    offset: int
    limit: int
    max_bytes: int


def may_use(permit: Permit, assistant: pb.Assistant) -> bool:
    """An assistant with no owner is there for every user, as far as a handler's filter admits it."""
    return permit.admits(assistant.user_id or permit.owner, json.loads(assistant.metadata_json))


class AssistantSearch:
    """Runs one caller's search. With `only_served`, it finds only the assistants of the `system` ones' agents."""

    def __init__(
        self,
        records: AssistantRecords,
        request: pb.ListAssistantsRequest,
        metadata: dict[str, Any],
        permit: Permit,
        system: Iterable[StoredAssistant],
        *,
        only_served: bool,
    ) -> None:
        sort_names(request.order)
        self._records = records
        self._wanted = request
        self._metadata = metadata
        self._permit = permit
        self._system = list(system)
        self._find = FindAssistantsRequest(filter=request, usable_by=permit.owner)
        self._find.filter.metadata_json = json.dumps(permit.required | metadata, default=str)
        self._find.filter.count, self._find.filter.page_size = False, MAX_PAGE_SIZE
        if only_served:
            # No agent's name is empty, so an empty list finds none.
            self._find.agents[:] = [one.assistant.agent for one in self._system] or [""]
        if request.page_token and not request.count:
            self._find.after.CopyFrom(_read_token(request.page_token))

    async def page(self, window: Window, grants: EndUserSettings) -> pb.ListAssistantsResponse:
        page, to_skip, size = pb.ListAssistantsResponse(), window.offset, 0
        self._find.filter.page_size = window.offset + window.limit + 1
        async for stored in self._matches():
            if len(page.assistants) == window.limit or size >= window.max_bytes:
                page.next_page_token = _make_token(page.assistants[-1])
                break
            if to_skip:
                to_skip -= 1
            else:
                page.assistants.append(shown(stored, grants))
                size += page.assistants[-1].ByteSize()
        return page

    async def count(self) -> int:
        if self._metadata or self._permit.filter:
            return sum([1 async for _ in self._matches()])
        return await self._records.count(self._find) + sum(map(self._is_match, self._system))

    async def _matches(self) -> AsyncGenerator[StoredAssistant, None]:
        order, descending = self._wanted.order, self._wanted.descending

        def precedes(one: pb.Assistant, other: pb.Assistant) -> bool:
            here, there = place_of(one, order), place_of(other, order)
            return here > there if descending else here < there

        system = sorted(self._system, key=lambda one: place_of(one.assistant, order), reverse=descending)
        if self._find.HasField("after"):
            system = [one for one in system if precedes(self._find.after, one.assistant)]
        system = list(filter(self._is_match, system))
        async for stored in self._records.find(self._find):
            while system and precedes(system[0].assistant, stored.assistant):
                yield system.pop(0)
            if self._is_match(stored):
                yield stored
        for stored in system:
            yield stored

    def _is_match(self, stored: StoredAssistant) -> bool:
        wanted, assistant = self._wanted, stored.assistant
        return (
            wanted.agent in ("", assistant.agent)
            and wanted.user_id in ("", assistant.user_id)
            and wanted.name.casefold() in assistant.name.casefold()
            and contains(json.loads(assistant.metadata_json), self._metadata)
            and may_use(self._permit, assistant)
        )


def _make_token(last: pb.Assistant) -> str:
    place = pb.Assistant(
        id=last.id, agent=last.agent, name=last.name, create_time=last.create_time, update_time=last.update_time
    )
    return base64.urlsafe_b64encode(place.SerializeToString()).decode()


def _read_token(token: str) -> pb.Assistant:
    try:
        place = pb.Assistant.FromString(base64.urlsafe_b64decode(token))
        # This raises for a time that no assistant can have.
        place_of(place, pb.ASSISTANT_ORDER_UNSPECIFIED)
    except (ValueError, DecodeError):
        raise bad_page_token(token) from None
    if not place.id:
        raise bad_page_token(token)
    return place
