from pathlib import Path

from stepwell.testing import tool_call
from tests.client.talking import saying, texts
from tests.support.deployments import ForkedDeployment
from tests.support.provider import LocalProvider

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_librarian_reaches_its_mcp_server_with_the_model_that_the_environment_names():
    def script(messages):
        last = messages[-1]
        return f"Yes: {last['content']}" if last["role"] == "tool" else tool_call("catalogue_search", query="austen")

    with LocalProvider(script) as api:
        env = {"STEPWELL_MODEL": "openai:any", "OPENAI_BASE_URL": api.url, "OPENAI_API_KEY": "unused"}
        with ForkedDeployment(EXAMPLES / "library" / "stepwell.toml", env=env) as stepwell:
            run = stepwell.client.submit("librarian", saying("Anything by Jane?")).wait(30)

    assert texts(run.output)[-1] == "Yes: Persuasion, by Jane Austen, is on shelf 1."
