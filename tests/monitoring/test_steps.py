"""What a scheduler counts of its steps."""

import pytest
from prometheus_client import REGISTRY

from stepwell.v1.run_pb2 import RunError, Usage
from stepwell.v1.trace_pb2 import STEP_KIND_MODEL, STEP_KIND_TOOL, Step
from stepwell_scheduler.concurrency.slot_pool import SlotPool
from stepwell_scheduler.policies.tracing.metrics import OTHER, count_step, declare_tools


def value(metric, **labels):
    return REGISTRY.get_sample_value(f"stepwell_{metric}", labels) or 0


def test_a_model_call_is_timed_and_charged_and_a_replay_is_neither():
    usage = Usage(input_tokens=100, cached_tokens=40, output_tokens=10, total_tokens=130, usd=0.25)
    step = Step(kind=STEP_KIND_MODEL, name="thinker", usage=usage, duration={"seconds": 2}, wait={"seconds": 3})
    waited, payer = value("step_wait_seconds_sum", kind="model"), {"tenant": "t", "agent": "a", "model": "thinker"}

    count_step("a", step, "t")
    step.replayed = True
    count_step("a", step, "t")

    assert [value("tokens_total", **payer, type=type) for type in ("input", "cached_input", "output")] == [60, 40, 30]
    assert value("cost_usd_total", **payer) == 0.25
    assert value("step_seconds_sum", kind="model", name="thinker") == 2
    assert value("step_wait_seconds_sum", kind="model") - waited == pytest.approx(3)


def test_a_cancelled_call_is_not_its_tools_error():
    declare_tools(["fragile"])
    for type in ("CancelledError", "Stopped", "ValueError"):
        count_step("a", Step(kind=STEP_KIND_TOOL, name="fragile", error=RunError(type=type)), "t")

    assert value("step_errors_total", kind="tool", name="fragile") == 1


def test_endless_names_share_one_series_but_a_configured_tool_keeps_its_own():
    declare_tools(["configured"])
    for name in ("x" * 1000, *(f"made-up-{number}" for number in range(1000)), "configured"):
        count_step("a", Step(kind=STEP_KIND_TOOL, name=name), "t")

    samples = (sample for family in REGISTRY.collect() for sample in family.samples)
    counts = {one.labels["name"]: one.value for one in samples if one.name == "stepwell_step_seconds_count"}
    own = [name for name in counts if name.startswith(("made-up", "xxx"))]
    assert 0 < len(own) <= 200
    assert "x" * 1000 not in own
    assert (counts[OTHER], counts["configured"]) == (1001 - len(own), 1)


def test_a_step_stops_counting_as_waiting_when_it_gets_its_slot_or_gives_up():
    gate = SlotPool(1, ageing=30)
    _, impatient, late, _ = (gate.enter("t", "u", 0) for _ in range(4))
    counts = [gate.waiting]

    for act in (lambda: gate.give_up(impatient), gate.leave, lambda: gate.give_up(late), gate.leave):
        act()
        counts.append(gate.waiting)

    assert (counts, gate.free) == ([3, 2, 1, 0, 0], 1)
