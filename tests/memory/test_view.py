from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, convert_to_openai_messages

from stepwell._config.memory import MemorySettings
from stepwell_scheduler.policies.budgets.estimates import count_messages, count_text
from stepwell_scheduler.policies.compaction.conversation import Conversation
from stepwell_scheduler.policies.compaction.excerpts import excerpt
from stepwell_scheduler.policies.compaction.planning import Plan
from stepwell_scheduler.policies.compaction.view import View
from tests.support.checks import nonempty
from tests.support.provider.chat_completions import pairing_problem


@st.composite
def histories(draw):
    """Turns with parallel calls, whose ids repeat and whose results come in any order. Any message may be marked."""

    def mark():
        return {"additional_kwargs": {"key_turn": draw(st.integers(0, 7)) == 7}}

    messages = [SystemMessage("system")]
    for turn in range(draw(st.integers(1, 4))):
        messages.append(HumanMessage(f"question {turn}", **mark()))
        for width in draw(st.lists(st.integers(1, 3), max_size=3)):
            calls = [{"name": "tool", "args": {}, "id": str(index)} for index in range(width)]
            messages.append(AIMessage("", tool_calls=calls, **mark()))
            for call in draw(st.permutations(calls)):
                messages.append(ToolMessage("x" * draw(st.integers(0, 4000)), tool_call_id=call["id"], **mark()))
        if draw(st.booleans()):
            messages.append(AIMessage(f"answer {turn}", **mark()))
    return messages


@given(histories())
def test_no_cut_parts_a_result_from_its_call_or_loses_what_must_stay(messages):
    conversation = Conversation(messages)
    questions = [one for one in messages if isinstance(one, HumanMessage)]
    marked = [one for one in messages if one.additional_kwargs.get("key_turn")]
    for cut in range(len(nonempty(conversation.groups))):
        view = View(conversation, [], 10_000, cut, "gist").messages()
        assert pairing_problem(convert_to_openai_messages(view)) is None
        assert view[-1] is messages[-1] or cut == 0
        for message in (messages[0], questions[0], questions[-1], *marked):
            assert sum(one is message for one in view) == 1


@given(histories(), st.integers(250, 2000))
def test_a_squeezed_view_fits_and_is_whole(messages, limit):
    before = [message.model_copy(deep=True) for message in messages]
    view = View(Conversation(messages), [], 500).squeezed(lambda one: count_messages(one.messages()) <= limit)
    assert count_messages(view.messages()) <= limit
    assert pairing_problem(convert_to_openai_messages(view.messages())) is None
    assert messages == before


@given(st.text("a 中\U0001f600", max_size=30), st.text("a中", max_size=5), st.integers(50, 300))
def test_an_excerpt_keeps_to_its_size_in_any_script(ends, middle, tokens):
    assert count_text(excerpt(ends * 20 + middle * 500 + ends * 20, tokens)) <= tokens


def test_a_key_depends_on_the_words_before_it_and_on_nothing_else():
    def keys(system, first, id):
        return Conversation(
            [SystemMessage(system), HumanMessage(first, id=id), AIMessage("b"), HumanMessage(id)]
        ).keys()

    assert keys("it is noon", "a", "1") == keys("it is one", "a", "2")
    assert keys("it is noon", "a", "1")[-1] != keys("it is noon", "A", "1")[-1]


def test_a_large_system_prompt_does_not_make_every_call_a_summary():
    turns = [kind("word " * 20) for _ in range(20) for kind in (HumanMessage, AIMessage)][:-1]
    plan = Plan(MemorySettings(), 10_000, 9000)
    view = View(Conversation([SystemMessage("rule " * 5000), *turns]), [], plan.result_tokens)
    assert plan.next_cut(view, count_messages(view.messages())) > 0
    view = replace(view, cut=30, summary="gist")
    assert plan.next_cut(view, count_messages(view.messages())) == 30
