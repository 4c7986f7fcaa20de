"""Small graphs of plain LangGraph, in which no run of Stepwell's takes part."""

import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph

THREAD = {"configurable": {"thread_id": "t"}}


class Log(TypedDict):
    log: Annotated[list, operator.add]


def graph_of(node, saver=None, state=Log, **options):
    return StateGraph(state).add_node("node", node, **options).add_edge(START, "node").compile(checkpointer=saver)


def failing_once():
    errors = [ValueError()]

    def node(state):
        if errors:
            raise errors.pop()
        return {"log": ["done"]}

    return node


async def invoke(runnable, awaited, *args, **options):
    return await runnable.ainvoke(*args, **options) if awaited else runnable.invoke(*args, **options)


sync_and_async = pytest.mark.parametrize("awaited", [False, True])
