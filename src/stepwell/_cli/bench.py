"""`stepwell bench`."""

import asyncio
import math
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import typer

from stepwell import AsyncClient, Run, RunState
from stepwell._cli.arguments import (
    AgentName,
    AsJson,
    Input,
    Message,
    read_input,
)
from stepwell._cli.terminal import note, one_line, show, show_json, show_table
from stepwell.errors import CostBreakerOpen, QueueFull, RateLimited, StepwellError

_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
_DELETIONS_AT_ONCE = 16


def bench(
    agent: AgentName,
    text: Message = None,
    input: Input = None,
    runs: Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N", help="How many runs in all.")] = 100,
    at_once: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="How many to keep under way.")] = 10,
    json: AsJson = False,
) -> None:
    """Load an agent with real runs, and report their speed. Exits with 0 if all succeed, and 1 otherwise."""
    load = _LoadTest(agent, read_input(text, input), runs, min(at_once, runs))
    asyncio.run(load.apply())
    report = load.report()
    (show_json if json else _show)(report)
    raise typer.Exit(0 if report["succeeded"] == runs else 1)


@dataclass
class _LoadTest:
    """Submits a number of runs at a fixed concurrency, and gathers their results."""

    agent: str
    input: Any
    runs: int
    at_once: int
    prefix: str = field(default_factory=lambda: f"bench-{uuid.uuid4().hex[:12]}-")
    sessions: list[str] = field(default_factory=list)
    seconds: float = 0
    latencies_ms: list[float] = field(default_factory=list)
    endings: Counter[str] = field(default_factory=Counter)
    first_errors: dict[str, str] = field(default_factory=dict)
    steps: int = 0
    tokens: int = 0
    usd: float = 0

    async def apply(self) -> None:
        async with AsyncClient() as client:
            await client.ring()
            note(
                f"Starting {self.runs:,} real runs of {self.agent} at {client.address}, {self.at_once:,} at once. "
                "They call its models and tools, and count against budgets. Ctrl-C stops them."
            )
            try:
                start = time.perf_counter()
                await _each("Running", range(self.runs), self.at_once, lambda number: self._run(client, number))
                self.seconds = time.perf_counter() - start
            finally:
                await self._remove_sessions(client)

    async def _run(self, client: AsyncClient, number: int) -> None:
        # Noted first, since a submission that is cut off may still have landed.
        self.sessions.append(session := f"{self.prefix}{number}")
        start = time.perf_counter()
        try:
            handle = await client.submit(self.agent, self.input, session=session)
        except (QueueFull, RateLimited, CostBreakerOpen) as refusal:
            self._count(f"REFUSED ({refusal.reason})", str(refusal))
        else:
            self._record(await handle.wait(), 1000 * (time.perf_counter() - start))

    def _record(self, run: Run, milliseconds: float) -> None:
        ending = f"{run.state} ({run.reason})" if run.reason else str(run.state)
        self._count(ending, f"{run.error.type}: {run.error.message}" if run.error else "")
        self.steps += run.usage.steps
        self.tokens += run.usage.total_tokens
        self.usd += run.usage.usd
        # A run that fails at once must not make the agent look fast.
        if run.state is RunState.SUCCEEDED:
            self.latencies_ms.append(milliseconds)

    def _count(self, ending: str, error: str) -> None:
        self.endings[ending] += 1
        if error:
            self.first_errors.setdefault(ending, error)

    async def _remove_sessions(self, client: AsyncClient) -> None:
        async def remove(session: str) -> None:
            while True:
                try:
                    return await client.session(session).delete()
                except RateLimited as refusal:
                    await asyncio.sleep(refusal.retry_after or 1)

        try:
            await _each("Removing sessions", self.sessions, _DELETIONS_AT_ONCE, remove)
        except StepwellError as error:
            note(f"Some sessions may be left, with ids that begin {self.prefix}: {error}")

    def report(self) -> dict[str, Any]:
        times = sorted(self.latencies_ms)
        ranks = {name: math.ceil(percent * len(times) / 100) for name, percent in _PERCENTILES.items()}
        return {
            "agent": self.agent,
            "runs": self.runs,
            "at_once": self.at_once,
            "succeeded": len(times),
            "seconds": self.seconds,
            "runs_per_second": len(times) / self.seconds,
            "latency_ms": {name: times[rank - 1] for name, rank in ranks.items()} if times else None,
            "steps": self.steps,
            "total_tokens": self.tokens,
            "usd": self.usd,
            "endings": dict(self.endings.most_common()),
            "first_errors": self.first_errors,
        }


async def _each(label: str, items: Sequence[Any], at_once: int, work: Callable[[Any], Awaitable[None]]) -> None:
    """Work through the items behind a progress bar. The first error stops the rest, and is raised as itself."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, left = Console(stderr=True), iter(items)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task(label, total=len(items))

        async def worker() -> None:
            for item in left:
                await work(item)
                progress.advance(bar)

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(at_once):
                    workers.create_task(worker())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None


def _show(report: dict[str, Any]) -> None:
    show(f"{report['succeeded']:,} of {report['runs']:,} runs succeeded in {report['seconds']:,.1f} s.")
    rows = [("Used", f"{report['steps']:,} steps, {report['total_tokens']:,} tokens, ${report['usd']:,.4f}")]
    if latency := report["latency_ms"]:
        rows[:0] = [
            ("Throughput", f"{report['runs_per_second']:,.2f} successful runs a second"),
            ("Latency", ", ".join(f"{name} {ms:,.0f} ms" for name, ms in latency.items())),
        ]
    for place, (ending, count) in enumerate(report["endings"].items()):
        cause = f", first with {one_line(error):.200}" if (error := report["first_errors"].get(ending)) else ""
        rows.append((" " if place else "Ended", f"{count:,} {ending}{cause}"))
    show_table(rows)
