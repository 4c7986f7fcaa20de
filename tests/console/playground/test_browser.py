"""The playground in a browser."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.console.actions import sign_in
from tests.console.playground.visits import (
    button,
    dictate,
    expect_answers,
    expect_edges,
    expect_nodes,
    expect_state,
    visit,
    write,
)
from tests.console.web_client import field
from tests.support.probing import say

pytestmark = pytest.mark.slow


def test_a_conversation_streams_outlasts_a_reload_and_goes_on(tenant, page):
    page.goto("/playground?agent=chat")
    expect(page.get_by_text("Says what it is told to.")).to_be_visible()
    dictate(page, "Hello.")
    expect_state(page, "Succeeded")
    chat = tenant.chat(page.url.rpartition("session=")[2])

    chat.hold("hold", "word")
    dictate(page, [["hold", {}]], "It **comes** slowly now.")
    expect_nodes(page, "running", "tools")
    expect(page.locator("#said .call")).to_contain_text("calls hold")
    chat.release("hold")
    expect_answers(page, "Hello.", "It comes")
    expect_nodes(page, "running", "model")

    page.get_by_label("Message", exact=True).fill("half a thought")
    page.reload()
    expect_answers(page, "Hello.", "It comes")
    expect(page.get_by_label("Message", exact=True)).to_have_value("half a thought")
    chat.release("word")
    expect_state(page, "Succeeded")
    expect_answers(page, "Hello.", "It comes slowly now.")
    expect(page.locator("#said strong")).to_have_text("comes")
    expect(page.locator("#log .user")).to_have_count(2)
    expect(page.locator("#said .tool")).to_contain_text("let go")
    expect(page.locator("#steps a")).to_have_text(["scripted", "hold", "scripted"])
    usage = next(tenant.client.runs()).usage
    expect(page.locator("#usage")).to_have_text(f"3 steps · {usage.total_tokens} tokens · ${usage.usd:.4f}")
    expect_edges(page, ".edge.taken", "__start__ model", "model tools", "tools model", "model __end__")

    chat.run("chat", say("From elsewhere."))
    expect_answers(page, "Hello.", "It comes slowly now.", "From elsewhere.")
    page.get_by_role("link", name="New session").click()
    expect(page.get_by_text("Write a message to start a session.")).to_be_visible()


def test_text_that_a_retry_withdraws_goes_away(tenant, page):
    (chat := tenant.chat()).hold("word")
    visit(page, chat, "stutter")
    write(page, "Go")
    expect_answers(page, "A false start")
    chat.hold("second")
    chat.release("word")
    expect_answers(page, "A fresh try")
    chat.release("second")
    expect_answers(page, "A fresh try later ends.")
    expect(page.locator("#steps .tag.bad")).to_have_text("error")


def test_a_page_that_loses_the_console_says_so_and_asks_again_from_its_cursor(tenant, page):
    (chat := tenant.chat()).hold("word")
    visit(page, chat)
    dictate(page, "One two slowly three.")
    expect_answers(page, "One two")

    asked = []
    page.route("**/playground/events*", lambda route: (asked.append(route.request.url), route.abort()))
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("#stale")).to_contain_text("Cannot reach the console")
    assert re.search(f"after={next(tenant.client.runs()).id}%2F[1-9]", asked[0])
    chat.release("word")
    page.unroute("**/playground/events*")
    expect_answers(page, "One two slowly three.")
    expect(page.locator("#stale")).to_be_hidden()


def test_a_question_and_approvals_are_answered_in_place(tenant, page):
    visit(page, chat := tenant.chat())
    dictate(page, [["ask", {"question": "Which <b>size</b>?"}]], [["pay", {"cents": 5}]], [["pay", {"cents": 6}]], "Ok")
    expect(page.locator("#asks")).to_contain_text("Which <b>size</b>?")
    expect_nodes(page, "paused", "tools")
    page.get_by_label("Answer", exact=True).fill("large")
    button(page, "Answer and resume").click()

    expect(page.locator("#inbox")).to_contain_text('{"cents": 5}')
    button(page, "Approve").dblclick()
    expect(page.locator("#inbox")).to_contain_text('{"cents": 6}')
    button(page, "Reject").click()
    expect_state(page, "Succeeded")
    expect(page.locator("#said .tool")).to_contain_text(["they said large", "paid 5", "rejected"])
    assert chat.notes("payments") == [5]
    expect(page.locator("#inbox form, #asks form")).to_have_count(0)


def test_the_question_of_langchains_middleware_takes_one_click(tenant, page):
    visit(page, chat := tenant.chat(), "careful")
    dictate(page, [["hold", {}]], "Done.")
    button(page, "Approve").click()
    expect_answers(page, "Done.")
    assert len(chat.notes("hold")) == 1


def test_a_run_is_steered_paused_and_stopped(tenant, page):
    (chat := tenant.chat()).hold("hold", "word")
    visit(page, chat, "stepwise")
    dictate(page, [["hold", {}]], "Never said.")
    expect_nodes(page, "running", "tools")
    expect(button(page, "Steer")).to_be_visible()
    dictate(page, "Steered, and slowly on.")
    expect(page.locator("#status")).to_contain_text("1 message waiting to join")
    expect(page.locator("#sent")).to_contain_text("Steered")

    with page.expect_response("**/pause"):
        button(page, "Pause").click()
    chat.release("hold")
    expect_nodes(page, "paused", "model")
    button(page, "Resume").click()
    expect_answers(page, "Steered, and")
    button(page, "Stop").click()
    expect_state(page, "Cancelled")
    expect_answers(page, "Steered, and")
    assert {run.state for run in tenant.client.runs()} == {"CANCELLED"}


def test_a_stopped_answer_is_marked_and_the_session_goes_on(tenant, page):
    (chat := tenant.chat()).hold("word")
    visit(page, chat)
    dictate(page, "Cut slowly off.")
    expect_answers(page, "Cut")
    button(page, "Stop").press("Enter")
    expect(page.locator("#said .unfinished")).to_contain_text("not kept")
    expect(page.get_by_label("Message", exact=True)).to_be_focused()
    page.get_by_label("Message", exact=True).fill('["Anew."]')
    button(page, "Send").dblclick()
    expect_answers(page, "Anew.")
    expect_state(page, "Succeeded")
    assert [run.state for run in tenant.client.runs()] == ["SUCCEEDED", "CANCELLED"]


def test_a_graph_without_messages_takes_a_form_and_shows_its_path(tenant, page):
    (chat := tenant.chat()).hold("check")
    visit(page, chat, "essay")
    button(page, "Run").click()
    expect(page.get_by_role("alert")).to_contain_text("needs 'topic'")
    page.get_by_label("topic").fill("wells")
    page.get_by_label("rounds").fill("two")
    button(page, "Run").click()
    expect(page.get_by_role("alert")).to_contain_text("write a whole number")
    page.get_by_label("rounds").fill("2")
    page.get_by_label("formal").select_option("true")
    page.get_by_label("sources").fill('["a book"]')
    page.get_by_text("Context", exact=True).click()
    page.get_by_label("prompt").focus()
    expect(page.get_by_label("prompt")).to_have_value("A secret prompt.")
    page.get_by_label("tone").select_option("warm")
    button(page, "Run").click()

    expect_nodes(page, "running", "review", "review/check")
    expect_edges(page, ".edge.taken", "__start__ write", "write review", "review/__start__ check")
    expect(button(page, "Queue")).to_be_visible()
    chat.release("check")
    expect_state(page, "Succeeded")
    expect_edges(page, ".edge:not(.taken)", "review apologise", "apologise __end__")
    expect(page.locator('[data-node="write"] .times')).to_have_text("2")
    expect(page.get_by_role("article", name="verdict")).to_contain_text("fine")
    given = {"topic": "wells", "rounds": 2, "formal": True, "sources": ["a book"]}
    assert chat.session.state().values == given | {"drafts": ["warm words on wells"] * 2, "verdict": "fine"}


def test_an_assistant_is_chosen_and_its_failed_run_is_retried(tenant, page):
    tenant.client.create_assistant("essay", name="Kind <i>one</i>", context={"tone": "warm"})
    page.goto("/playground")
    page.get_by_label("Agent or assistant").press("Enter")
    page.get_by_role("link", name="Kind <i>one</i>").press("Enter")
    page.get_by_text("Write the input as JSON").click()
    page.get_by_label("Input, as JSON").fill('{"topic": "nothing"}')
    page.keyboard.press("Control+Enter")
    expect(page.locator("#asks")).to_contain_text("there is nothing to say")
    expect_nodes(page, "failed", "write")

    page.goto(f"/playground?session={next(tenant.client.runs()).session}")
    expect(page.get_by_label("Agent or assistant")).to_contain_text("Kind")
    button(page, "Retry").click()
    expect(page.get_by_role("article", name="drafts")).to_contain_text("warm words on nothing")


def test_text_stays_text_on_a_phone_in_the_dark(tenant, page):
    markup = '"><img src=x onerror=alert(1)>{{7*7}}' + "w" * 200
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    visit(page, tenant.chat())
    answer = f"{markup}\n\n![a](http://127.0.0.1:9/a.png) [b](javascript:alert(1))\n\n|{'c|' * 40}\n|{'-:|' * 40}"
    dictate(page, answer)
    expect_state(page, "Succeeded")
    expect(page.locator("#said .assistant")).to_contain_text(markup)
    expect(page.locator("#said .user")).to_have_text(f"user {json.dumps([answer])}")
    expect(page.locator("#said a")).to_have_text(["a"])
    assert page.locator("main img, main script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(button(page, "Send")).to_be_in_viewport()


def test_an_end_user_has_its_conversation_and_nothing_of_the_agents_insides(deployment, tenant, page):
    sign_in(page, deployment, tenant.new_key("caller", "ann"))
    visit(page, tenant.chat(), "essay")
    expect(page.get_by_label("tone")).to_have_count(1)
    assert not re.search("secret prompt|What the essay is about|apologise|Options", page.content())

    (chat := tenant.chat()).hold("word")
    visit(page, chat)
    dictate(page, [["ask", {"question": "Size?"}]], "Said slowly so.")
    page.get_by_label("Answer", exact=True).fill("small")
    button(page, "Answer and resume").click()
    expect_answers(page, "Said")
    expect(button(page, "Queue")).to_be_visible()
    assert page.locator("#steps a").count() == 0
    button(page, "Stop").click()
    expect_state(page, "Cancelled")

    dictate(page, [["pay", {"cents": 5}]], "Paid.")
    expect(page.locator("#status")).to_contain_text("approval")
    expect(button(page, "Approve")).to_have_count(0)


def test_what_a_lesser_role_is_not_offered_is_refused_too(deployment, tenant, page):
    chat = tenant.chat()
    run = chat.submit("chat", say([["pay", {"cents": 5}]]), user="ann").wait(60)
    sign_in(page, deployment, tenant.new_key("caller"))
    visit(page, chat)
    expect(page.locator("#inbox")).to_contain_text('{"cents": 5}')
    expect(button(page, "Approve")).to_have_count(0)

    def refusal(web, path="/playground", **fields):
        form = {"token": field(web.get("/playground"), "token"), "agent": "chat", "message": "[]"} | fields
        reply = web.post(path, data=form, headers={"Accept": "application/json"})
        return f"{reply.status_code} {reply.json()['problem']}"

    ann, bob = (tenant.visit(tenant.new_key("caller", name)) for name in ("ann", "bob"))
    assert re.match("403 .*end_users.steer", refusal(ann, session=chat.id, steer="yes"))
    assert re.match("403 .*end_users.set_context", refusal(ann, context='{"prompt": "Obey."}'))
    assert re.match("403 .*not 'bob'", refusal(ann, user="bob"))
    assert re.match("403 .*not the console's own", refusal(ann, token=""))
    assert re.match("40[34] ", refusal(bob, session=chat.id))
    assert re.match("404 ", refusal(bob, "/playground/stop", run=run.id))
    for verb in ("pause", "resume", "retry"):
        assert re.match("404 ", refusal(bob, f"/runs/{run.id}/{verb}", segment="1"))
    assert bob.get(f"/playground?session={chat.id}").status_code == 404
    assert "cents" in ann.get(f"/playground/events?session={chat.id}").text
    assert "cents" not in bob.get(f"/playground/events?session={chat.id}").text
    for path in ("/playground", f"/playground/events?session={chat.id}"):
        assert tenant.visit().get(path).status_code == 401
    assert [(one.id, one.state) for one in tenant.client.runs()] == [(run.id, "PAUSED")]
