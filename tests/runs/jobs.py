"""Inputs for the project's graphs, and ways to watch their runs."""

from pathlib import Path

import httpx
import pytest

from tests.support.waiting import until

YES = {"resume": True}


def job(**what):
    return {"job": {name: str(one) if isinstance(one, Path) else one for name, one in what.items()}}


def log_of(sdk, thread):
    return sdk.threads.get_state(thread)["values"].get("log", [])


def start_and_hold(sdk, thread, gate, **what):
    """Gives the id of a run that has stored its first node's work, and waits at the gate."""
    before = log_of(sdk, thread)
    run = sdk.runs.create(thread, "clerk", input=job(gate=gate, **what))["run_id"]
    until(lambda: log_of(sdk, thread) != before and sdk.threads.get_state(thread)["next"] == ["finish"])
    return run


def refusal(call, *args, **options):
    with pytest.raises(httpx.HTTPStatusError) as caught:
        call(*args, **options)
    return caught.value.response.status_code, caught.value.response.json()["detail"]


def ids_in(sdk, thread):
    return [run["run_id"] for run in reversed(sdk.runs.list(thread))]


def resumed(sdk, thread, asks=1):
    sdk.runs.wait(thread, "clerk", input=job(asks=asks))
    for _ in range(asks):
        sdk.runs.wait(thread, "clerk", command=YES)
    return ids_in(sdk, thread)
