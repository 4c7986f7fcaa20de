import json

import pytest

from stepwell.agents._plans import read_calls, read_tasks
from stepwell.agents._references import DanglingReference, resolve
from stepwell.agents._replies import UnusableReply

STEPS = (
    '[{"id": 1, "worker": "orders", "task": "A"}, {"id": "2", "worker": "after_sales", "task": "B", "depends_on": [1]}]'
)
PLAN = f'{{"steps": {STEPS}}}'


def read(text):
    return read_tasks(text, ["orders", "after_sales"], 3)


def changed(old, new):
    assert old in PLAN
    return PLAN.replace(old, new)


@pytest.mark.parametrize(
    "text",
    [
        PLAN,
        STEPS,
        STEPS[1:-1].replace("}, {", "}\n{"),
        f"Sure! Here's the plan [1] for {{you}}:\n```json\n{PLAN}\n```\nLet me know if that's fine :-]",
        f'A draft: {{"steps": []}}. No, better: {PLAN} Each result is like {{"ok": true}}.',
        f'{{"thought": "a }} or two", "plan": {{"subTasks": {STEPS}}}}}',
        PLAN.replace('"', "'"),
        changed("[1]}]", "[1,], // it's last\n},]"),
        changed('"worker":', "agent:"),
        changed('"id": 1,', ""),
        changed('"id": 1,', '"id": 1.0, "depends_on": null,'),
        changed('"id": 1,', '"id": "#1", "depends_on": "none",'),
        changed('"depends_on": [1]', '"dependsOn": "1"'),
        changed('"depends_on": [1]', '"dependencies": 1'),
        changed("[1]", '["step_1", "1"]'),
        changed("after_sales", "After-Sales"),
        changed("depends_on", "prerequisites"),
        changed('"id": 1,', '"id": 1, "depends_on": ["None", ""],'),
    ],
)
def test_a_plan_is_read_as_models_write_it(text):
    assert read(text) == [
        {"id": "1", "name": "orders", "input": "A", "depends_on": []},
        {"id": "2", "name": "after_sales", "input": "B", "depends_on": ["1"]},
    ]


def test_a_task_keeps_text_that_looks_like_syntax():
    task = 'See https://a.example/* {it\'s}, ] key: "q" // 好'

    assert read(changed('"A"', json.dumps(task)))[0]["input"] == task


def test_ids_can_start_at_zero():
    assert read(changed('"id": 1', '"id": 0').replace("[1]", "0"))[1]["depends_on"] == ["0"]


def test_a_step_can_be_named_by_its_number_alone():
    assert read(changed('"id": 1', '"id": "step_1"'))[1]["depends_on"] == ["step_1"]


@pytest.mark.parametrize("text", ['{"steps": []}', "[]", "```json\n[]\n```"])
def test_a_plan_can_be_empty(text):
    assert read(text) == []


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("I would ask orders [].", "no JSON object"),
        (PLAN[:-20], "breaks off"),
        ('{"a": ' * 20_000, "nested more than 100 levels"),
        (changed('"A"', "[" * 300 + "]" * 300), "nested more than 100 levels"),
        # A model that runs away. Each of these would take hours if the time grew with the square of the length.
        ('{"a": "' + '\\"' * 10**6, "breaks off"),
        ("\n" * 10**6, "no JSON object"),
        (f'{PLAN} No, wait: {{"steps": [{{"id" 1}}]}}', "malformed"),
        ('{"steps": ["ask orders"]}', "must be an object"),
        (changed("orders", "billing"), "unknown worker 'billing'; choose from: orders, after_sales"),
        (changed('"task": "A"', '"task": ""'), 'step 1 has no "task"'),
        (changed("[1]", "[9]"), "depends on 9, which is not in this plan"),
        (changed("[1]", "[2]"), "cycle: 2 > 2"),
        (changed('"id": 1,', '"id": 1, "depends_on": [2],'), "cycle"),
        (changed('"2"', '"1"'), "two steps have the id 1"),
        (json.dumps([{"worker": "orders", "task": "A"}] * 4), "4 steps, and the limit is 3"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_plan_is_refused_with_the_reason(text, problem):
    with pytest.raises(UnusableReply, match=problem):
        read(text)


def second_call(argument):
    return read_calls(json.dumps([{"tool": "t"}, {"tool": "t", "args": {"a": [argument]}}]), ["t"], 2)[1]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *((one, 7) for one in ("${1.items.0.id}", "${1.items[0].id}", "{{ 1.items.0.id }}", "$1.items.0.id")),
        ("${step1.result.items.0.id}", 7),
        ("{{steps.1.items.0.id}}", 7),
        ("Refunded $${1.items.0.id}", "Refunded $7"),
        ("${1.items}", [{"id": 7}]),
        ("Item ${1.items.0.id}: ${1.note}, $${HOME}", "Item 7: ${1.items}, ${HOME}"),
    ],
)
def test_a_reference_is_a_dependency_and_gives_its_value(written, value):
    step = second_call(written)

    assert step["depends_on"] == ["1"]
    assert resolve(step["input"], {"1": {"items": [{"id": 7}], "note": "${1.items}"}}) == {"a": [value]}


@pytest.mark.parametrize("text", ["$1", "$1.50", "Dear {{name}}", "$HOME"])
def test_money_and_templates_are_no_references(text):
    step = second_call(text)

    assert (step["depends_on"], resolve(step["input"], {})) == ([], {"a": [text]})


def test_a_reference_needs_no_quotes():
    assert read_calls('[{"tool": "t"}, {"tool": "t", "args": {"a": ${1.id}}}]', ["t"], 2)[1]["input"] == {
        "a": "${1.id}"
    }


def test_an_escape_keeps_a_shells_variables():
    step = second_call("echo $${1} $${2:-x} $${a.b}")

    assert (step["depends_on"], resolve(step["input"], {})) == ([], {"a": ["echo ${1} ${2:-x} ${a.b}"]})


@pytest.mark.parametrize("text", ["${1.items[*].id}", "${1['id']}", "${1.total * 0.5}", "{{3.id}}", "Order {1.id}"])
def test_an_unreadable_reference_does_not_reach_the_tool_as_text(text):
    with pytest.raises(UnusableReply, match="is no reference"):
        second_call(text)


def test_arguments_in_the_wrong_place_are_not_dropped():
    with pytest.raises(UnusableReply, match="step 1 has 'order' but no \"arguments\""):
        read_calls('[{"tool": "t", "order": 7}]', ["t"], 1)


def test_a_reference_to_nothing_is_an_error():
    with pytest.raises(UnusableReply, match="depends on 5"):
        second_call("${5.id}")
    with pytest.raises(DanglingReference, match="has no 'id'"):
        resolve("${1.id}", {"1": "text"})
