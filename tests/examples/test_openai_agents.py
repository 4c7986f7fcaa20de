import shutil
import signal
import threading

import pytest

from stepwell.testing import tool_call
from tests.client.talking import saying, texts
from tests.docs.pages import ROOT, snippet
from tests.docs.terminal import Terminal
from tests.support.provider import HttpError, LocalProvider

EXAMPLE = "examples/openai_agents"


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

    shutil.copytree(ROOT / EXAMPLE, tmp_path / EXAMPLE, ignore=shutil.ignore_patterns(".*", "refunds.txt"))
    steps = snippet("examples/openai_agents/README.md", "stepwell dev").local({"pip install openai-agents": ""})
    start, question = steps.split("# in a second terminal")
    with (
        LocalProvider(script) as provider,
        Terminal(tmp_path, STEPWELL_SCHEDULER__LEASE="2s", **provider.env) as terminal,
    ):
        terminal.run(start)
        stepwell = terminal.deployment
        run = stepwell.client.submit("refunds", saying("Refund order 7"), session="ann")
        assert refunded.wait(60)
        stepwell.restart("scheduler", 0, signal.SIGKILL)
        killed.set()
        ended, paid, refunds = run.wait(60), len(provider.bill), (terminal.folder / "refunds.txt").read_text()
        replayed = [step.name for step in run.trace().steps if step.replayed]
        later = stepwell.client.submit("refunds", saying("Thanks."), session="ann").wait(60)
        (printed,) = terminal.run(question)

    assert (texts(ended.output), ended.attempt) == (["Refunded $49.99. That is turn 1."], 2)
    assert (refunds, paid) == ("7 $49.99\n", 3)
    assert replayed == ["gpt-5.4-mini", "look_up_order", "gpt-5.4-mini", "refund_order"]
    assert texts(later.output) == ["Refunded $49.99. That is turn 2."]
    assert printed.out.strip() == "Refunded $49.99. That is turn 1."
