"""Who is looking at the page, and what that visitor may do."""

from contextvars import ContextVar
from dataclasses import dataclass

from starlette.requests import Request

from stepwell._auth.rules import RULES
from stepwell.v1.key_pb2 import GetCallerRequest
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.formatting import word

_METHODS = {name for rules in RULES.values() for name in rules}


@dataclass(frozen=True)
class Visitor:
    """Describes a request's credential, as the API sees it. The default is for one that is not known."""

    tenant: str = ""
    user: str = ""
    role: str = ""
    key_id: str = ""
    needs_credential: bool = True
    methods: frozenset[str] = frozenset()
    grants: frozenset[str] = frozenset()
    """The settings of `[end_users]` that are open, such as "steer". Anyone but an end user has them all."""

    @property
    def is_end_user(self) -> bool:
        return self.role == "caller" and bool(self.user)


_UNKNOWN = Visitor()
_current: ContextVar[Visitor] = ContextVar("visitor", default=_UNKNOWN)


def current_visitor() -> Visitor:
    return _current.get()


def may(method: str) -> bool:
    """Say whether the visitor may call a public RPC, such as "CancelRun"."""
    if method not in _METHODS:
        raise KeyError(f"no public RPC is named {method!r}")
    return method in current_visitor().methods


async def identify(request: Request, credential: str | None = None) -> None:
    """Ask the API who the visitor is. The answer holds for the rest of the request's task."""
    caller = await ApiClient(request, credential).keys.GetCaller(GetCallerRequest())
    _current.set(
        Visitor(
            tenant=caller.tenant,
            user=caller.user_id,
            role=word(caller, "role"),
            key_id=caller.key_id,
            needs_credential=caller.needs_credential,
            methods=frozenset(caller.methods),
            grants=frozenset(caller.grants),
        )
    )


def forget_visitor() -> None:
    """Begin a request with no visitor. A server may start its task in the context of the connection's last."""
    _current.set(_UNKNOWN)
