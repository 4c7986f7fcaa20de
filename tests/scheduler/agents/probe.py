"""How a test sees into its graphs, and holds them up: through files, which outlive any process."""

import asyncio
import json
import os
import time
from contextvars import ContextVar
from pathlib import Path

from langgraph.config import get_config

from stepwell_scheduler.concurrency.blocking import run_blocking
from stepwell_scheduler.engine.active_run import ACTIVE_RUN

SESSION = ContextVar("session", default="")
"""For a graph that runs under a thread id of its own."""


def _file(name):
    return Path(
        os.environ["PROBE_DIR"], f"{(SESSION.get() or get_config()['configurable']['thread_id']).encode().hex()}.{name}"
    )


def note(name, value=None):
    """Record that something happened, and return how often it has."""
    with _file(name).open("a+") as file:
        file.write(json.dumps(value) + "\n")
        file.seek(0)
        return len(file.readlines())


def is_held(name):
    return _file(f"{name}.hold").exists()


def gate(name):
    """Note the arrival, and wait for as long as the test holds this gate shut."""
    if is_held(name):
        run_blocking(_catch_up())
    note(name, os.getpid())
    while is_held(name):
        time.sleep(0.02)


async def agate(name, *, catch_up=True):
    if catch_up and is_held(name):
        await _catch_up()
    note(name, os.getpid())
    while is_held(name):  # noqa: ASYNC110
        await asyncio.sleep(0.02)


async def _catch_up():
    """A test that acts at a held gate expects what came before it to be stored, and a graph runs ahead of that."""
    if (active := ACTIVE_RUN.get()) and active.context.commit_mode == "async":
        await active.context.checkpoints.flush()
