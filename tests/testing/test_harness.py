"""What the other tests rely on in tests/support/deployments.py."""

import os
import sys

import pytest
from langchain_core.runnables.retry import RunnableRetry
from langchain_core.tools import BaseTool

from tests.support.deployments import ForkedDeployment, InProcessDeployment

GRAPH = """
from langgraph.func import entrypoint

@entrypoint()
def graph(_):
    return {"answer": %s}
"""


def project(folder, answer):
    folder.mkdir()
    (folder / "same_name.py").write_text(GRAPH % answer)
    (folder / "stepwell.toml").write_text('env = { FROM_PROJECT = "1" }\nagents.a.graph = "same_name.py:graph"')
    return folder / "stepwell.toml"


def answer(deployment):
    return deployment.client.submit("a", {}).wait(60).output["answer"]


def test_an_in_process_deployment_leaves_nothing_to_the_next(tmp_path):
    def process_state():
        return dict(os.environ), list(sys.path), BaseTool.run, RunnableRetry.batch, os._exit

    before = process_state()
    for number in (1, 2):
        with InProcessDeployment(config := project(tmp_path / str(number), number)) as deployment:
            assert answer(deployment) == number
            assert all(now != then for now, then in zip(process_state(), before, strict=True))
            with pytest.raises(AssertionError, match="is running"), InProcessDeployment(config):
                pass
        assert process_state() == before


@pytest.mark.skipif("PYTHONHASHSEED" in os.environ, reason="every process has the same seed")
def test_a_forked_services_replacement_hashes_differently(tmp_path):
    with ForkedDeployment(project(tmp_path / "project", 'str(hash("text"))')) as deployment:
        first = answer(deployment)
        deployment.restart("scheduler")
        assert answer(deployment) != first
