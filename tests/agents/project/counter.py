import os
from pathlib import Path

from stepwell.tools import tool


def note(name):
    with Path(os.environ["PROBE_DIR"], name).open("a") as file:
        file.write(".")


@tool(effect="read")
def price(name: str) -> dict:
    """Find a price."""
    note(name)
    return {"cents": 5}


@tool
def pay(name: str, cents: int) -> str:
    """Pay."""
    note(name)
    return f"paid {cents}"
