"""The signed-in caller, as LangGraph's server shows one to a graph."""

import json
from typing import Any

from stepwell._auth.principal import Principal, Role
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import Identity, RunSpec

USER_KEY = "langgraph_auth_user"


class User(dict[str, Any]):
    """A `langgraph_sdk.auth.types.BaseUser`. Its fields and its token's claims are both keys and attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            value = self[name]
        except KeyError:
            raise AttributeError(f"the user has no {name!r}; it has: {', '.join(self)}") from None
        return User(value) if type(value) is dict else value

    def model_dump(self) -> dict[str, Any]:
        return {**self}

    dict = model_dump


def identity_of(caller: Principal) -> Identity:
    return Identity(user_id=caller.user, claims_json=caller.claims_json, key_id=caller.key_id)


def as_configurable(identity: Identity) -> dict[str, Any]:
    claims = json.loads(identity.claims_json) if identity.claims_json else {}
    # Only the project's own sign-in gives an `identity`, and its permissions are as it has said.
    names = ("permissions",) if "identity" in claims else ("permissions", "scope", "scp")
    granted: Any = next(filter(None, map(claims.get, names)), [])
    permissions = granted if isinstance(granted, list) else str(granted).split()
    user = User({"display_name": claims.get("name") or identity.user_id} | claims)
    user.update(
        identity=identity.user_id, is_authenticated=claims.get("is_authenticated", True), permissions=permissions
    )
    return {
        USER_KEY: user if identity.user_id else None,
        "langgraph_auth_user_id": identity.user_id,
        "langgraph_auth_permissions": permissions,
    }


def acting_for(tenant: str, run: Run, spec: RunSpec) -> Principal:
    """Give what a graph may do through `get_client()`: what its submitter may as a caller, and so never an approval."""
    user = spec.submitter.user_id if spec.HasField("submitter") else run.user_id
    claims, key_id = spec.submitter.claims_json, spec.submitter.key_id
    return Principal(tenant, user, Role.CALLER, claims_json=claims, from_graph=True, key_id=key_id)
