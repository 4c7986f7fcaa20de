import asyncio
import subprocess
import sys

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, message_chunk_to_message
from pydantic import BaseModel

from stepwell.testing import ScriptedChatModel, tool_call


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


class Person(BaseModel):
    name: str
    age: int


def joined(pieces):
    return message_chunk_to_message(sum(pieces[1:], pieces[0]))


@pytest.fixture(params=["invoke", "ainvoke", "stream", "astream"])
def ask(request):
    async def ask(model, messages="Hello"):
        match request.param:
            case "invoke":
                return model.invoke(messages)
            case "ainvoke":
                return await model.ainvoke(messages)
            case "stream":
                return joined(list(model.stream(messages)))
        return joined([piece async for piece in model.astream(messages)])

    return ask


@pytest.mark.parametrize("text", ["", "one", "  two\twords \n", "[bold]é 日本"])
async def test_text_comes_back_exactly(ask, text):
    assert (await ask(ScriptedChatModel([text]))).content == text


async def test_tool_calls_keep_their_arguments_and_get_new_ids(ask):
    model = ScriptedChatModel([[tool_call("find", name="Zoë", id=2**63 - 1), tool_call("ping")]])
    first, second = await ask(model), await ask(model)

    assert [(call["name"], call["args"]) for call in first.tool_calls] == [
        ("find", {"name": "Zoë", "id": 2**63 - 1}),
        ("ping", {}),
    ]
    assert len({call["id"] for call in first.tool_calls + second.tool_calls}) == 4


async def test_a_message_keeps_its_own_ids_usage_and_metadata(ask):
    usage = {"input_tokens": 70, "output_tokens": 7, "total_tokens": 77}
    given = AIMessage(
        "Let me see",
        id="m1",
        tool_calls=[{"name": "find", "args": {}, "id": "same"}],
        usage_metadata=usage,
        additional_kwargs={"mood": "calm"},
    )
    reply = await ask(ScriptedChatModel([given]))

    assert (reply.id, reply.tool_calls[0]["id"], reply.usage_metadata) == ("m1", "same", usage)
    assert (reply.content, reply.additional_kwargs) == ("Let me see", {"mood": "calm"})


async def test_changing_a_reply_leaves_the_script_alone(ask):
    for reply in tool_call("find", tags=["a"]), AIMessage("", tool_calls=[tool_call("find", tags=["a"])]):
        model = ScriptedChatModel([reply])
        first = await ask(model)
        first.tool_calls[0]["args"]["tags"].append("b")
        second = await ask(model)

        assert second.tool_calls[0]["args"] == {"tags": ["a"]}
        assert second.id != first.id


async def test_usage_is_counted_once_and_the_same_every_way(ask):
    reply = await ask(ScriptedChatModel(["four words in all"]), "x" * 40)

    assert reply.usage_metadata == {"input_tokens": 11, "output_tokens": 5, "total_tokens": 16}


async def test_an_exception_is_raised(ask):
    with pytest.raises(ConnectionError, match="overloaded"):
        await ask(ScriptedChatModel([ConnectionError("overloaded")]))


async def test_a_function_sees_the_messages(ask):
    model = ScriptedChatModel(lambda messages: messages[-1].text.upper(), delay=0.001, token_delay=0.001)

    assert (await ask(model, "say it back")).content == "SAY IT BACK"


def test_the_messages_alone_pick_the_reply():
    model = ScriptedChatModel(["first", "second"])
    midway = [HumanMessage("a"), AIMessage("x"), ToolMessage("y", tool_call_id="1")]

    assert model.invoke(midway).content == model.invoke(midway).content == "second"
    assert model.invoke([*midway, AIMessage("z"), HumanMessage("b")]).content == "first"
    with pytest.raises(IndexError, match="needs reply number 3, and the script has 2"):
        model.invoke([*midway, AIMessage("z")])


def test_a_wrong_script_or_reply_is_named():
    with pytest.raises(TypeError, match="a list of replies or a function, not a str"):
        ScriptedChatModel("hello")
    with pytest.raises(TypeError, match="not None"):
        ScriptedChatModel(lambda _: None).invoke("Hello")


@pytest.mark.parametrize("delays", [{"delay": 3600}, {"token_delay": 3600}])
async def test_a_delay_holds_the_reply_and_not_the_loop(delays):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.05):
            async for _ in ScriptedChatModel(["two words"], **delays).astream("Hello"):
                pass


async def test_an_agent_streams_words_and_concurrent_runs_do_not_mix():
    agent = create_agent(ScriptedChatModel([tool_call("add", a=2, b=3), "It is five."], delay=0.001), [add])

    async def run():
        stream = agent.astream({"messages": "Sum?"}, stream_mode="messages")
        return [message.content async for message, _ in stream if message.content]

    assert await asyncio.gather(*(run() for _ in range(5))) == [["5", "It ", "is ", "five."]] * 5


def test_structured_output_comes_from_a_call_named_for_the_schema():
    model = ScriptedChatModel([tool_call("Person", name="Ada", age=36)])
    ada = Person(name="Ada", age=36)

    assert model.with_structured_output(Person).invoke("Who?") == ada
    assert create_agent(model, response_format=Person).invoke({"messages": "Who?"})["structured_response"] == ada


def test_a_deep_agent_follows_the_script():
    model = ScriptedChatModel([tool_call("write_file", file_path="/note.txt", content="milk"), "Noted."])
    state = create_deep_agent(model).invoke({"messages": "Note milk"})

    assert state["messages"][-1].content == "Noted."
    assert "milk" in state["files"]["/note.txt"]["content"]


@pytest.mark.parametrize(
    ("name", "unwanted"), [("ScriptedChatModel", "stepwell._dev"), ("Deployment", "langchain_core")]
)
def test_one_export_does_not_load_the_dependencies_of_the_other(name, unwanted):
    code = f"import sys; from stepwell.testing import {name}; assert {unwanted!r} not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
