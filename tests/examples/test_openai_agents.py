import threading
from pathlib import Path

import pytest

from stepwell.testing import tool_call
from tests.client.talking import saying, texts
from tests.support.deployments import ForkedDeployment
from tests.support.provider import HttpError, LocalProvider

CONFIG = Path(__file__).parents[2] / "examples" / "openai_agents" / "stepwell.toml"


@pytest.mark.slow
def test_killed_after_its_refund_it_finishes_with_one_refund_and_no_model_call_paid_twice(tmp_path):
    refunded, killed = threading.Event(), threading.Event()

    def script(items):
        results = [item["output"] for item in items if item.get("type") == "function_call_output"]
        if len(results) < 2:
            return tool_call("refund_order" if results else "look_up_order", order_id=7)
        if not refunded.is_set():
            refunded.set()
            killed.wait(60)
            return HttpError(500)
        return f"{results[-1]} That is turn {sum(item.get('role') == 'user' for item in items)}."

    with LocalProvider(script) as provider:
        env = provider.env | {"REFUNDS_FILE": str(tmp_path / "refunds"), "STEPWELL_SCHEDULER__LEASE": "2s"}
        with ForkedDeployment(CONFIG, env=env) as stepwell:
            run = stepwell.client.submit("refunds", saying("Refund order 7"), session="ann")
            assert refunded.wait(60)
            stepwell.restart("scheduler", 0, 9)
            killed.set()
            ended, paid = run.wait(60), len(provider.bill)
            replayed = [step.name for step in run.trace().steps if step.replayed]
            later = stepwell.client.submit("refunds", saying("Thanks."), session="ann").wait(60)

    assert (texts(ended.output), ended.attempt) == (["Refunded $49.99. That is turn 1."], 2)
    assert ((tmp_path / "refunds").read_text(), paid) == ("7 $49.99\n", 3)
    assert replayed == ["gpt-5-mini", "look_up_order", "gpt-5-mini", "refund_order"]
    assert texts(later.output) == ["Refunded $49.99. That is turn 2."]
