"""Agents that stop in each of the ways that a person can repair."""

import operator
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from probe import agate, note


class State(TypedDict, total=False):
    notes: Annotated[list, operator.add]
    mended: bool


def name(state):
    return {"notes": [interrupt("What is your <b>name</b>?")]}


def age(state):
    return {"notes": [interrupt({"field": "age"})]}


def city(state):
    return {"notes": [interrupt("Which city?")]}


def crack(state):
    note("tries")
    if not state.get("mended"):
        raise ValueError("it is not mended")
    return {"notes": ["whole"]}


async def first(state):
    await agate("first")
    return {"notes": ["first"]}


def second(state):
    return {"notes": ["second"]}


def greet(state, config, runtime):
    crack(state)
    return {"notes": [runtime.context["tone"], config["configurable"]["model"]]}


def embed(texts):
    return [[1.0 + text.count("tea"), 1.0 + text.count("cat")] for text in texts]


def chain(*nodes):
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__)


form = chain(name, age).add_node(city).add_edge("name", "city").compile()
fragile = chain(crack).compile()
slow = chain(first, second).compile()
greeter = chain(second, greet).compile()
