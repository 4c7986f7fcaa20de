"""The client's calls about all of one user's data."""

from typing import Any

from stepwell._client.connection import Connection
from stepwell._client.decoding import decode
from stepwell._client.results.users import Erasure
from stepwell.v1 import user_pb2


class UserMethods:
    """Gives the client its methods for exporting and erasing a user."""

    _connection: Connection

    async def export_user(self, user: str, *, shared: bool = False) -> dict[str, Any]:
        """Return a user's sessions, tool calls, store items, keys, budget and usage, as JSON values.

        `shared` adds the sessions of others in which it has had a run, and any namespace that has its id as a label.
        """
        request = user_pb2.ExportUserRequest(user_id=user, shared=shared)
        return await self._connection.download(request, user_pb2.ExportUserResponse)

    async def erase_user(self, user: str, *, shared: bool = False) -> Erasure:
        """Cancel a user's runs, and delete all that `export_user` gives. This cannot be undone.

        Its usage stays in the totals, under no name. Without `shared`, the result names what was left.
        """
        request = user_pb2.EraseUserRequest(user_id=user, shared=shared)

        async def erase() -> user_pb2.EraseUserResponse:
            return [counts async for counts in self._connection.stream(request, user_pb2.EraseUserResponse)][-1]

        return decode(Erasure, await self._connection.repeat(erase))
