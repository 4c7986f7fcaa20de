"""Searches threads. State narrows them by owner and by plain metadata values, and the rest is tested here."""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

from stepwell._wire.paging import MAX_PAGE_SIZE
from stepwell.errors import InvalidArgument, SessionNotFound
from stepwell.v1 import session_pb2 as pb
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.threads import AGENT_KEYS, STATELESS, Thread, metadata_of

MAX_SCANNED = 10_000
# State indexes an attribute's JSON as it was written, and every writer spells these alike.
_ONE_SPELLING = re.compile(r'"[\w .:@|-]{0,100}"|true|false', re.ASCII)


class ThreadFilter(NamedTuple):
    """What a search asks of a thread."""

    metadata: dict[str, Any]
    status: str | None
    ids: Sequence[str] | None


async def find_threads(client: ClientCall, wanted: ThreadFilter, enough: int | None) -> list[Thread]:
    """Give the matching threads, newest first unless ids are named. It may stop once it has enough."""
    found: list[Thread] = []
    async for sessions in _candidates(client, wanted, enough or MAX_PAGE_SIZE):
        matching = []
        for session in sessions:
            if contains(metadata_of(session), wanted.metadata):
                matching.append(session)
            await asyncio.sleep(0)
        threads = await asyncio.gather(*(Thread.of(client, one) for one in matching))
        found += [one for one in threads if wanted.status is None or wanted.status == one.status]
        if enough and len(found) >= enough:
            break
    return found


async def _candidates(client: ClientCall, wanted: ThreadFilter, first_page: int) -> AsyncIterator[list[pb.Session]]:
    if wanted.ids is not None:
        for id in dict.fromkeys(wanted.ids):
            with contextlib.suppress(SessionNotFound):
                yield [await client.session(id)]
        return
    spelled = {name: json.dumps(value) for name, value in wanted.metadata.items() if name not in AGENT_KEYS}
    having = dict([(name, text) for name, text in spelled.items() if _ONE_SPELLING.fullmatch(text)][:4])
    request, scanned = pb.ListSessionsRequest(page_size=first_page), 0
    while scanned < MAX_SCANNED:
        page = await client.ask(client.api.sessions.search, request, having=having)
        yield [session for session in page.sessions if not session.id.startswith(STATELESS)]
        if not page.next_page_token:
            return
        scanned += max(len(page.sessions), 1)
        request.page_token, request.page_size = page.next_page_token, MAX_PAGE_SIZE
    raise InvalidArgument(
        f"this search would read more than {MAX_SCANNED:,} threads; narrow it by a metadata value such as a user's id"
    )


def contains(whole: Any, part: Any) -> bool:
    """Apply a metadata filter: objects and lists match if they hold what is asked for, at any depth."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(key in whole and contains(whole[key], part[key]) for key in part)
    if isinstance(part, list):
        return isinstance(whole, list) and all(any(contains(item, one) for item in whole) for one in part)
    return bool(whole == part) and isinstance(whole, bool) == isinstance(part, bool)
