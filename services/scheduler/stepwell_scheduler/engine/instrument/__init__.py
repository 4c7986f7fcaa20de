"""Wraps the entry points of LangGraph, LangChain, httpx and asyncio. They change only inside a run or a replay."""

from stepwell_scheduler.engine.instrument.embeddings import instrument_embeddings
from stepwell_scheduler.engine.instrument.graphs import instrument_graphs
from stepwell_scheduler.engine.instrument.idle_timeouts import instrument_idle_timeouts
from stepwell_scheduler.engine.instrument.models import instrument_models
from stepwell_scheduler.engine.instrument.queues import instrument_queues
from stepwell_scheduler.engine.instrument.retries import instrument_retries
from stepwell_scheduler.engine.instrument.tasks import instrument_tasks
from stepwell_scheduler.engine.instrument.threads import instrument_threads
from stepwell_scheduler.engine.instrument.tools import instrument_tools
from stepwell_scheduler.engine.loopback import instrument_sdk
from stepwell_scheduler.engine.sdk_usage import instrument_sdk_usage
from stepwell_scheduler.engine.sdks.google import instrument_google
from stepwell_scheduler.engine.sdks.openai_streams import instrument_openai
from stepwell_scheduler.engine.sdks.transport import instrument_http


def instrument() -> None:
    """Install every wrapper. It is safe to repeat."""
    instrument_embeddings()
    instrument_google()
    instrument_graphs()
    instrument_http()
    instrument_idle_timeouts()
    instrument_models()
    instrument_openai()
    instrument_queues()
    instrument_retries()
    instrument_sdk()
    instrument_sdk_usage()
    instrument_tasks()
    instrument_threads()
    instrument_tools()
