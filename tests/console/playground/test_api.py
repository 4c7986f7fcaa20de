"""What the playground needs of the public API, and the playground without a browser."""

import json

import pytest

from stepwell import Client, GraphEdge
from stepwell.errors import AssistantNotFound, UnknownAgent
from tests.console.web_client import field, words
from tests.support.probing import say


def test_an_agent_describes_its_input_its_context_and_its_shape(tenant):
    graph = tenant.client.assistant_graph(tenant.client.create_assistant("essay").id)

    assert (graph.takes_messages, graph.may_steer) == (False, False)
    assert graph.input_schema["required"] == ["topic"]
    assert graph.context_schema["properties"]["prompt"]["default"] == "A secret prompt."
    assert GraphEdge("review", "write", conditional=True, label="again") in graph.shape.edges
    (review,) = (node.subgraph for node in graph.shape.nodes if node.subgraph)
    assert [node.name for node in review.nodes] == ["__start__", "check", "sign", "__end__"]
    assert tenant.client.assistant_graph("chat").may_steer
    with pytest.raises(UnknownAgent):
        tenant.client.assistant_graph("nobody")


def test_a_class_that_pydantic_refuses_is_described_key_by_key(tenant):
    graph = tenant.client.assistant_graph("plain")

    assert graph.input_schema["properties"]["topic"]["type"] == "string"
    assert graph.context_schema["properties"] == {"limit": {"type": "integer"}, "lock": {}}


def test_an_end_user_is_told_only_the_names_and_types_of_what_it_may_set(deployment, tenant):
    bobs = tenant.client.create_assistant("essay", user="bob")
    with Client(deployment.address, tenant.new_key("caller", "ann")) as ann:
        graph = ann.assistant_graph("essay")
        assert not ann.assistant_graph("chat").may_steer
        with pytest.raises(AssistantNotFound):
            ann.assistant_graph(bobs.id)

    assert graph.shape is None
    assert graph.input_schema["properties"]["topic"] == {"type": "string"}
    assert graph.context_schema["properties"] == {"tone": {"type": "string"}}


def test_only_a_run_that_asks_tells_when_its_nodes_start(tenant):
    def nodes(**options):
        events = tenant.chat().submit("essay", {"topic": "taxes"}, **options).events()
        return [(one.kind, len(one.namespace), one.node) for one in events if one.kind in ("NODE", "UPDATE")]

    told = nodes(node_events=True)

    assert told[:5] == [
        ("NODE", 0, "write"),
        ("UPDATE", 0, "write"),
        ("NODE", 0, "review"),
        ("NODE", 1, "check"),
        ("UPDATE", 1, "check"),
    ]
    assert nodes() == [one for one in told if one[0] == "UPDATE"]


def send(web, agent, **fields):
    page = web.get(f"/playground?agent={agent}")
    return web.post("/playground", data={name: field(page, name) for name in ("token", "once", "agent")} | fields)


def test_without_scripts_a_function_is_run_from_its_one_field(tenant):
    sent = send(tenant.web, "shout", **{"input.input": "quiet"}, user="ann")

    run = tenant.client.run(next(tenant.client.runs()).id).wait(60)
    assert (run.output, run.user) == ("QUIET", "ann")
    assert "QUIET" in words(tenant.web.get(sent.headers["location"]))


def test_a_session_whose_assistant_is_gone_opens_with_its_agent(tenant):
    assistant = tenant.client.create_assistant("chat")
    (chat := tenant.chat()).run(assistant.id, say("Still here."))
    tenant.client.delete_assistant(assistant.id)

    page = tenant.web.get(f"/playground?session={chat.id}")

    assert "Still here." in words(page)
    assert field(page, "agent") == "chat"


def test_bad_input_is_refused_with_its_cause_and_starts_nothing(tenant):
    for agent, fields, cause in [
        ("chat", {"message": " "}, "Write a message"),
        ("chat", {"message": "Hi", "input": '{"messages": []}'}, "has messages too"),
        ("chat", {"message": "Hi", "input": "[]"}, "JSON object"),
        ("chat", {"message": "Hi", "context": "{"}, "The context is not valid JSON"),
        ("chat", {"message": "Hi", "config": '{"configurable": {"thread_id": "x"}}'}, "thread_id"),
        ("essay", {"input.topic": "a", "input.sources": "a book"}, "field 'sources' is not valid JSON"),
        ("essay", {"input.topic": "a", "context.tone": '"rude"'}, "choose from: plain, warm"),
        ("shout", {"input.input": "a", "input": '"b"'}, "given twice"),
    ]:
        assert cause in words(send(tenant.web, agent, **fields), 400), fields
    assert list(tenant.client.runs()) == []
    for query in ("agent=nobody", "session=gone", "assistant=00000000-0000-4000-8000-000000000000"):
        assert tenant.web.get(f"/playground?{query}").status_code == 404, query


def test_a_session_that_has_not_changed_is_not_sent_again(tenant):
    def follow(after="", has=""):
        lines = tenant.web.get(
            "/playground/events", params={"session": chat.id, "after": after, "has": has}
        ).text.splitlines()
        events, ids, data = ([one[len(name) :] for one in lines if one.startswith(name)] for name in names)
        return events, ids[-1], json.loads(data[0])

    names, chat = ("event: ", "id: ", "data: "), tenant.chat()
    chat.run("chat", say("One."))
    events, cursor, frame = follow()

    assert (events[0], events[-1]) == ("frame", "rest")
    assert 'taken" d=' in frame["regions"]["drawing"][0][1]
    assert follow(cursor)[0] == ["rest"]
    chat.session.update_state({"messages": [["ai", "Edited."]]})
    keys = [key for key, _ in frame["regions"]["said"]]
    *kept, (_, added) = follow(cursor, " ".join(keys))[2]["regions"]["said"]
    assert kept == [[key] for key in keys]
    assert "Edited." in added
