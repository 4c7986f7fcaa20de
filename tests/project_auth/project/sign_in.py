"""Any name signs in as `Bearer NAME`. A thread is its owner's and its members', and an auditor reads them all."""

from langgraph_sdk import Auth, get_client

auth = Auth()
BANNED = set()


@auth.authenticate
async def authenticate(authorization):
    assert authorization, "sign in"
    name, _, token = authorization.removeprefix("Bearer ").partition(":")
    if name == "stranger" or name in BANNED:
        raise Auth.exceptions.HTTPException(401, "who?", {"WWW-Authenticate": "Bearer"})
    if name.startswith("counted"):
        token = str(await get_client().threads.count(metadata={"owner": name}))
    return {"identity": name, "permissions": ["audit"] * name.startswith("auditor"), "org": {"token": token}}


def mine(ctx):
    return {"owner": ctx.user.identity}


def shared(ctx):
    if ctx.user.identity.startswith("broken"):
        raise KeyError("INSIDE-handler")
    if ctx.user.identity.startswith("confused"):
        return {"owner": {"$ne": ""}}
    return {"$or": [mine(ctx), {"members": {"$contains": ctx.user.identity}}]}


@auth.on
async def deny(ctx, value):
    return False


@auth.on.threads.create
async def create(ctx, value):
    value["metadata"] |= mine(ctx)
    value["metadata"].pop("plan", None)


@auth.on.threads.create_run
async def create_run(ctx, value):
    """It filters nothing, as in some public projects."""
    if (value["kwargs"]["input"] or {}).get("topic") == "too much":
        raise Auth.exceptions.HTTPException(402, "pay first")
    assert value["kwargs"]["config"]["configurable"].get("model") != "big", "too dear"
    value["kwargs"]["config"]["configurable"].pop("discount", None)
    if (value["kwargs"]["input"] or {}).get("topic") == "count":
        value["kwargs"]["input"]["topic"] = str(await get_client().threads.count(metadata=mine(ctx)))
    value["metadata"] |= mine(ctx)
    value["kwargs"]["config"]["configurable"]["tier"] = "basic"


@auth.on.threads.read
@auth.on.threads.search
async def read(ctx, value):
    return "audit" in ctx.permissions or shared(ctx)


@auth.on.threads.update
@auth.on.threads.delete
async def change(ctx, value):
    value.get("metadata", {}).pop("owner", None)
    return mine(ctx)


@auth.on.assistants
@auth.on.crons
async def own(ctx, value):
    if ctx.action in ("create", "update"):
        value["metadata"] = (value.get("metadata") or {}) | mine(ctx)
    return mine(ctx)


@auth.on.store
async def store(ctx, value):
    if ctx.user.identity.startswith("filtered"):
        return mine(ctx)
    value["namespace"] = (ctx.user.identity, *(value["namespace"] or ()))
    return None
