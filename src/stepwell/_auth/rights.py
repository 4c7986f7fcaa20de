"""Tells a caller who it is and what it may do, from the same rules that admit its calls."""

from typing import get_args

from stepwell._auth.principal import Principal, Role
from stepwell._auth.rules import RULES, Rule, always
from stepwell._config.end_users import EndUserSettings, Grant
from stepwell.v1 import key_pb2


def describe_caller(caller: Principal, end_users: EndUserSettings, needs_credential: bool) -> key_pb2.GetCallerResponse:
    grants = caller.grants(end_users)
    return key_pb2.GetCallerResponse(
        tenant=caller.tenant,
        user_id=caller.user,
        role=key_pb2.ROLE_OPERATOR if caller.has(Role.OPERATOR) else key_pb2.Role.Value(f"ROLE_{caller.role.name}"),
        key_id=caller.key_id,
        needs_credential=needs_credential,
        methods=[
            name
            for rules in RULES.values()
            for name, rule in rules.items()
            if caller.has(rule.role) and not _is_closed(rule, grants)
        ],
        grants=[grant for grant in get_args(Grant) if getattr(grants, grant)],
    )


def _is_closed(rule: Rule, grants: EndUserSettings) -> bool:
    """Say whether `[end_users]` refuses every request of an RPC."""
    return any(gated.applies is always and not grants.allows(gated.grant) for gated in rule.gated)
