"""The trial's last act: once all has moved to SQL, Redis loses everything under the running services."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence

from chaos.cluster import Cluster
from chaos.history import History
from chaos.traffic import Conversation

_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.5


async def lose_redis(conversations: Sequence[Conversation], cluster: Cluster, history: History, users: int) -> None:
    room = asyncio.Semaphore(users)

    async def with_each(act: Callable[[Conversation], Awaitable[None]]) -> None:
        async def with_one(conversation: Conversation) -> None:
            async with room:
                await act(conversation)

        await asyncio.gather(*(with_one(one) for one in conversations if not one.gave_up))

    async def inspect(when: str) -> None:
        mentions = await cluster.stores.mentions()
        await with_each(lambda conversation: conversation.inspect(when, mentions))

    await _wait_until_all_has_moved(cluster)
    await _wait_for_the_index(cluster)
    await inspect("before")
    history.add("wiped", live=await _wait_until_all_has_moved(cluster))
    await cluster.stores.redis.flushall()
    # API keys are kept in Redis alone.
    await cluster.sign_in()
    await inspect("after")
    await with_each(Conversation.go_on)


async def _wait_until_all_has_moved(cluster: Cluster) -> list[str]:
    """Return the sessions that have not."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (live := await cluster.stores.live_sessions()) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
    return live


async def _wait_for_the_index(cluster: Cluster) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while await cluster.stores.is_index_behind() and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
