"""MCP under the project's own sign-in and handlers."""

import pytest

from tests.mcp_server.conftest import User, both_revisions, connect, said

pytestmark = pytest.mark.slow


@both_revisions
async def test_a_call_and_its_answer_pass_the_projects_handlers(stepwell, ann, bob, mode):
    async with connect(stepwell, ann.credential, mode, User({"answer": "yes"})) as client:
        names = [one.name for one in (await client.list_tools()).tools]
        refused = await client.call_tool("notes", {"topic": "too much"})
        answered = await client.call_tool("notes", {"topic": "ask"}, meta={"stepwell/request_id": "once"})
    result = answered.structured_content
    async with connect(stepwell, bob.credential, mode) as client:
        foreign = await client.call_tool("notes", {"resume": {"run_id": result["run_id"]}})

    # The handler of assistants shows a user only her own, and no agent is anyone's.
    assert names == ann.sdk.assistants.search() == []
    assert (refused.is_error, said(refused)) == (True, "pay first")
    assert result["output"]["seen"] == {"user": ann.name, "token": "token-of-ann", "tier": "basic", "answer": "yes"}
    assert (ann.threads(), bob.threads(), foreign.is_error) == ({result["session_id"]}, set(), True)
