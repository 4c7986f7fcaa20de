"""What Stepwell relies on in the client and the `Auth` of LangGraph's SDK."""

import httpx
from langgraph_sdk import Auth, get_client

from stepwell_scheduler.engine import compat


async def test_a_client_with_no_url_sends_through_the_transport_that_it_is_given(monkeypatch):
    class Transport(httpx.MockTransport):
        def __init__(self, **_):
            super().__init__(lambda request: httpx.Response(200, json=[request.url.path]))

    monkeypatch.setenv("__LANGGRAPH_DEFER_LOOPBACK_TRANSPORT", "")
    for name in ("get_asgi_transport", "_registered_transports"):
        monkeypatch.setattr(compat.sdk_client, name, getattr(compat.sdk_client, name))

    compat.use_sdk_transport(Transport)

    assert await get_client().assistants.search() == ["/assistants/search"]


def test_an_auth_keeps_its_authenticator_and_each_handler_under_what_it_covers():
    async def anything(ctx, value): ...
    async def threads(ctx, value): ...
    async def reading(ctx, value): ...

    auth = Auth()
    assert (compat.authenticator_of(auth), compat.auth_handler_for(auth, "threads", "read")) == (None, None)
    auth.authenticate(print), auth.on(anything), auth.on.threads(threads), auth.on.threads.read(reading)

    asked = [("threads", "read"), ("threads", "delete"), ("store", "get")]
    assert [compat.auth_handler_for(auth, *one) for one in asked] == [reading, threads, anything]
    assert compat.authenticator_of(auth) is print
