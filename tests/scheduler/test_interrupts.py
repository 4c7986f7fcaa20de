from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell import errors


@pytest.mark.parametrize("answer", [{}, False, None, "", {"a" * 32: 1}])
def test_any_answer_reaches_a_nested_interrupt_as_it_is(chat, answer):
    run = chat.submit("nested", {})
    assert run.wait().reason == "INTERRUPT"
    run.resume(answer)
    assert chat.finish(run).output["value"] == {"got": answer}
    assert len(chat.notes("befores")) == 1


def test_a_resume_with_no_answer_asks_again_and_restarts_nothing(chat):
    run = chat.submit("nested", {})
    asked = run.wait().interrupts
    run.resume()
    again = run.wait()
    assert (again.state, again.segment, again.interrupts) == ("PAUSED", 2, asked)
    assert len(chat.notes("befores")) == 1


def test_a_resume_sent_twice_at_once_takes_effect_once(chat):
    run = chat.submit("interview", {})
    handles = [chat.client.run(run.id) for _ in range(2)]
    assert [handle.wait().segment for handle in handles] == [1, 1]
    with ThreadPoolExecutor() as pool:
        tries = [pool.submit(handle.resume, "yes") for handle in handles]
    assert sorted(type(one.exception()).__name__ for one in tries) == ["NoneType", "WrongRunState"]
    assert [one.value for one in run.wait().interrupts] == ["second?"]


def test_an_earlier_answer_does_not_answer_the_next_question(chat):
    run = chat.submit("interview", {})
    run.wait()
    run.resume("a")
    run.wait()
    run.resume()
    assert [one.value for one in run.wait().interrupts] == ["second?"]
    run.resume("b")
    assert chat.finish(run).output["value"] == ["a", "b"]


def test_parallel_questions_are_answered_by_id_and_one_at_a_time(chat):
    run = chat.submit("survey", {"value": ["x", "y"]})
    ids = {one.value: one.id for one in run.wait().interrupts}
    with pytest.raises(errors.InvalidArgument, match=ids["x"]):
        run.resume("which?")
    run.resume(answers={ids["y"]: 2})
    assert [one.value for one in run.wait().interrupts] == ["x"]
    run.resume(1)
    assert chat.finish(run).output["log"] == [["x", 1], ["y", 2]]
    assert [event.data["log"] for event in run.events() if event.kind == "UPDATE"] == [[["y", 2]], [["x", 1]]]


def test_a_breakpoint_pauses_and_takes_no_answer(chat):
    run = chat.submit("breakpoint", {})
    paused = run.wait()
    assert (paused.reason, paused.interrupts, paused.output["log"]) == ("INTERRUPT", [], ["one"])
    with pytest.raises(errors.InvalidArgument, match="no question"):
        run.resume("yes")
    run.resume()
    assert chat.finish(run).output["log"] == ["one", "two", "three"]


def test_a_run_behind_a_paused_one_says_what_blocks_it(chat):
    paused = chat.submit("nested", {})
    paused.wait()
    behind = chat.submit("uncompiled", {"value": 1})
    assert (behind.get().state, behind.get().blocked_by_run_id) == ("QUEUED", paused.id)
    paused.resume(1)
    chat.finish(behind)
