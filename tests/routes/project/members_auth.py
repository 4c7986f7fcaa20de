"""Signs in the members that the app's lifespan has loaded, and reads each request's body."""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(request, authorization, body):
    name = (authorization or "").removeprefix("Bearer ")
    assert name in request.state.members, "who?"
    assert name not in request.app.state.banned, "banned"
    return {"identity": name, "permissions": ["read"], "said": body}


@auth.on
async def own_things_only(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}
