"""Data outlives its Redis, and the release that wrote it."""

import subprocess

import pytest
import redis

from stepwell._redis.database import FORMAT_VERSION
from stepwell.errors import ConfigError
from tests.docs.pages import snippet
from tests.redis import fixture, scenario
from tests.redis.servers import program
from tests.support.redis import redis_server

DURABLE = "--appendonly", "yes"


def narrowed(now, then):
    """What is seen now, less the fields that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: narrowed(now[name], then[name]) for name in then if name in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [narrowed(*pair) for pair in zip(now, then, strict=True)]
    return now


def run_documented(block, folder, **variables):
    lines = [f"{name}={value}" for name, value in variables.items()]
    subprocess.run(["sh", "-ec", "\n".join([*lines, block])], cwd=folder, check=True, timeout=60)


@pytest.mark.parametrize("path", sorted({fixture.CURRENT, *fixture.FOLDER.iterdir()}), ids=lambda path: path.name)
def test_a_fixture_is_whole_after_a_backup_and_a_restore_and_its_runs_continue(path, tmp_path):
    with redis_server(tmp_path) as url, redis.Redis.from_url(url) as client:
        stored = fixture.load(path, client)
        run_documented(snippet("docs/guides/operations.md", "--rdb"), tmp_path, URL=url)
    (data := tmp_path / "data").mkdir()
    run_documented(snippet("docs/guides/operations.md", "appendonlydir"), tmp_path, DATA=data)

    with redis_server(data, *DURABLE, server=program("valkey")) as url, scenario.deploy(tmp_path, url) as stepwell:
        assert narrowed(scenario.view(stepwell.client), stored["view"]) == stored["view"]
        scenario.finish(stepwell.client, tmp_path, stored["runs"])
        with redis.Redis.from_url(url) as client:
            assert set(client.mget(client.keys("stepwell:*:{format}:version"))) == {b"%d" % FORMAT_VERSION}


@pytest.mark.parametrize("service", ["state", "toolgateway", "observer"])
async def test_a_newer_format_is_refused_and_left_as_it_is(serve, redis_url, service):
    key = f"stepwell:{service}:{{format}}:version"
    with redis.Redis.from_url(redis_url) as client:
        client.set(key, FORMAT_VERSION + 1)

        with pytest.raises(ConfigError, match=f"format {FORMAT_VERSION + 1}.*upgrade Stepwell"):
            await serve(service, redis_url=redis_url)
        assert {name: client.get(name) for name in client.scan_iter()} == {key.encode(): b"%d" % (FORMAT_VERSION + 1)}


async def test_a_service_starts_on_a_full_redis_so_that_sessions_can_be_deleted(services, tmp_path):
    with redis_server(tmp_path) as url, redis.Redis.from_url(url) as client:
        state, _ = await services(url)
        await state.release(await state.running())
        assert client.keys("*:run:*")
        client.config_set("maxmemory", 1)

        restarted, _ = await services(url)
        await restarted.condemn()
        await restarted.erase()

        assert not client.keys("*:run:*")
