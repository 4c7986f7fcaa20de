"""What Stepwell relies on in LangChain's tools and LangGraph's `ToolNode`."""

from typing import Annotated

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool, InjectedToolArg, ToolException, tool
from langchain_openai import ChatOpenAI
from langgraph.config import get_config
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.prebuilt.tool_node import INVALID_TOOL_NAME_ERROR_TEMPLATE
from pydantic import ValidationError

from stepwell_scheduler.engine import compat
from tests.engine.compat.samples import graph_of, invoke, sync_and_async


@tool
def double(number: int, secret: Annotated[str, InjectedToolArg] = "") -> int:
    """Double a number."""
    if number < 0:
        raise ToolException("negative")
    return 2 * number


@sync_and_async
async def test_a_tool_nodes_middleware_runs_once_for_a_call_and_executes_it_for_each_try(spy, awaited):
    parsed, calls, tries = spy(compat.PARSE_TOOL_CALLS), spy(*compat.RUN_TOOL_MIDDLEWARE), spy(*compat.EXECUTE_TOOL)

    async def atwice(request, execute):
        return [await execute(request), await execute(request)][1]

    node = ToolNode(
        [double], wrap_tool_call=lambda request, run: [run(request), run(request)][1], awrap_tool_call=atwice
    )
    asked = AIMessage("", tool_calls=[{"name": "double", "args": {"number": 2}, "id": "1"}])
    await invoke(graph_of(node, state=MessagesState), awaited, {"messages": [asked]})

    assert [[args[0] for args, _ in some] for some in (parsed, calls, tries)] == [[node], [node], [node, node]]
    assert compat.PARSE_TOOL_CALLS.original(*parsed[0][0])[0] == asked.tool_calls


@sync_and_async
async def test_a_tool_that_handles_its_errors_does_so_through_one_function(spy, awaited):
    calls = spy(compat.HANDLE_TOOL_ERROR)

    answer = await invoke(double.model_copy(update={"handle_tool_error": True}), awaited, {"number": -1})

    assert (answer, [type(args[0]) for args, _ in calls]) == ("negative", [ToolException])


def test_a_tool_emits_its_output_through_a_context_variable_and_knows_its_graphs_namespace():
    heard = []

    @tool
    def work(runtime: ToolRuntime) -> str:
        """Show the work."""
        token = compat.TOOL_OUTPUT_WRITER.set(heard.append)
        runtime.emit_output_delta(compat.graph_namespace(get_config()["metadata"]))
        compat.TOOL_OUTPUT_WRITER.reset(token)
        return "done"

    inner = graph_of(ToolNode([work]), state=MessagesState)
    asking = {"messages": [AIMessage("", tool_calls=[{"name": "work", "args": {}, "id": "1"}])]}
    inner.invoke(asking)
    graph_of(inner, state=MessagesState).invoke(asking)

    assert [[part.partition(":")[0] for part in namespace] for namespace in heard] == [[], ["node"]]


def test_a_tool_shows_whether_it_has_an_async_side_and_which_arguments_a_model_sees():
    class Plain(BaseTool):
        def _run(self):
            return ""

    assert [compat.is_sync_only(one) for one in (Plain(name="plain", description=""), double)] == [True, False]
    assert compat.visible_arguments(double, {"number": 1, "secret": "s"}) == {"number": 1}


def test_a_tools_arguments_can_be_checked_without_running_it():
    compat.check_arguments(double, {"number": "-1"}, None)

    with pytest.raises(ValidationError):
        compat.check_arguments(double, {"number": "many"}, None)


@sync_and_async
async def test_an_error_shows_whether_it_came_before_the_tools_own_code(awaited):
    verdicts = []
    for number in ("many", -1):
        try:
            run = compat.Hook(BaseTool, "arun" if awaited else "run").original(double, {"number": number})
            await run
        except (ValidationError, ToolException) as error:
            verdicts.append(compat.came_from_argument_check(error.with_traceback(error.__traceback__.tb_next)))

    assert verdicts == [True, False]


def test_a_tool_node_answers_a_call_of_an_unknown_tool_from_a_template():
    asked = AIMessage("", tool_calls=[{"name": "invented", "args": {}, "id": "1"}])

    answer = graph_of(ToolNode([]), state=MessagesState).invoke({"messages": [asked]})["messages"][-1]

    assert answer.content == INVALID_TOOL_NAME_ERROR_TEMPLATE.format(requested_tool="invented", available_tools="")


def test_a_model_reads_the_call_schema_of_each_tool_that_it_is_given(monkeypatch):
    read, own = [], vars(BaseTool)["tool_call_schema"].fget
    monkeypatch.setattr(BaseTool, "tool_call_schema", property(lambda one: (read.append(one.name), own(one))[1]))

    ChatOpenAI(model="gpt-5-mini", api_key="unused").bind_tools([double.model_copy(update={"name": "renamed"})])

    assert set(read) == {"renamed"}
