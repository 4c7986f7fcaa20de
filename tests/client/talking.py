"""What the tests of the SDK and the CLI share. Their `stepwell` fixtures serve `project/`."""

from pathlib import Path

from tests.support.waiting import until

CONFIG = Path(__file__).parent / "project" / "stepwell.toml"
NO_RUN = "00000000-0000-4000-8000-000000000000"


def saying(text):
    return {"messages": [{"role": "user", "content": text}]}


def texts(values):
    return [message["content"] for message in values["messages"]]


def running(run):
    until(lambda: run.get().state == "RUNNING")
    return run


def paying(client, gate):
    """A run whose write has begun, and lasts until the gate exists."""
    run = client.submit("chat", saying(f"pay {gate}"))
    until(run.calls)
    return run
