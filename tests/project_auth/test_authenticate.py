"""The forms that a project's `authenticate` takes, with no deployment round it."""

import asyncio
import json
import uuid
from dataclasses import dataclass
from typing import Annotated

import pytest
from fastapi import Depends
from fastapi.security import OAuth2PasswordBearer
from langgraph_sdk import Auth
from pydantic import BaseModel
from starlette.requests import Request

from stepwell._concurrency.tasks import Tasks
from stepwell._config import Settings
from stepwell._config.access import AuthCacheSettings
from stepwell.errors import ConfigError, StepwellError, Unauthenticated
from stepwell_scheduler.app.authorization import Authorizer
from stepwell_scheduler.app.sign_in import SignIn
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.engine.project_auth import ProjectAuthFunctions


@pytest.fixture
async def sign_in():
    bridge = Bridge(2, tasks := Tasks())

    def make(function, cache=None):
        (auth := Auth()).authenticate(function)
        made = SignIn(functions := ProjectAuthFunctions.of(auth), cache, None, bridge)
        made.auth, made.authorizer = auth, Authorizer(functions, bridge)
        return made

    yield make
    await tasks.close()
    bridge.close()


def request(token="ann"):
    async def receive():
        return {"type": "http.request", "body": b'{"a": 1}'}

    scope = {"type": "http", "method": "POST", "path": "/threads/7", "path_params": {"thread_id": "7"}}
    return Request(
        scope | {"query_string": b"q=2", "headers": [(b"authorization", f"Bearer {token}".encode())]}, receive
    )


async def test_each_parameter_is_filled_and_the_body_can_be_read_again(sign_in):
    async def authenticate(request, body, path, method, path_params, query_params, headers, authorization, other=3):
        got = [
            await request.json(),
            body,
            path,
            method,
            path_params,
            query_params["q"],
            headers[b"authorization"].decode(),
        ]
        return {"identity": authorization, "got": [*got, other]}

    caller = await sign_in(authenticate).identify(sent := request())

    assert caller.end_user == "Bearer ann"
    got = json.loads(caller.claims_json)["got"]
    assert got == [{"a": 1}, {"a": 1}, "/threads/7", "POST", {"thread_id": "7"}, "2", "Bearer ann", 3]
    assert await sent.json() == {"a": 1}


async def test_a_sync_function_has_a_thread_and_fastapis_dependencies_are_solved(sign_in):
    def authenticate(token: Annotated[str, Depends(OAuth2PasswordBearer("token"))]):
        return asyncio.run(asyncio.sleep(0, token))

    assert (await sign_in(authenticate).identify(request())).user == "ann"
    with pytest.raises(Unauthenticated):
        await sign_in(authenticate).identify_call([])


@dataclass
class Person:
    identity: str
    permissions: list


class Account(BaseModel):
    id: uuid.UUID

    @property
    def identity(self):
        return self.id


@pytest.mark.parametrize(
    ("answer", "identity", "permissions"),
    [
        ("ann", "ann", []),
        ({"identity": 7, "permissions": ("read",)}, "7", ["read"]),
        ((["read"], {"identity": "ann"}), "ann", ["read"]),
        (Person("ann", ["read"]), "ann", ["read"]),
        (Account(id=uuid.UUID(int=1)), str(uuid.UUID(int=1)), []),
    ],
)
async def test_a_user_may_be_a_name_a_mapping_or_an_object(sign_in, answer, identity, permissions):
    caller = await sign_in(lambda: answer).identify(request())

    assert (caller.end_user, json.loads(caller.claims_json)["permissions"]) == (identity, permissions)


@pytest.mark.parametrize(
    "answer", [None, "", True, {}, {"identity": None}, "a" * 257, {"identity": "a", "b": "c" * 40000}]
)
async def test_whatever_is_no_user_signs_nobody_in(sign_in, answer):
    with pytest.raises(StepwellError, match="has returned no user"):
        await sign_in(lambda: answer).identify(request())


def _swallowing(request):
    try:
        return "nobody" if request.url.path.startswith("/admin") else "ann"
    except Exception:
        return "ann"


@pytest.mark.parametrize(
    "function",
    [lambda path: "ann", lambda method: "ann", lambda body: "ann", lambda request: request.state, _swallowing],
)
async def test_one_that_looks_beyond_the_headers_admits_no_grpc_call(sign_in, function):
    with pytest.raises(Unauthenticated, match="use the HTTP API"):
        await sign_in(function).identify_call([("authorization", "Bearer ann")])


async def test_one_that_reads_only_its_requests_headers_admits_a_grpc_call(sign_in):
    caller = await sign_in(lambda request: request.cookies["user"]).identify_call([("cookie", "user=ann")])

    assert caller.end_user == "ann"


async def test_a_cache_never_takes_one_credential_for_another(sign_in):
    asked = []
    cache = AuthCacheSettings(cache_keys=["Team"])
    cached = sign_in(lambda headers: asked.append(1) or headers[b"x-token"].decode(), cache)
    by_method = sign_in(lambda method: asked.append(1) or "ann", cache)

    users = [(await cached.identify_call([("x-token", token)])).user for token in ("ann", "bob", "ann")]
    users += [(await by_method.identify(request())).user for _ in range(2)]

    assert (users, len(asked)) == (["ann", "bob", "ann", "ann", "ann"], 4)


async def test_a_handler_has_an_objects_own_methods_and_every_users_fields(sign_in):
    class Member:
        identity = "ann"
        org = property(lambda _: "acme")

        def may(self):
            return True

    signing = sign_in(lambda: Member())

    @signing.auth.on
    async def handler(ctx, value):
        value["seen"] = ctx.user.may(), ctx.user.display_name, ctx.user["org"]

    await signing.authorizer.authorize(await signing.identify(request()), "threads", "read", value := {})

    assert value["seen"] == (True, "ann", "acme")


def test_an_auth_that_cannot_work_stops_the_start():
    with pytest.raises(ConfigError, match="signs nobody in"):
        ProjectAuthFunctions.of(auth := Auth())
    auth.authenticate(lambda token: token)
    with pytest.raises(ConfigError, match="cannot take 'token'"):
        ProjectAuthFunctions.of(auth)


def test_a_setting_for_end_users_overrides_the_default_that_the_handlers_bring():
    settings = Settings(auth={"path": "a.py:auth"}, end_users={"read_state": False}).end_users

    assert [settings.allows(grant, "key") for grant in ("read_state", "set_context", "write_state")] == [
        False,
        True,
        True,
    ]
    assert not settings.allows("write_state")
