"""KeyService, for admins, and KeyCheckService, for the other services."""

import hmac

import structlog

from stepwell._auth.access import Access
from stepwell._auth.principal import Principal, Role
from stepwell._redis.database import Database, escape
from stepwell._wire.api_keys import KEY_ID, hash_of, id_of, new_key
from stepwell._wire.ids import check_id, check_tenant
from stepwell._wire.names import name_of
from stepwell._wire.paging import MAX_PAGE_SIZE, bad_page_token
from stepwell.errors import InvalidArgument, KeyNotFound, PermissionDenied
from stepwell.v1 import key_pb2 as pb
from stepwell.v1.key_check_pb2 import CheckKeyRequest, CheckKeyResponse, ReadKeyRequest, ReadKeyResponse, StoredKey
from stepwell_state.keys import Key

log = structlog.get_logger()

TAG = "keys"
_LONGEST_NS = 100 * 365 * 86_400 * 10**9


class KeyServicer:
    """Serves KeyService and KeyCheckService."""

    def __init__(self, database: Database, access: Access) -> None:
        self._database = database
        self._access = access

    async def GetCaller(self, request: pb.GetCallerRequest, caller: Principal) -> pb.GetCallerResponse:
        return self._access.describe(caller)

    async def CreateKey(self, request: pb.CreateKeyRequest, caller: Principal) -> pb.CreateKeyResponse:
        key, secret = _new_record(request, caller), new_key()
        key.id = id_of(secret) or ""
        await self._write(StoredKey(key=key, hash=hash_of(secret)), "an API key was made", caller)
        return pb.CreateKeyResponse(key=key, secret=secret)

    async def ListKeys(self, request: pb.ListKeysRequest, caller: Principal) -> pb.ListKeysResponse:
        if request.page_token and not KEY_ID.fullmatch(request.page_token):
            raise bad_page_token(request.page_token)
        tenant = _tenant(request.tenant, caller) if request.tenant or not caller.has(Role.OPERATOR) else ""
        keys = await read_page(self._database, tenant, request.page_token)
        return pb.ListKeysResponse(
            keys=[key for key in keys if _manages(caller, key)],
            next_page_token=keys[-1].id if len(keys) == MAX_PAGE_SIZE else "",
        )

    async def RevokeKey(self, request: pb.RevokeKeyRequest, caller: Principal) -> pb.RevokeKeyResponse:
        # Whoever finds a leaked key has the whole of it. No error repeats it.
        text = request.key_id.strip().lower()
        stored = await self._read(id_of(text) or text)
        if not stored or not _manages(caller, stored.key):
            raise KeyNotFound("no key has this id; `stepwell keys` lists them")
        if not stored.key.HasField("revoke_time"):
            stored.key.revoke_time.GetCurrentTime()
        # A repeat writes too, since the first write may have reached no replica.
        await self._write(stored, "an API key was revoked", caller)
        return pb.RevokeKeyResponse(key=stored.key)

    async def CheckKey(self, request: CheckKeyRequest, caller: Principal) -> CheckKeyResponse:
        stored = await self._read(request.key_id)
        if not stored or not hmac.compare_digest(stored.hash, request.hash):
            raise KeyNotFound("no key has this id and hash")
        return CheckKeyResponse(key=stored.key)

    async def ReadKey(self, request: ReadKeyRequest, caller: Principal) -> ReadKeyResponse:
        if not (stored := await self._read(request.key_id)):
            raise KeyNotFound("no key has this id")
        return ReadKeyResponse(key=stored.key)

    async def _read(self, id: str) -> StoredKey | None:
        keys = self._database.key(TAG, Key.API_KEYS)
        record = KEY_ID.fullmatch(id) and await self._database.command("HGET", keys, id)
        return StoredKey.FromString(record) if record else None

    async def _write(self, stored: StoredKey, event: str, caller: Principal) -> None:
        key, record = stored.key, stored.SerializeToString()
        await self._database.replicated_script(
            "write_api_key", TAG, id=key.id, tenant=escape(key.tenant), record=record
        )
        log.info(
            event, key=key.id, tenant=key.tenant, role=name_of(pb.Role.DESCRIPTOR, key.role).lower(), by=repr(caller)
        )


async def read_page(database: Database, tenant: str, after: str) -> list[pb.ApiKey]:
    """Return the keys after an id, of one tenant or with "" of all."""
    page = await database.script("list_api_keys", TAG, tenant=escape(tenant), after=after, count=MAX_PAGE_SIZE)
    return [StoredKey.FromString(record).key for record in page]


def _new_record(request: pb.CreateKeyRequest, caller: Principal) -> pb.ApiKey:
    if request.role not in pb.Role.values():
        raise InvalidArgument("a key's role is caller, approver, admin or operator")
    key = pb.ApiKey(
        name=check_id("the name", request.name),
        tenant=_tenant(request.tenant, caller),
        user_id=check_id("the user", request.user_id),
        role=request.role or pb.ROLE_CALLER,
    )
    if not _manages(caller, key):
        raise PermissionDenied("only an operator can make an operator's key")
    key.create_time.GetCurrentTime()
    if request.HasField("lifetime"):
        if not 0 < (lifetime := request.lifetime.ToNanoseconds()) <= _LONGEST_NS:
            raise InvalidArgument("a key's lifetime must be above 0, and 100 years at most; leave it out for no end")
        key.expire_time.FromNanoseconds(key.create_time.ToNanoseconds() + lifetime)
    return key


def _tenant(named: str, caller: Principal) -> str:
    if named in ("", caller.tenant):
        return caller.tenant
    if not caller.has(Role.OPERATOR):
        raise PermissionDenied("only an operator can manage another tenant's keys; leave the tenant out")
    return check_tenant(named)


def _manages(caller: Principal, key: pb.ApiKey) -> bool:
    return caller.has(Role.OPERATOR) or (key.tenant == caller.tenant and key.role != pb.ROLE_OPERATOR)
