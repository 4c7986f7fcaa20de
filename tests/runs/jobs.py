"""Inputs for the project's graphs, and ways to watch them."""

from pathlib import Path

from tests.support.waiting import until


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
