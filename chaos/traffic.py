"""Users who hold conversations through the SDK, and write down what they see."""

import asyncio
import random
from collections.abc import Callable

from chaos.allowances import Allowance
from chaos.cluster import Cluster
from chaos.history import History
from chaos.http_turns import HttpTurnDriver
from chaos.plans import TENANTS, Plan, conversation
from chaos.sessions import SessionUser
from chaos.stores import Mentions
from chaos.turns import TurnDriver

_HTTP_EVERY = 5


class Traffic:
    def __init__(self, seed: int, cluster: Cluster, history: History) -> None:
        self.runs = 0
        self.conversations: list[Conversation] = []
        self._begun = self._probes = 0
        self._seed = seed
        self._cluster = cluster
        self._history = history
        self._ended = 0
        self._progress = asyncio.Event()

    async def runs_end(self, count: int) -> None:
        """Wait until this many more runs have ended, or been given up."""
        goal = self._ended + count
        while self._ended < goal:
            self._progress.clear()
            await self._progress.wait()

    async def run(self, users: int, enough: Callable[[], bool]) -> None:
        async def user() -> None:
            while not enough():
                number, place = divmod(self._begun, len(TENANTS))
                self._begun += 1
                session = f"{TENANTS[place]}:s{number}"
                chance = random.Random(f"{self._seed}/{session}")
                held = await self._hold(conversation(session, chance, http=number % _HTTP_EVERY == 1))
                # In the background, so that an outage of the observer holds no traffic up.
                self._group.create_task(held.finish())

        async with asyncio.TaskGroup() as self._group:
            for _ in range(users):
                self._group.create_task(user())

    async def probe(self) -> None:
        """Hold a short conversation that has no need of SQL, since the users may all be waiting for it."""
        self._probes += 1
        session = f"{TENANTS[0]}:probe{self._probes}"
        held = await self._hold([Plan(session, 0, [["charge"]]), Plan(session, 1, [["delegate"]], queued=True)])
        self._group.create_task(held.finish())

    async def _hold(self, plans: list[Plan]) -> "Conversation":
        self.runs += sum(not plan.steers for plan in plans)
        self.conversations.append(held := Conversation(plans[0], self._seed, self._cluster, self._history))
        await held.hold(plans, self._count_end)
        return held

    def _count_end(self, *_: object) -> None:
        self._ended += 1
        self._progress.set()


class Conversation:
    """Takes one session through its turns and its audit, and then through its deletion or the loss of Redis."""

    def __init__(self, first: Plan, seed: int, cluster: Cluster, history: History) -> None:
        self.session = first.session
        self._seed = seed
        self._cluster = cluster
        self._history = history
        self._user = SessionUser(first, cluster, history)
        self._allowance = Allowance(first, random.Random(f"{seed}/{self.session}/budget"), cluster.clients, history)
        self._turns: list[TurnDriver] = []

    @property
    def gave_up(self) -> bool:
        return any(turn.gave_up for turn in self._turns)

    async def hold(self, plans: list[Plan], on_end: Callable[..., None] = lambda *_: None) -> None:
        following, before_steered = [], 0
        for plan in plans:
            if not plan.steers:
                before_steered = len(following)
            if not plan.queued:
                await asyncio.gather(*following)
            elif plan.steers:
                # It would overtake any run that is still queued.
                await asyncio.gather(*following[:before_steered])
            chance, previous = random.Random(f"{self._seed}/{plan.name}"), self._turns[-1] if self._turns else None
            driver = HttpTurnDriver if plan.http else TurnDriver
            self._turns.append(driver(plan, chance, self._cluster, self._history, self._allowance, self._user))
            if self.gave_up or not await self._turns[-1].submit(previous):
                self._turns[-1].gave_up = True
                on_end()
                break
            following.append(asyncio.create_task(self._turns[-1].follow(following.copy())))
            following[-1].add_done_callback(on_end)
        await asyncio.gather(*following)

    async def finish(self) -> None:
        chance, last = random.Random(f"{self._seed}/{self.session}/end"), self._turns[-1]
        await self._user.idle(chance.choice(["", "archived"]), "read")
        for turn in self._turns:
            if not turn.gave_up:
                await turn.audit(last=turn is last)
        if chance.random() < 0.25 and not self.gave_up:
            async with last.patiently("deleting"):
                await self._user.delete(chance.choice(["", "moving", "moving", "archived"]))

    async def inspect(self, when: str, mentions: Mentions) -> None:
        async with self._turns[-1].patiently(f"reading {when} the loss of Redis"):
            await (self._user.look_for_remains(mentions) if self._user.is_deleted else self._user.read_all(when))
            await self._user.search()

    async def go_on(self) -> None:
        """Send the last request again, and then a new message, now that Redis has been lost."""
        if not self._user.is_deleted:
            await self.hold([Plan(self.session, len(self._turns), [["charge"]], first="repeat", after_loss=True)])
            if not self.gave_up:
                await self._turns[-1].audit(last=self._allowance.outlives_redis)
