"""The checks that every tool call passes on its way in and out: authorisation, approval, cache, permit and journal."""

import asyncio
import dataclasses
import time
from typing import Any

import orjson

from stepwell._config.tools import DEFAULT_POLICY, ToolPolicy
from stepwell._redis.database import Database
from stepwell._serving.host import Host
from stepwell._wire.ids import digest, partition_of
from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import tool_pb2
from stepwell_toolgateway.hosted.catalog import Catalog, HostedTool
from stepwell_toolgateway.journal import Journal
from stepwell_toolgateway.keys import Key
from stepwell_toolgateway.limiter import Limiter, PermitRefused, limits_of
from stepwell_toolgateway.outbox import Outbox


@dataclasses.dataclass(slots=True)
class _Permit:
    """Records what a call holds in its tool's limiter and cache.

    It travels with its call, so that any replica can end it.
    """

    token: str
    tag: str = ""
    limits: dict[str, Any] = dataclasses.field(default_factory=dict)
    cache_key: str = ""
    cache_ms: int = 0


def denial_reason(policy: ToolPolicy, tenant: str, caller: pb.CallerIdentity) -> str | None:
    """Return why a tool's policy forbids this caller, or None if it does not."""
    for kind, allowed, given in (
        ("agent", policy.agents, caller.agent),
        ("tenant", policy.tenants, tenant),
        ("role", policy.roles, caller.role),
    ):
        if allowed is not None and given not in allowed:
            return f"the {kind} {given!r} may not call it" if given else "it can be called only from an agent's run"
    return None


class CallAdmission:
    """Decides whether a tool call may start, and records how it ended."""

    def __init__(self, host: Host, database: Database, journal: Journal, outbox: Outbox, catalog: Catalog) -> None:
        self.journal = journal
        self.outbox = outbox
        self.catalog = catalog
        self._policies = host.settings.tools
        self._tasks = host.tasks
        self._database = database
        self._limiter = Limiter(database, host.tasks, host.settings.scheduler.ageing)

    async def begin(self, request: pb.BeginCallRequest) -> pb.BeginCallResponse:
        """Return the verdict on a call. If it is RUN, the call has its permit, and its intent is in the journal."""
        tenant, name = request.lease.tenant, request.call.tool
        hosted = (await self.catalog.tools(tenant)).get(name) if request.hosted else None
        policy = hosted.policy if hosted else self._policies.get(name, DEFAULT_POLICY)
        if reason := denial_reason(policy, tenant, request.caller):
            return pb.BeginCallResponse(verdict=pb.CALL_VERDICT_DENIED, message=reason)
        if request.supersede or request.HasField("repeated_outcome"):
            return await self.journal.begin(request)
        asks = policy.approval or request.needs_approval or request.may_repeat
        # The caller's config may be older than this one, and know of neither.
        if request.unstored_checkpoint_id and (asks or policy.needs_permit):
            return pb.BeginCallResponse(verdict=pb.CALL_VERDICT_WAIT)
        approval = _approval(policy, request) if asks else None
        if not (policy.needs_permit or policy.cache):
            return await self.journal.begin(request, approval)
        # The intent is recorded last, or a crash in the wait queue would leave an unknown outcome.
        if (seen := await self.journal.begin(request, approval, peek=True)).verdict not in _MAY_RUN:
            return seen
        permit = _Permit(request.token)
        if policy.cache and not approval:
            permit.cache_key, permit.cache_ms = self._cache_key(request), max(1, round(1000 * policy.cache))
            if cached := await self._database.command("GET", permit.cache_key):
                outcome = pb.CallOutcome.FromString(cached)
                return pb.BeginCallResponse(verdict=pb.CALL_VERDICT_REPLAY, outcome=outcome, cached=True)
        if policy.needs_permit:
            permit.tag = _limiter_tag(tenant, name, hosted)
            permit.limits = limits_of(policy)
            try:
                if not await self._limiter.acquire(permit.tag, policy, request.token, request.priority):
                    return pb.BeginCallResponse(verdict=pb.CALL_VERDICT_WAIT, permit=orjson.dumps(permit).decode())
            except PermitRefused as refusal:
                return pb.BeginCallResponse(verdict=pb.CALL_VERDICT_REFUSED, message=str(refusal))
        response = await self.journal.begin(request, approval)
        if response.verdict == pb.CALL_VERDICT_RUN:
            response.permit = orjson.dumps(permit).decode()
        elif permit.tag:
            await self._limiter.release(permit.tag, permit.token, permit.limits, None, keep=False)
        return response

    async def renew(self, text: str) -> None:
        """Extend the permit of a call that is still running."""
        if (permit := _Permit(**orjson.loads(text))).tag:
            await self._limiter.renew(permit.tag, permit.token)

    async def finish(self, request: pb.FinishCallRequest) -> None:
        """Release a call's permit, cache its result if the policy says so, and record its outcome."""
        has_ended = request.state != tool_pb2.TOOL_CALL_STATE_RUNNING
        permit = _Permit(**orjson.loads(request.permit)) if request.permit and has_ended else _Permit("")
        finished = request.state == tool_pb2.TOOL_CALL_STATE_FINISHED
        if permit.tag:
            answered = finished or request.state == tool_pb2.TOOL_CALL_STATE_FAILED
            health = "bad" if request.unhealthy else "good" if answered else None
            await self._limiter.release(permit.tag, permit.token, permit.limits, health, keep=request.keep_permit)
        # An excerpt names the call that holds the rest, so it is no answer to another.
        caches = permit.cache_key and finished and request.cacheable and not request.HasField("full_result")
        if caches:
            await self._database.command(
                "SET", permit.cache_key, request.outcome.SerializeToString(), "PX", permit.cache_ms
            )
        word = await self.journal.finish(request, (permit.cache_key, permit.cache_ms) if caches else None)
        if caches and word == b"forgotten":
            await self._database.command("UNLINK", permit.cache_key)
        if word == b"posted":
            self._tasks.spawn(self.outbox.deliver_now(partition_of(request.lease.tenant, request.lease.session_id)))

    async def limits(self, tenant: str | None) -> list[tool_pb2.ToolLimits]:
        """Return the limiters of the tools that a tenant may call or, with no tenant, of all that the config names."""
        hosted = await self.catalog.tools(tenant or "")
        policies = {**self._policies, **{name: tool.policy for name, tool in hosted.items()}}
        return await asyncio.gather(
            *(
                self._limiter.describe(_limiter_tag(tenant, name, hosted.get(name)), name, policy)
                for name, policy in sorted(policies.items())
                if policy.needs_permit and (None in (tenant, policy.tenants) or tenant in (policy.tenants or ()))
            )
        )

    def _cache_key(self, request: pb.BeginCallRequest) -> str:
        """Return the key of a call's cached result.

        A result can depend on who asks, and a graph's tool answers a model and a node in different forms.
        """
        form = "hosted" if request.hosted else f"{request.caller.agent}/{bool(request.origin.model_call_id)}"
        form += request.cache_scope.hex()
        key = digest(request.lease.tenant, request.caller.user_id, form, request.call.tool, request.call.arguments_json)
        return self._database.key(key[0], Key.CACHED, key.hex())


_MAY_RUN = (pb.CALL_VERDICT_UNSPECIFIED, pb.CALL_VERDICT_RUN)


def _limiter_tag(tenant: str | None, name: str, hosted: HostedTool | None) -> str:
    """Return the hash tag of a tool's limiter. A tool of the config stands for one dependency, whoever calls it."""
    return f"tool-{digest(tenant if hosted and hosted.registered else None, name).hex()[:16]}"


def _approval(policy: ToolPolicy, request: pb.BeginCallRequest) -> tool_pb2.Approval:
    caller = request.caller
    approval = tool_pb2.Approval(state=tool_pb2.APPROVAL_STATE_PENDING, agent=caller.agent, user_id=caller.user_id)
    approval.session_id = request.lease.session_id if caller.agent else ""
    approval.may_repeat = not (policy.approval or request.needs_approval)
    if policy.approval_timeout:
        approval.expire_time.FromMilliseconds(round(1000 * (time.time() + policy.approval_timeout)))
    return approval
