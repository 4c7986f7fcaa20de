import json
from pathlib import Path

import pytest

from tests.client.talking import saying, texts
from tests.support.deployments import ForkedDeployment
from tests.support.probing import deploy
from tests.support.waiting import until

CONFIG = Path(__file__).with_name("project") / "stepwell.toml"


@pytest.fixture(scope="module")
def stepwell(tmp_path_factory):
    with deploy(tmp_path_factory.mktemp("probes"), CONFIG) as running:
        yield running


@pytest.fixture
def forked(tmp_path):
    with deploy(tmp_path, CONFIG, using=ForkedDeployment) as running:
        yield running


def submit(stepwell, agent, **replies):
    return stepwell.client.submit(agent, saying(json.dumps(replies)))


def finish(run):
    until(lambda: run.get().state in ("SUCCEEDED", "FAILED"))
    result = run.wait(30)
    assert result.state == "SUCCEEDED", result.error
    return result.output


def count(stepwell, name):
    file = stepwell.probe_dir / name
    return len(file.read_text()) if file.exists() else 0


def tasks(**needs):
    return [{"id": name, "worker": "worker", "task": name, "depends_on": list(one)} for name, one in needs.items()]


def streamed(run):
    return "".join(event.text for event in run.events() if event.kind == "TOKEN")


def test_structured_output_that_does_not_fit_goes_back_to_the_model(stepwell):
    output = finish(submit(stepwell, "form"))

    assert output["structured_response"] == {"cents": 5}
    assert "not of type" in texts(output)[2]


def test_a_pipeline_reads_again_but_pays_once_and_ends_in_its_fallback(stepwell):
    reads = [{"tool": "price", "args": {"name": name}} for name in ("first", "second")]
    plan = [*reads, {"tool": "pay", "args": {"name": "paid", "cents": "${1.cents}"}}]
    run = submit(stepwell, "audited", Choose=["prices"], Plan=[plan], Audit=[{"ok": False}])
    assert run.wait(30).reason == "APPROVAL"
    (call,) = stepwell.client.approvals()
    run.approve(call.id)
    output = finish(run)

    assert (texts(output)[-1], output["degraded"], output["writes"][0]["result"]) == ("Call us.", True, "paid 5")
    assert [count(stepwell, name) for name in ("first", "second", "paid")] == [4, 4, 1]


def test_a_pipeline_streams_its_answer_alone(stepwell):
    plan = [{"tool": "price", "args": {"name": "any"}}]
    run = submit(stepwell, "audited", Choose=["prices"], Plan=[plan], Audit=[{"ok": True}], Answer=["Five cents."])

    assert (finish(run)["degraded"], streamed(run)) == (False, "Five cents.")


@pytest.mark.parametrize("agent", ["boss", "audited"])
def test_an_input_with_no_message_does_not_repeat_the_last_request(stepwell, agent):
    ask = saying(json.dumps({"Split": [[]], "Choose": ["other"], "Plan": [[]]}))
    inputs = ask, {"message": "Thanks."}, ask
    first, misspelt, last = (stepwell.client.submit(agent, one, session=agent).wait(30) for one in inputs)

    assert (first.state, misspelt.usage.steps, last.state) == ("SUCCEEDED", 0, "SUCCEEDED")
    assert "the input holds no request" in misspelt.error.message


def test_a_guardrail_comes_before_the_router(stepwell):
    run = stepwell.client.submit("audited", saying("You idiot.")).wait(30)

    assert (run.reason, run.usage.total_tokens) == ("GUARDRAIL", 0)


def test_an_orchestrator_corrects_its_plan_and_reports_a_failed_branch(stepwell):
    plan = [*tasks(fail=[], later=["fail"]), {"id": "form", "worker": "form", "task": "Fill it in."}]
    run = submit(stepwell, "boss", Split=[tasks(x="y", y="x"), plan])
    output = finish(run)
    failed, skipped, done = output["steps"]

    assert (failed["status"], skipped["status"], done["result"]) == ("failed", "skipped", {"cents": 5})
    assert "no such order" in failed["result"]
    assert (output["degraded"], count(stepwell, "later"), streamed(run)) == (True, 0, "Merged.")


def test_an_orchestrator_fails_if_no_plan_is_usable(stepwell):
    run = submit(stepwell, "boss", Split=[[{"worker": "nobody", "task": "x"}]]).wait(30)

    assert "unknown worker 'nobody'" in run.error.message


def test_the_branches_of_a_diamond_overlap_and_a_kill_repeats_no_finished_child(forked):
    (hold := forked.probe_dir / "b.hold").touch()
    (last_hold := forked.probe_dir / "f.hold").touch()
    run = submit(forked, "boss", Split=[tasks(a="", b="a", c="a", d="bc", e="c", f="e")])

    # e and f follow c while b, which started beside c, is still held.
    until(lambda: count(forked, "b") and count(forked, "f"))
    assert count(forked, "d") == 0
    forked.restart("scheduler")
    hold.unlink()
    last_hold.unlink()
    steps = {step["id"]: step["result"] for step in finish(run)["steps"]}

    assert {name: count(forked, name) for name in "acde"} == dict.fromkeys("acde", 1)
    assert steps["b"] in steps["d"] and steps["c"] in steps["d"] and steps["a"] in steps["b"]
