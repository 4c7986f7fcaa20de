"""Handles a call from an agent that runs elsewhere. It is journalled as a run of its own, with one call."""

import asyncio
import json
import secrets
import uuid

from stepwell._auth.principal import Principal
from stepwell._tools import failures
from stepwell._tools.arguments import schema_of
from stepwell._tools.interface import ToolError
from stepwell._tools.secrets import check_secrets, digest_secrets
from stepwell._wire import ids, user_json
from stepwell._wire.priorities import check_priority
from stepwell.errors import InputTooLarge, InvalidArgument, PermissionDenied, RequestIdReused
from stepwell.v1 import journal_pb2 as pb
from stepwell.v1.checkpoint_pb2 import Lease, SessionRef
from stepwell.v1.run_state_pb2 import RunRef
from stepwell.v1.tool_pb2 import TOOL_EFFECT_WRITE, CallToolRequest, CallToolResponse, ToolCall
from stepwell_toolgateway.admission import CallAdmission, denial_reason
from stepwell_toolgateway.executor import DEFAULT_TIMEOUT, HostedToolExecutor
from stepwell_toolgateway.hosted.catalog import HostedTool
from stepwell_toolgateway.journal import Journal

_KEPT_SECONDS = 7 * 86_400
_PARTITIONS_A_PAGE = 16
_BUSY_MARGIN_SECONDS = 5.0
_BUSY_POLL_SECONDS = 0.1


async def visible_tools(admission: CallAdmission, caller: Principal) -> list[HostedTool]:
    identity, tools = pb.CallerIdentity(role=caller.tool_role), await admission.catalog.tools(caller.tenant)
    offered = (tools[name] for name in sorted(tools) if tools[name].policy.end_users or not caller.restricted)
    return [tool for tool in offered if not denial_reason(tool.policy, caller.tenant, identity)]


async def call_directly(
    admission: CallAdmission, executor: HostedToolExecutor, request: CallToolRequest, caller: Principal
) -> CallToolResponse:
    check_priority(request.priority)
    check_secrets(request.secrets)
    if caller.restricted:
        tool = (await admission.catalog.tools(caller.tenant)).get(request.tool)
        if tool is None or not tool.policy.end_users:
            raise PermissionDenied(
                f"an end user cannot call {request.tool!r:.80}; it can call a tool whose policy has end_users = true"
            )
    call = _DirectCall(admission, executor, request, caller)
    try:
        arguments = user_json.parse("the arguments", request.arguments_json or "{}")
    except InputTooLarge:
        raise
    except InvalidArgument as error:
        return CallToolResponse(text=f"Error: {error}. Send a JSON object.", is_error=True)
    return await call.perform(request.tool, arguments)


async def is_direct_call_by(admission: CallAdmission, run: RunRef, user: str) -> bool:
    """Say whether a run is a direct call by this user.

    State knows nothing of such a run, but its first call's id is made from its user.
    """
    return any(call.id == _call_id(run, user, 0) for call in await admission.journal.calls_of(run))


async def list_direct_calls(journal: Journal, request: pb.ListDirectCallsRequest) -> pb.ListDirectCallsResponse:
    first = int(request.page_token or 0)
    end = first + _PARTITIONS_A_PAGE
    names = await journal.direct_calls(request.tenant, request.user_id, range(first, end))
    journals = (_lease_of(request.tenant, name) for name in names)
    return pb.ListDirectCallsResponse(journals=journals, next_page_token=str(end) if end < ids.PARTITIONS else "")


def _lease_of(tenant: str, name: str) -> Lease:
    # Longer than any session's id can be, so that it is nobody's.
    session = f"call-{name}".ljust(ids.MAX_ID_LENGTH + 1, "-")
    return Lease(tenant=tenant, session_id=session, epoch=1, run_id=ids.derive_run_id(tenant, session, ""))


def _call_id(run: RunRef, user: str, depth: int) -> str:
    return ids.digest(run.tenant, run.run_id, user, depth).hex()


class _DirectCall:
    """Takes one CallTool request through admission, execution, retries and fallbacks."""

    def __init__(
        self, admission: CallAdmission, executor: HostedToolExecutor, request: CallToolRequest, caller: Principal
    ) -> None:
        self._admission = admission
        self._executor = executor
        self._request = request
        self._caller = caller
        user = ids.check_id("the user", request.user_id or caller.user)
        request_id = ids.check_id("the request id", request.request_id) or uuid.uuid4().hex
        self._name = ids.digest(user, request_id).hex()
        self._lease = _lease_of(caller.tenant, self._name)
        self._run = RunRef(tenant=caller.tenant, run_id=self._lease.run_id)
        self._identity = pb.CallerIdentity(user_id=user, role=caller.tool_role)

    async def perform(self, name: str, given: object, depth: int = 0) -> CallToolResponse:
        tools = await self._admission.catalog.tools(self._caller.tenant)
        if (tool := tools.get(name)) is None:
            names = [one.spec.name for one in await visible_tools(self._admission, self._caller)]
            return CallToolResponse(text=failures.no_such_tool(name, names), is_error=True)
        arguments, problem = schema_of(tool.spec.input_schema_json).check(name, given)
        if problem:
            return CallToolResponse(text=problem, is_error=True)
        id = _call_id(self._run, self._identity.user_id, depth)
        text = json.dumps(arguments, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
        asked = ToolCall(id=id, tool=name, arguments_json=text, effect=tool.spec.effect)
        if (earlier := await self._recorded(id)) and (earlier.tool, earlier.arguments_json) != (name, text):
            raise RequestIdReused(f"the request id {self._request.request_id!r} names another call; use a new one")
        tries = failures.RetryState(name, tool.policy, is_write=tool.spec.effect == TOOL_EFFECT_WRITE)
        while isinstance(outcome := await self._try(tool, asked, tries.count), ToolError):
            if (pause := tries.pause_after(outcome)) is not None:
                await asyncio.sleep(pause)
            elif tries.may_fall_back(outcome) and tool.policy.fallback_tool and depth < len(tools):
                begin = self._begin(tool, asked, 0)
                begin.supersede = True
                approved = (await self._admission.begin(begin)).arguments_json
                await self._keep_for(_KEPT_SECONDS)
                return await self.perform(tool.policy.fallback_tool, json.loads(approved or text), depth + 1)
            elif tries.may_fall_back(outcome) and tool.policy.fallback_value is not None:
                return CallToolResponse(call=await self._recorded(id), text=tool.policy.fallback_value)
            else:
                return CallToolResponse(call=await self._recorded(id), text=tries.explain(outcome), is_error=True)
        return CallToolResponse(call=await self._recorded(id), text=outcome[0], is_error=outcome[1])

    async def _try(self, tool: HostedTool, asked: ToolCall, failures_seen: int) -> tuple[str, bool] | ToolError:
        """Make one try. Return the text and whether it is an error, or else a failure for the policy to deal with."""
        begin = self._begin(tool, asked, failures_seen)
        try:
            while (response := await self._admission.begin(begin)).verdict == pb.CALL_VERDICT_WAIT:  # noqa: ASYNC110
                await asyncio.sleep(0 if response.permit else _BUSY_POLL_SECONDS)
            if response.verdict == pb.CALL_VERDICT_RUN:
                begin.call.arguments_json = response.arguments_json or asked.arguments_json
                execute = pb.ExecuteCallRequest(begun=begin, secrets=self._request.secrets, permit=response.permit)
                response.outcome.CopyFrom(await self._executor.execute(execute))
        finally:
            await self._keep_for(_KEPT_SECONDS + round(tool.policy.approval_timeout or 0))
        match response.verdict:
            case pb.CALL_VERDICT_APPROVAL:
                return f"{asked.tool} has not run: it awaits a person's approval.", True
            case pb.CALL_VERDICT_DENIED:
                return failures.denied(asked.tool, response.message), True
            case pb.CALL_VERDICT_REFUSED:
                return failures.NotCalled(response.message)
            case pb.CALL_VERDICT_UNKNOWN:
                return failures.UNKNOWN, True
        outcome = response.outcome
        if outcome.HasField("failure"):
            return failures.from_wire(outcome.failure)
        return outcome.settled_result or outcome.settled_error, outcome.HasField("settled_error")

    def _begin(self, tool: HostedTool, asked: ToolCall, failures_seen: int) -> pb.BeginCallRequest:
        return pb.BeginCallRequest(
            lease=self._lease,
            call=asked,
            origin=pb.CallOrigin(task_id=asked.id),
            token=secrets.token_hex(8),
            failures_seen=failures_seen,
            caller=self._identity,
            priority=self._request.priority + tool.policy.priority,
            input_schema_json=tool.spec.input_schema_json,
            hosted=True,
            cache_scope=digest_secrets(self._request.secrets),
            busy_ms=round(1000 * ((tool.policy.timeout or DEFAULT_TIMEOUT) + _BUSY_MARGIN_SECONDS)),
        )

    async def _keep_for(self, seconds: int) -> None:
        await self._admission.journal.expire(self._lease, seconds, self._identity.user_id, self._name)

    async def _recorded(self, id: str) -> ToolCall | None:
        session = SessionRef(tenant=self._lease.tenant, session_id=self._lease.session_id)
        entries = await self._admission.journal.read(session, self._run.run_id, ())
        return next((entry.call for entry in entries if entry.call.id == id), None)
