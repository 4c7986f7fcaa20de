"""Writes that note their start and end in a ledger. The gateway hosts two of them."""

import asyncio
import contextlib
import os
import time
from pathlib import Path

from stepwell.tools import tool


@contextlib.contextmanager
def noted(name, order):
    def note(event):
        with Path(os.environ["LEDGER"]).open("a") as ledger:
            ledger.write(f"{event} {name} {order} {os.getpid()}\n")

    note("began")
    yield
    note("ended")


@tool
async def ship(order: str, seconds: float) -> str:
    """Send the goods."""
    with noted("ship", order):
        await asyncio.sleep(seconds)
    return "done"


@tool
def stamp(order: str, seconds: float) -> str:
    """Print a label."""
    with noted("stamp", order):
        time.sleep(seconds)
    return "done"
