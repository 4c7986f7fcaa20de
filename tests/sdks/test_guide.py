"""The example of docs/guides/provider-sdks.md."""

from tests.docs.pages import snippet
from tests.sdks.outcomes import assert_billed, output
from tests.support.deployments import InProcessDeployment


def test_the_draft_that_a_person_has_approved_is_the_one_returned(provider, tmp_path):
    (tmp_path / "writer.py").write_text(snippet("docs/guides/provider-sdks.md", "AsyncOpenAI").local())
    (config := tmp_path / "stepwell.toml").write_text('agents.writer.graph = "writer.py:graph"')
    provider.answer("The first draft", "Another draft")

    with InProcessDeployment(config, env=provider.env) as deployment:
        handle = deployment.client.submit("writer", "tea")
        assert handle.wait(30).state == "PAUSED"
        handle.resume(True)

        assert (output(handle), len(provider.received)) == ("The first draft", 1)
        assert_billed(handle, provider)
