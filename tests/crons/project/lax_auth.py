"""Only the handlers for reading give a filter. Those for changes just edit what they are shown."""

import uuid

from langgraph_sdk import Auth

auth = Auth()
BANNED = set()


@auth.authenticate
async def authenticate(authorization):
    name = authorization.removeprefix("Bearer ").partition(":")[0]
    assert name not in BANNED
    return name


@auth.on
async def own(ctx, value):
    if ctx.action in ("read", "search"):
        return {"owner": ctx.user.identity}
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    if "payload" in value:
        value["payload"].setdefault("config", {}).setdefault("configurable", {})["plan"] = uuid.UUID(int=1)
    if ctx.action == "create_run":
        value["kwargs"]["input"] |= {"do": uuid.uuid4().hex}
    return None
