"""The role that each public RPC needs, what confines an end user to its own things, and what is closed to it.

A service does not start with a public RPC that is missing here. Internal RPCs are for services alone.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from stepwell._auth.principal import Principal, Role
from stepwell._config.end_users import Grant
from stepwell._wire.ids import parse_run_id
from stepwell.errors import ConfigError, PermissionDenied, RunNotFound
from stepwell.v1 import budget_pb2, usage_pb2
from stepwell.v1.checkpoint_pb2 import ReadSessionRequest, SessionRef
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef

AskState = Callable[[Message], Awaitable[Any]]
Guard = Callable[[Any, Principal, AskState], Awaitable[None]]
ThreadAction = Literal["create", "read", "search", "update", "delete", "create_run"]


def always(request: Any) -> bool:
    return True


@dataclass(frozen=True)
class GatedAction:
    """Describes something that an end user may ask for only if a setting of `[end_users]` allows it."""

    grant: Grant
    action: str
    applies: Callable[[Any], object] = always


@dataclass(frozen=True)
class Rule:
    """Says who may call an RPC, and what is checked before and after it."""

    role: Role
    guards: tuple[Guard, ...] = ()
    """These run on an end user's request. Each refuses it or narrows it."""
    waits: bool = False
    """The answer can come long after the call, so the credential is checked again, as before a stream's messages."""
    counted: bool = True
    """Whether the call counts against the tenant's rate."""
    gated: tuple[GatedAction, ...] = ()
    action: ThreadAction | None = None
    """What the project's handlers are asked about the session that the request names, or that of its run."""


async def check_run(run_id: str, caller: Principal, ask: Callable[[ReadRunRequest], Awaitable[Any]]) -> None:
    """Check that a run is the caller's, or open to it. Any other is refused in the words that a missing one is."""
    ref = RunRef(tenant=caller.tenant, run_id=parse_run_id(run_id))
    run = (await ask(ReadRunRequest(run=ref))).run.run
    if run.user_id != caller.user and run.session_id not in caller.permitted:
        raise RunNotFound(f"no run {ref.run_id!r}")


async def _own_run(request: Any, caller: Principal, ask: AskState) -> None:
    await check_run(request.run_id, caller, ask)


async def _own_user(request: Any, caller: Principal, ask: AskState) -> None:
    request.user_id = require_own_user(request.user_id, caller)


async def _own_runs(request: Any, caller: Principal, ask: AskState) -> None:
    if not (request.session_id and request.session_id in caller.permitted):
        await _own_user(request, caller, ask)


async def _no_urgency(request: Any, caller: Principal, ask: AskState) -> None:
    if request.priority > 0:
        raise PermissionDenied(f"the priority is {request.priority}; an end user's is 0 at most")


async def _own_budget(request: budget_pb2.GetBudgetRequest, caller: Principal, ask: AskState) -> None:
    match request.scope:
        case budget_pb2.BUDGET_SCOPE_USER:
            request.id = require_own_user(request.id, caller)
        case budget_pb2.BUDGET_SCOPE_RUN:
            await check_run(request.id, caller, ask)
        case budget_pb2.BUDGET_SCOPE_SESSION:
            session = SessionRef(tenant=caller.tenant, session_id=request.id, only_user_id=caller.user)
            await ask(ReadSessionRequest(session=session))
        case _:
            raise PermissionDenied("an end user can read its own budget, and those of its sessions and runs")


def require_own_user(named: str, caller: Principal) -> str:
    if named not in ("", caller.user):
        raise PermissionDenied(
            f"this credential is for the user {caller.user!r}, not {named!r:.80}; leave the user out"
        )
    return caller.user


INTERNAL = Rule(Role.SERVICE)
_NEW_WORK = (_own_user, _no_urgency)
# Only the servicer can tell whose it is, or must do so in the same instant as it writes. It reads `caller.end_user`.
_SERVICER_CONFINES = Rule(Role.CALLER)
_SERVICER_READS = Rule(Role.CALLER, action="read")
# Each member passes the rule of the RPC that takes one, and is counted there.
_EACH_AS_ITS_OWN_RPC = Rule(Role.CALLER, counted=False)
_NO_USERS_DATA = Rule(Role.CALLER)
_STEP_KEYS = {usage_pb2.USAGE_KEY_MODEL, usage_pb2.USAGE_KEY_TOOL}
_BY_STEP = GatedAction("read_traces", "list usage by model or by tool", lambda request: _STEP_KEYS & set(request.by))
_TRACE = GatedAction("read_traces", "read a trace")
_BY_TOOL = GatedAction("read_traces", "search by tool", lambda request: request.tool)
# Front ends dismiss an interrupt with an edit as the end, which starts no node.
_AS_NODE = GatedAction(
    "choose_nodes", "edit the state as a node", lambda request: request.as_node not in ("", "__end__")
)
# A leaked key that uses up the tenant's rate must not hold off its own revocation.
_ALWAYS_OPEN_TO_ADMINS = Rule(Role.ADMIN, counted=False)

RULES: dict[str, dict[str, Rule]] = {
    "SchedulerService": {
        "SubmitRun": Rule(Role.CALLER, _NEW_WORK, action="create_run"),
        "ListRuns": Rule(Role.CALLER, (_own_runs,), gated=(_BY_TOOL,), action="search"),
        **dict.fromkeys(("GetRun", "WatchRun"), Rule(Role.CALLER, (_own_run,), action="read")),
        # The servicer also asks about `create_run`, since that handler can change the run's config.
        **dict.fromkeys(("ResumeRun", "RetryRun"), Rule(Role.CALLER, (_own_run,), action="read")),
        **dict.fromkeys(("CancelRun", "PauseRun"), Rule(Role.CALLER, (_own_run,), action="update")),
        "WaitRun": Rule(Role.CALLER, (_own_run,), waits=True, action="read"),
        "DeleteRun": Rule(Role.CALLER, (_own_run,), action="delete"),
        **dict.fromkeys(("SubmitRuns", "CancelRuns"), _EACH_AS_ITS_OWN_RPC),
        "GetRecording": Rule(Role.ADMIN),
        "GetRing": _NO_USERS_DATA,
        "ListVersions": Rule(Role.ADMIN),
    },
    "SessionService": {
        "ListSessions": Rule(Role.CALLER, gated=(_BY_TOOL,)),
        "StartSession": Rule(Role.CALLER, (_own_user,), action="create"),
        "SetAttributes": Rule(Role.CALLER, (_own_user,), action="update"),
        **dict.fromkeys(("GetSession", "GetState", "ListHistory", "ExportSession", "ForkSession"), _SERVICER_READS),
        "UpdateState": Rule(Role.CALLER, gated=(_AS_NODE,), action="update"),
        "RollBackSession": Rule(Role.CALLER, action="update"),
        "GetSessionStorage": _SERVICER_READS,
        **dict.fromkeys(("DeleteSession", "PruneSession"), Rule(Role.CALLER, action="delete")),
    },
    "AssistantService": {
        "CreateAssistant": Rule(Role.CALLER, (_own_user,)),
        **dict.fromkeys(("GetAssistant", "ListAssistants", "ListAssistantVersions"), _SERVICER_CONFINES),
        "GetAssistantGraph": _SERVICER_CONFINES,
        **dict.fromkeys(("UpdateAssistant", "SetAssistantVersion", "DeleteAssistant"), _SERVICER_CONFINES),
    },
    "CronService": dict.fromkeys(
        ("CreateCron", "GetCron", "ListCrons", "UpdateCron", "DeleteCron"), _SERVICER_CONFINES
    ),
    "ToolService": {
        "ListTools": _NO_USERS_DATA,
        "CallTool": Rule(Role.CALLER, _NEW_WORK),
        **dict.fromkeys(("GetToolResult", "ListToolCalls"), _SERVICER_READS),
        "ListApprovals": _SERVICER_CONFINES,
        **dict.fromkeys(("DecideApproval", "SettleToolCall"), Rule(Role.APPROVER)),
        **dict.fromkeys(("ListToolLimits", "RegisterTool", "UnregisterTool"), Rule(Role.ADMIN)),
    },
    "TraceService": {"GetTrace": Rule(Role.CALLER, (_own_run,), gated=(_TRACE,), action="read")},
    "UsageService": {"ListUsage": Rule(Role.CALLER, (_own_user,), gated=(_BY_STEP,))},
    "BudgetService": {
        "GetBudget": Rule(Role.CALLER, (_own_budget,)),
        "ListBudgets": _SERVICER_CONFINES,
        **dict.fromkeys(("SetBudget", "ResetBreaker"), Rule(Role.ADMIN)),
    },
    "ItemService": {
        **dict.fromkeys(("PutItem", "GetItem", "DeleteItem", "SearchItems", "ListItemNamespaces"), _SERVICER_CONFINES),
        "IndexItems": Rule(Role.ADMIN),
    },
    "UserService": dict.fromkeys(("ExportUser", "EraseUser"), Rule(Role.ADMIN)),
    # A scheduler deserialises what is imported. A move of many threads must not use up a tenant's rate.
    "ImportService": dict.fromkeys(("ImportThread", "ImportItems"), Rule(Role.OPERATOR, counted=False)),
    # A check of many runs must not use up the rate of the tenant's own calls.
    "UpgradeService": dict.fromkeys(("ListUnfinishedRuns", "ReadStoredData"), Rule(Role.ADMIN, counted=False)),
    "WebhookService": dict.fromkeys(("ListWebhooks", "RetryWebhook"), Rule(Role.ADMIN)),
    "KeyService": {
        "CreateKey": Rule(Role.ADMIN),
        **dict.fromkeys(("ListKeys", "RevokeKey"), _ALWAYS_OPEN_TO_ADMINS),
        "GetCaller": Rule(Role.CALLER, counted=False),
    },
}


def rule_for(method: MethodDescriptor) -> Rule:
    try:
        return RULES[method.containing_service.name][method.name]
    except KeyError:
        raise ConfigError(f"nothing says who may call {method.full_name}; add it to RULES in {__name__}") from None
