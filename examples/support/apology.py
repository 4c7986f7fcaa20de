"""Drafts an apology in three model calls, and asks a person before it is sent. One node does all that."""

import os
import random
from typing import TypedDict

from langchain.chat_models import init_chat_model
from langchain_core.messages import BaseMessage
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from stepwell.testing import ScriptedChatModel

PARTS = {
    "greeting": ["Dear customer,", "Hello,", "Good day,"],
    "apology": ["We are sorry that it is late.", "Please forgive the delay.", "It should have reached you by now."],
    "farewell": ["Yours, the shop", "With best wishes", "Thank you for your patience"],
}


class Letter(TypedDict, total=False):
    complaint: str
    sent: str


def offline(messages: list[BaseMessage]) -> str:
    """Stands in for a model, and like one, seldom says the same thing twice."""
    return random.choice(next(texts for part, texts in PARTS.items() if part in messages[-1].text))


model = init_chat_model(name) if (name := os.environ.get("STEPWELL_MODEL")) else ScriptedChatModel(offline)


def write(letter: Letter) -> Letter:
    prompts = (f"Write only the {part} of a short reply to this complaint: {letter['complaint']}" for part in PARTS)
    draft = " ".join(model.invoke(prompt).text for prompt in prompts)
    # After the answer, LangGraph runs this node again from its first line.
    return {"sent": draft if interrupt(draft) else ""}


graph = StateGraph(Letter).add_node(write).add_edge(START, "write").compile()
