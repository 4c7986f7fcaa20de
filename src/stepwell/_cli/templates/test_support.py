"""The `stepwell` fixture runs this folder's agents on a private Stepwell."""

from stepwell.testing import Deployment


def test_it_says_where_an_order_is(stepwell: Deployment) -> None:
    run = stepwell.client.submit("support", {"messages": [{"role": "user", "content": "Where is order 7?"}]})
    result = run.wait(timeout=60)

    assert result.state == "SUCCEEDED"
    assert "Friday" in result.output["messages"][-1]["content"]
