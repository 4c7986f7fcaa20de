"""A pruning that comes in the middle of a rollback or a copy."""

import asyncio
import threading

import httpx
import pytest

from stepwell.errors import CheckpointNotFound, WrongRunState
from stepwell_scheduler.concurrency.blocking import wait
from stepwell_scheduler.runs.execution import Execution
from stepwell_scheduler.storage import history
from tests.runs.conftest import CONFIG
from tests.runs.jobs import job
from tests.support.deployments import InProcessDeployment


@pytest.fixture(scope="module")
def stepwell():
    with InProcessDeployment(CONFIG, auth=True) as one:
        yield one


def test_a_run_that_has_pruned_what_came_before_it_is_not_undone(grpc, monkeypatch):
    grpc.submit("clerk", job(), session="s").wait(60)
    is_ending = threading.Event()

    async def is_oversized_once_cancelled(execution):
        await wait(execution.committer.flush())
        is_ending.set()
        while execution._ordered is None:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return True

    with monkeypatch.context() as patch:
        patch.setattr(Execution, "_is_oversized", is_oversized_once_cancelled)
        run = grpc.submit("clerk", job(), session="s")
        assert is_ending.wait(60)
        with pytest.raises(WrongRunState, match="pruned"):
            run.cancel(rollback=True)

    assert run.get().state == "SUCCEEDED"
    assert grpc.submit("clerk", job(), session="s").wait(60).output["log"] == ["worked", "done"] * 3


def test_a_copy_that_loses_its_source_fails_and_is_not_given_as_an_empty_thread(sdk, thread, monkeypatch):
    sdk.runs.wait(thread, "clerk", input=job())

    async def dropped(*_):
        raise CheckpointNotFound("a checkpoint was dropped while it was being copied; try again")

    monkeypatch.setattr(history, "_copy", dropped)

    with pytest.raises(httpx.HTTPStatusError, match="try again"):
        sdk.threads.copy(thread)
    assert sdk.threads.count() == 1
