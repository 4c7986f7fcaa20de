"""The project's own sign-in and handlers apply to A2A."""

import pytest
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors

from tests.a2a_api.conftest import both
from tests.a2a_api.peer import collect, connect, state
from tests.project_auth.conftest import CONFIG, Visitor
from tests.support.deployments import InProcessDeployment

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stepwell():
    with InProcessDeployment(CONFIG, auth=True) as deployment:
        yield deployment


@both
async def test_the_handlers_decide_who_starts_reads_and_cancels(stepwell, transport):
    async with connect(stepwell.http, "notes", stepwell.api_key, transport) as operator:
        ann, bob, auditor = (operator.using(f"{name}-{transport}") for name in ("ann", "bob", "auditor"))
        task = await ann.send({"data": {"topic": "ask me"}})

        with pytest.raises(errors.A2AError, match=r"401|UNAUTHENTICATED"):
            await operator.using("stranger").get(task)
        with pytest.raises(errors.A2AError, match=r"402|pay first"):
            await ann.send({"data": {"topic": "too much"}})
        for refused in (
            bob.get(task),
            bob.send("yes", taskId=task.id),
            auditor.cancel_task(a2a.CancelTaskRequest(id=task.id)),
        ):
            with pytest.raises(errors.TaskNotFoundError):
                await refused
        assert not (await bob.list(context_id=task.context_id)).tasks
        assert await auditor.get(task) == task
        assert [one.id for one in (await ann.list()).tasks] == [task.id]
        assert state((await collect(ann.stream("yes", taskId=task.id)))[-1].status_update) == "COMPLETED"

    with Visitor(stepwell, f"ann-{transport}") as owner:
        seen = owner.sdk.threads.get_state(task.context_id)["values"]["seen"]
    assert (seen["user"], seen["tier"], seen["answer"]) == (owner.name, "basic", "yes")
