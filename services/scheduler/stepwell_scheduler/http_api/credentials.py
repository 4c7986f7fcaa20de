"""Who makes an HTTP request."""

from starlette.requests import Request

from stepwell._auth.access import bearer_in
from stepwell._auth.principal import Principal
from stepwell_scheduler.app.dependencies import ApiDependencies


async def identify(api: ApiDependencies, request: Request) -> Principal:
    """Raises Unauthenticated. This runs on the service loop, and any loop may read the request's body."""
    headers = request.headers
    # The SDKs fill x-api-key from LANGSMITH_API_KEY unasked, so the header that was set on purpose goes first.
    bearer = bearer_in(headers.get("authorization", "")) or headers.get("x-api-key", "")
    if api.sign_in and api.host.access.is_for_project(bearer):
        return await api.sign_in.identify(request)
    return await api.host.access.identify(bearer)
