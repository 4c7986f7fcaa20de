"""The client's calls about API keys."""

from collections.abc import AsyncGenerator

from stepwell._client.connection import Connection
from stepwell._client.decoding import decode
from stepwell._client.encoding import to_duration, to_enum
from stepwell._client.results.keys import ApiKey
from stepwell.errors import InvalidArgument
from stepwell.v1 import key_pb2


class KeyMethods:
    """Gives the client its methods for API keys."""

    _connection: Connection

    async def create_key(
        self,
        *,
        role: str = "caller",
        user: str | None = None,
        tenant: str | None = None,
        name: str = "",
        lifetime: float | None = None,
    ) -> tuple[str, ApiKey]:
        """Make an API key. Returns the key itself, which cannot be read again, and its record.

        `role` is "caller", "approver", "admin" or "operator". A caller with a `user` reaches only that user's things.
        Only an operator can name another `tenant`. `lifetime` is in seconds. The client never repeats this call.
        """
        if "" in (user, tenant):
            raise InvalidArgument("the user or the tenant is empty; name one, or leave it out")
        request = key_pb2.CreateKeyRequest(
            name=name,
            tenant=tenant or "",
            user_id=user or "",
            role=to_enum("role", key_pb2.Role, role),
            lifetime=to_duration("lifetime", lifetime),
        )
        reply = await self._connection.call_once(request, key_pb2.CreateKeyResponse)
        return reply.secret, decode(ApiKey, reply.key)

    # Not `keys`, with which Python and linters would take the client for a mapping.
    async def api_keys(self, *, tenant: str | None = None) -> AsyncGenerator[ApiKey, None]:
        """Yield the tenant's keys, oldest first. An operator gets those of all tenants, unless it names one."""
        request = key_pb2.ListKeysRequest(tenant=tenant or "")
        async for page in self._connection.pages(request, key_pb2.ListKeysResponse):
            for key in page.keys:
                yield decode(ApiKey, key)

    async def revoke_key(self, id: str) -> ApiKey:
        """Revoke the key with this id, and return its record. Every service refuses it within 5 seconds."""
        reply = await self._connection.call(key_pb2.RevokeKeyRequest(key_id=id), key_pb2.RevokeKeyResponse)
        return decode(ApiKey, reply.key)
