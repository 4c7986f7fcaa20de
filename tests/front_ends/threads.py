"""A thread as a client of the protocol sees one."""

import contextlib
import json
import uuid

CHANNELS = ["values", "updates", "messages", "tools", "lifecycle", "input", "custom"]
ENDS = ("completed", "failed", "interrupted")


def say(text, **fields):
    return {"messages": [{"type": "human", "content": text, **fields}]}


def data_of(events, method, namespace=()):
    return [
        one["params"]["data"] for one in events if (one["method"], one["params"]["namespace"]) == (method, [*namespace])
    ]


def status_of(event):
    return event["params"]["data"]["event"] if data_of([event], "lifecycle") else None


def until_end(events):
    """The events up to the next end of a run."""
    taken = []
    for event in events:
        taken.append(event)
        if status_of(event) in ENDS:
            return taken
    raise AssertionError(f"the stream ended after {taken}")


class Thread:
    def __init__(self, http, id=None):
        self.http, self.id = http, id or str(uuid.uuid4())

    def send(self, method, id=1, **params):
        return self.http.post(f"/threads/{self.id}/commands", json={"id": id, "method": method, "params": params})

    def start(self, agent, input, **params):
        answer = self.send("run.start", assistant_id=agent, input=input, **params).json()
        assert answer["type"] == "success", answer
        return answer

    def respond(self, interrupt_id, response):
        return self.send("input.respond", interrupt_id=interrupt_id, namespace=[], response=response).json()

    @contextlib.contextmanager
    def events(self, channels=CHANNELS, **options):
        body = {"channels": channels, **options}
        with self.http.stream("POST", f"/threads/{self.id}/stream/events", json=body) as response:
            assert response.status_code == 200, response.read()
            yield (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))

    def replay(self, **options):
        with self.events(**options) as events:
            return until_end(events)
