"""A deployment with one agent needs no word on whose a thread is."""

import pytest

from tests.importing.sources import saying
from tests.support.deployments import InProcessDeployment


@pytest.fixture(scope="module")
def stepwell(tmp_path_factory):
    config = tmp_path_factory.mktemp("project") / "stepwell.toml"
    config.write_text('[agents.desk]\ngraph = "tests.importing.graphs:chat"\n')
    with InProcessDeployment(config) as deployment:
        yield deployment


def test_a_thread_with_no_graph_id_is_the_only_agents(source, bring, client):
    thread = source.thread("chat", graph_id=None).run(saying("one"))

    assert bring() == ["Threads: 1 imported."]
    assert client.session(thread.id).get().agent == "desk"
