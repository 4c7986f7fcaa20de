"""The project's own sign-in and handlers apply to A2A."""

import pytest
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors

from tests.a2a_api.conftest import both
from tests.a2a_api.peer import CARD, calls_about, collect, connect, state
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

        with pytest.raises(errors.A2AError, match=r"402|pay first"):
            await ann.send({"data": {"topic": "too much"}})
        for attempt in calls_about(task):
            with pytest.raises(errors.A2AError, match=r"401|UNAUTHENTICATED"):
                await attempt(operator.using("stranger"))
            with pytest.raises(errors.TaskNotFoundError):
                await attempt(bob)
        with pytest.raises(errors.TaskNotFoundError):
            await auditor.cancel_task(a2a.CancelTaskRequest(id=task.id))
        with pytest.raises(errors.InvalidParamsError, match="no session"):
            await bob.send({"data": {"topic": "mine"}}, contextId=task.context_id)
        with pytest.raises(errors.A2AError, match="see the log") as broken:
            await operator.using("broken").get(task)
        assert "INSIDE" not in str(broken.value) and not (await bob.list()).tasks
        assert not (await bob.list(context_id=task.context_id)).tasks
        assert await auditor.get(task) == task
        assert [one.id for one in (await ann.list()).tasks] == [task.id]
        assert state((await collect(ann.stream("yes", taskId=task.id)))[-1].status_update) == "COMPLETED"

    with Visitor(stepwell, f"ann-{transport}") as owner:
        seen = owner.sdk.threads.get_state(task.context_id)["values"]["seen"]
    assert (seen["user"], seen["tier"], seen["answer"]) == (owner.name, "basic", "yes")


def test_the_handlers_decide_who_reads_an_assistant_s_card(stepwell):
    with Visitor(stepwell, "ann") as ann, Visitor(stepwell, "bob") as bob, Visitor(stepwell, "stranger") as stranger:
        path = f"/a2a/{ann.sdk.assistants.create('notes')['assistant_id']}/{CARD}"

        assert [one.http.get(path).status_code for one in (ann, bob, stranger)] == [200, 404, 401]
