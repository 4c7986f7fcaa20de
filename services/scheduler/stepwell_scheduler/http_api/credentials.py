"""Who has sent an HTTP request."""

from starlette.requests import Request

from stepwell._auth.access import bearer_in
from stepwell._auth.principal import Principal
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.engine.loopback import CALLER_KEY


async def identify(api: ApiDependencies, request: Request) -> Principal:
    known: Principal | None = request.scope.get(CALLER_KEY)
    if known:
        return known
    # The SDKs fill x-api-key from LANGSMITH_API_KEY unasked, so the header that was set on purpose goes first.
    bearer = bearer_in(request.headers.get("authorization", "")) or request.headers.get("x-api-key", "")
    if api.sign_in and api.host.access.is_for_project(bearer):
        return await api.sign_in.identify(request)
    return await api.host.access.identify(bearer)
