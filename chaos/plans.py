"""What each message asks the agent to do, and what its client does meanwhile. All of it follows from the seed."""

import json
import random
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from stepwell._wire.ids import derive_run_id

WRITES = ("charge", "email", "refund", "delegate", "escalate", "wire", "ship", "recall", "invoice", "quote", "offer")
NEED_APPROVAL = ("refund", "escalate", "recall", "offer")
DRAFTERS = ("quote", "offer")
"""These call the model and then make a write, in one node. Each has a step to itself."""
DRAFT = "/draft"
"""After a drafter's order, this names its model call."""
TENANTS = ("east", "west")
CALL_TOKENS = 100_000
"""What a whole model call costs, and `budgets.reply_allowance`. Beside it, a request's size is small change."""
_STEPS = [
    *(["charge"], ["charge"], ["email"], ["reserve"], ["ask"]),
    *(["charge", "email"], ["email", "charge", "email"], ["charge", "reserve"], ["email", "ask"], ["ask", "ask"]),
    *(["refund"], ["delegate"], ["escalate"], ["delegate", "escalate"], ["refund", "delegate"], ["escalate", "ask"]),
    *(["wire"], ["wire", "charge"], ["ship"], ["recall"], ["ship", "recall"], ["ship", "ask"]),
    *(["quote"], ["quote"], ["offer"]),
]
_PLACES = ("moving", "archived", "archived")
_FIRST_ACTIONS = ("message", "message", "repeat", "search")


@dataclass(frozen=True)
class Plan:
    """One turn of a session. It is also the text of the user's message, which is how the model learns it."""

    session: str
    """A tenant and a session's id, as in "east:s1". Each tenant has a session and a user of that id."""
    turn: int
    steps: list[list[str]] = field(default_factory=list)
    """The tools that each of the model's replies calls. One more reply ends the turn."""
    fails: bool = False
    """The model raises an error in place of the last reply."""
    timeout: float | None = None
    cancel_after: int | None = None
    """How many events the client watches before it cancels the run. `pause_after` is alike."""
    pause_after: int | None = None
    queued: bool = False
    """The client does not wait for the earlier turns to end."""
    meets: str = ""
    """The client leaves the session idle until it is "moving" or "archived"."""
    first: str = "message"
    """What it does then. A "repeat" of the last request, or a "search", comes before the message."""
    retried: str = ""
    """The run fails once, after a write. The client retries it when the session is "moving" or "archived"."""
    searched: bool = False
    """The client searches for the run as soon as it has ended."""
    after_loss: bool = False
    """Redis has lost everything since the turn before."""
    steers: bool = False
    """It is sent to the run of the turn before. Its own run, if it comes to one, only replies."""
    durability: str | None = None
    """With "sync" its graph waits for each commit. By default its commits run ahead."""
    http: bool = False
    """Its user sends it, watches it and answers it through the HTTP API."""

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(**json.loads(text))

    @property
    def text(self) -> str:
        return json.dumps(asdict(self))

    @property
    def tenant(self) -> str:
        return self.session.rpartition(":")[0]

    @property
    def session_id(self) -> str:
        return self.session.rpartition(":")[2]

    @property
    def name(self) -> str:
        return f"{self.session}/{self.turn}"

    @property
    def request_id(self) -> str:
        return f"turn-{self.turn}"

    @property
    def own_run_id(self) -> str:
        """A steer that joins another run's conversation has this as its message's id."""
        return derive_run_id(self.tenant, self.session_id, self.request_id)

    def calls(self, step: int) -> list[tuple[str, str]]:
        """Each tool of a step with its order, a name that no other call has."""
        tools = self.steps[step] if step < len(self.steps) else []
        return [(tool, f"{self.name}/{step}.{index}") for index, tool in enumerate(tools)]

    def reply(self, step: int) -> str:
        return f"{self.name}/{step} is what I am working on now"


def version_variables(number: int) -> dict[str, str]:
    """Give the settings with which a scheduler serves this version of both agents."""
    return {f"STEPWELL_AGENTS__{agent}__VERSION": f"v{number}" for agent in ("CLERK", "DEPUTY")}


def draft_of(order: str) -> str:
    return f"{order}{DRAFT} is what I propose"


def answer_to(question: str) -> str:
    return f"yes to {question}"


def result_of(tool: str, order: str) -> str:
    """What a tool returns when all goes well."""
    return f"{order} {answer_to(f'{order}?')}, {answer_to(f'{order}??')}" if tool == "ask" else f"{order} done"


def conversation(session: str, chance: random.Random, *, http: bool = False) -> list[Plan]:
    """The last turn is never disturbed, so it shows whether the others have left the session fit for use."""
    turns = chance.randint(3, 6)
    plans = []
    for turn in range(turns):
        disruptions = [
            {"cancel_after": chance.randint(1, 14)},
            {"pause_after": chance.randint(1, 14)},
            {"timeout": round(chance.uniform(0.1, 1), 2)},
            {"fails": True},
            {"retried": chance.choice(_PLACES)},
            {},
        ]
        (disruption,) = chance.choices(disruptions, [15, 6, 5, 4, 8, 62]) if turn < turns - 1 else [{}]
        steps = chance.choices(_STEPS, k=chance.randint(0, 3))
        if "retried" in disruption:
            steps.insert(chance.randint(0, len(steps)), ["invoice"])
        # A run cannot be retried once the next has begun.
        timing = {"queued": chance.random() < 0.55 and not (plans and plans[-1].retried)}
        if turn and not timing["queued"] and chance.random() < 0.8:
            timing |= {"meets": chance.choice(_PLACES), "first": chance.choice(_FIRST_ACTIONS)}
        options = {"searched": chance.random() < 0.25, "durability": chance.choice([None, None, "sync"])}
        plans.append(Plan(session, turn, steps, **options, **timing, **disruption))
    return list(map(_by_http, plans)) if http else _with_steers(plans, chance)


def _by_http(plan: Plan) -> Plan:
    """That API has no timeout and no request id, and a queued message of its would cancel a paused run."""
    return replace(plan, http=True, queued=False, timeout=None, first=plan.first.replace("repeat", "message"))


def _with_steers(plans: list[Plan], chance: random.Random) -> list[Plan]:
    steered = []
    for plan in plans[:-1]:
        (count,) = chance.choices([0, 1, 2], [70, 20, 10]) if not plan.retried else [0]
        steered += [plan, *[Plan(plan.session, 0, queued=True, steers=True)] * count]
    return [replace(plan, turn=turn) for turn, plan in enumerate([*steered, plans[-1]])]
