"""TLS, ACL users, and what a service says when it cannot get in."""

import re

import pytest
import redis

from stepwell.errors import ConfigError
from tests.redis.servers import ROOT, Farm, documented_acl, make_certificate
from tests.state.driver import checkpoint
from tests.support.redis import redis_server


@pytest.fixture(scope="module", params=["redis", "valkey"])
def farm(request, tmp_path_factory):
    with Farm(request.param, tmp_path_factory.mktemp("farm")) as farm:
        farm.primary = farm.server()
        farm.watcher = farm.sentinel(farm.primary)
        yield farm


async def test_the_documented_users_are_enough_directly_and_through_sentinel(farm, services):
    for number, url in enumerate([farm.url(farm.primary, path="/1"), farm.sentinel_url(farm.watcher, path="/main/2")]):
        state, caller = await services(url)
        lease = await state.running()

        assert await caller.begin() == "RUN"
        assert (await state.release(lease, checkpoints=[checkpoint("1")])).run.checkpoint_id == "1"
        assert f"db{number + 1}" in farm.primary.admin.info("keyspace")
    assert farm.primary.denials() == farm.watcher.denials() == []


async def test_each_way_of_being_refused_is_named_without_a_password(farm, serve, tmp_path):
    primary, sentinel = farm.primary, farm.watcher
    causes = {
        farm.url(primary, password="hunter2"): "invalid username-password",
        farm.url(primary, ssl_ca_certs=make_certificate(tmp_path)["ssl_ca_certs"]): "certificate verify failed",
        farm.url(f"localhost:{primary.port}"): "Hostname mismatch",
        farm.url(primary, primary): "is not a cluster",
        farm.url(sentinel, password="admin").replace("stepwell:", "admin:"): "is a sentinel",
        farm.sentinel_url(sentinel, sentinel_password="swordfish"): "no sentinel names.*invalid username-password",
        farm.sentinel_url(sentinel, path="/other"): "no sentinel names a live primary 'other'",
        farm.sentinel_url(sentinel, password="hunter2"): "invalid username-password",
    }
    for url, cause in causes.items():
        with pytest.raises(ConfigError, match=cause) as caught:
            await serve("state", redis_url=url)
        assert not re.search("hunter2|swordfish", str(caught.value))
    for server in (primary, sentinel):
        server.admin.acl_log_reset()


async def test_a_password_that_the_server_quotes_back_is_left_out(serve, tmp_path):
    unknown = "--rename-command", "HELLO", "", "--rename-command", "AUTH", ""
    with redis_server(tmp_path, *unknown) as url, pytest.raises(ConfigError) as caught:
        await serve("state", redis_url=url.replace("//", "//user:hunter2@"))

    assert "[secret]" in str(caught.value)
    assert "hunter2" not in str(caught.value)


async def test_a_unix_socket_serves(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    with redis_server(folder, "--unixsocket", folder / "s") as url, redis.Redis.from_url(url) as client:
        await serve("observer", redis_url=f"unix://{folder}/s")

        assert client.get("stepwell:observer:{format}:version")


def test_the_documented_acl_has_each_command_of_the_source_and_no_other():
    """Redis cannot undo a script that it stops halfway, so even the rarest path must be allowed."""
    sent = {"ping", "info", "select", "eval", "evalsha", "subscribe", "wait", "command", "cluster|slots"}
    for path in [*ROOT.glob("s[er]*/**/*.lua"), *ROOT.glob("s[er]*/**/*.py")]:
        sent |= {name.lower() for name in re.findall(r'\b(?:call|command)\(\s*"([A-Z]+)"', path.read_text())}
        # The archive looks commands up by a key's type.
        sent |= {name.lower() for name in re.findall(r'\b(?:hash|set|zset|list) = "([A-Z]+)"', path.read_text())}

    allowed = {rule[1:] for rule in documented_acl("stepwell") if rule[0] == "+"}
    assert allowed == sent, "correct the ACL in docs/guides/operations.md"
