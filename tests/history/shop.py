"""A deployment whose sessions leave Redis as soon as they are idle."""

import contextlib
from pathlib import Path

import redis

from stepwell._archive.keys import SessionName
from tests.support.deployments import InProcessDeployment
from tests.support.waiting import until


@contextlib.contextmanager
def open_shop(folder, using=InProcessDeployment, **options):
    (folder / "ledger").touch()
    config = Path(__file__).with_name("project") / "stepwell.toml"
    env = {"LEDGER": str(folder / "ledger"), **options.pop("env", {})}
    with using(config, env=env, **options) as shop, redis.Redis.from_url(shop.redis_url) as shop.redis:
        shop.folder = folder
        yield shop


def say(client, text, session=None, user=None, **values):
    return client.submit("shop", {"messages": [["user", text]], **values}, session=session, user=user)


def chat(client, text, session=None, user=None, **values):
    run = say(client, text, session, user, **values).wait(60)
    assert run.state == "SUCCEEDED", run.error
    return run


def copy_of(shop, session, service="state"):
    """The version of a session's copy, or None while it is not archived."""
    name = SessionName("default", session)
    return shop.redis.hget(f"stepwell:{service}:{{{name.partition}}}:directory", name.marker)


def wait_until_moved(shop, session, *services):
    until(lambda: all(copy_of(shop, session, service) for service in services or ["state"]))


def paid(shop):
    return (shop.folder / "ledger").read_text().splitlines()
