"""Data outlives its Redis, and the release that wrote it."""

import asyncio
import contextlib
import subprocess
import uuid

import pytest
import redis

from stepwell._redis.database import FORMAT_VERSION, Database
from stepwell.errors import ConfigError, Unavailable
from tests.docs.pages import snippet
from tests.redis import fixture, scenario
from tests.redis.servers import program
from tests.support.postgresql import postgresql_program
from tests.support.redis import redis_server
from tests.support.waiting import until

DURABLE = "--appendonly", "yes"
FORMAT_1 = fixture.FOLDER / "format-1.json.gz"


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


def check_whole(stepwell, stored):
    assert narrowed(scenario.view(stepwell.client), stored["view"]) == stored["view"]


@pytest.mark.parametrize("path", sorted({fixture.CURRENT, *fixture.FOLDER.iterdir()}), ids=lambda path: path.name)
def test_a_fixture_opens_whole_and_its_runs_continue(path, tmp_path):
    with redis_server(tmp_path) as url, redis.Redis.from_url(url) as client:
        stored = fixture.load(path, client, tmp_path)
        with scenario.deploy(tmp_path, url) as stepwell:
            check_whole(stepwell, stored)
            until(lambda: scenario.archived(client, "state") >= 3)
            check_whole(stepwell, stored)
            scenario.finish(stepwell.client, tmp_path, stored["runs"])
            assert ("migrating stored data" in stepwell.log()) == (path == FORMAT_1)
        assert set(client.mget(client.keys("stepwell:*:{format}:version"))) == {b"%d" % FORMAT_VERSION}


async def test_a_migration_that_is_cut_off_at_each_step_ends_as_any_other(
    serve, redis_url, database_url, tmp_path, monkeypatch
):
    with redis.Redis.from_url(redis_url) as client:
        stored = fixture.load(FORMAT_1, client)
        cuts, script = 0, Database.script

        async def cut_off(database, name, *args, **options):
            reply = await script(database, name, *args, **options)
            if name.startswith("migrate_") and (reply or (name, args) not in seen):
                seen.add((name, args))
                raise Unavailable("killed")
            return reply

        with monkeypatch.context() as patch:
            patch.setattr(Database, "script", cut_off)
            for service in ("state", "toolgateway"):
                seen = set()
                while await is_refused(serve(service, redis_url=redis_url, retention={"hot": "36500d"})):
                    cuts += 1
                    client.delete(f"stepwell:{service}:{{format}}:migrator")

        assert cuts > 10
        with contextlib.ExitStack() as stack:
            deployment = scenario.deploy(tmp_path, redis_url, database_url=database_url)
            stepwell = await asyncio.to_thread(stack.enter_context, deployment)
            await asyncio.to_thread(check_whole, stepwell, stored)
            await asyncio.to_thread(scenario.finish, stepwell.client, tmp_path, stored["runs"])
        old = ("sessions", "user-sessions", "sessions-with", "runs-with", "store*", "day-usage", "records")
        assert [key for kind in old for key in client.keys(f"*}}:{kind}:*")] == []


async def is_refused(start):
    try:
        await start
    except ConfigError as error:
        assert "goes on at the next start" in str(error)
        return True
    return False


def test_a_restore_of_both_stores_has_all_the_history_and_holds_every_unfinished_run(tmp_path, postgresql):
    old, new = (f"db_{uuid.uuid4().hex}" for _ in range(2))
    for name in (old, new):
        postgresql.execute(f"CREATE DATABASE {name}")
    path = f"{postgresql_program('pg_dump').parent}:$PATH"
    with (
        redis_server(tmp_path) as url,
        redis.Redis.from_url(url) as client,
        scenario.deploy(
            tmp_path, url, database_url=postgresql.url_of(old), STEPWELL_RETENTION__HOT="100ms"
        ) as stepwell,
    ):
        ids = scenario.begin(stepwell.client)
        running = stepwell.client.submit("shop", scenario.say("rest a, pay once"))
        until(lambda: scenario.archived(client, "state") == 3 and running.calls())
        before = {name: stepwell.client.run(id).get() for name, id in ids.items()}
        variables = {"URL": url, "DATABASE_URL": postgresql.url_of(old), "PATH": path}
        run_documented(snippet("docs/guides/operations.md", "--rdb"), tmp_path, **variables)
        (tmp_path / "mended").touch()
        assert scenario.ending(running) == "did rest a, did pay once"
    (data := tmp_path / "data").mkdir()
    variables = {"DATA": data, "DATABASE_URL": postgresql.url_of(new), "PATH": path}
    run_documented(snippet("docs/guides/operations.md", "appendonlydir"), tmp_path, **variables)

    with (
        redis_server(data, *DURABLE, server=program("valkey")) as url,
        scenario.deploy(tmp_path, url, database_url=postgresql.url_of(new)) as stepwell,
    ):
        runs = {name: stepwell.client.run(id) for name, id in ids.items()}
        final, paused = (
            ("finished", "failed", "cancelled", "notes"),
            ("approval", "unknown", "budget", "interrupt", "parent"),
        )
        assert {name: runs[name].get() for name in final} == {name: before[name] for name in final}
        assert [step.name for step in runs["finished"].trace().steps if step.kind == "TOOL"] == ["pay"]
        held = {run.id for run in stepwell.client.runs(reason="restored") if not run.parent_run_id}
        assert held == {running.id, *(ids[name] for name in paused)}

        stepwell.client.run(running.id).cancel()
        for name in paused:
            runs[name].resume()
        reasons = {name: runs[name].wait(90).reason for name in paused}
        assert reasons == {name: before[name].reason for name in paused}
        scenario.finish(stepwell.client, tmp_path, ids, restored=True)
        assert scenario.ledger(tmp_path).count("pay once") == 1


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
