"""Puts Stepwell between a graph and LangChain's entry points. It acts only inside a run or a replay."""

from stepwell_scheduler.engine.instrument.graphs import instrument_graphs
from stepwell_scheduler.engine.instrument.models import instrument_models
from stepwell_scheduler.engine.instrument.queues import instrument_queues
from stepwell_scheduler.engine.instrument.retries import instrument_retries
from stepwell_scheduler.engine.instrument.threads import instrument_threads
from stepwell_scheduler.engine.instrument.tools import instrument_tools
from stepwell_scheduler.engine.loopback import instrument_sdk
from stepwell_scheduler.storage.ids import instrument_ids


def instrument() -> None:
    """Safe to repeat."""
    instrument_graphs()
    instrument_ids()
    instrument_models()
    instrument_queues()
    instrument_retries()
    instrument_sdk()
    instrument_threads()
    instrument_tools()
