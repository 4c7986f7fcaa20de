"""The versions of agents."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import auto

from stepwell._client.results import NamedEnum


class VersionState(NamedEnum):
    """Says which runs a version takes.

    CURRENT takes new runs, and SERVING only those that began on it. RESTARTING has lost its last scheduler in a crash,
    and its runs wait for one. No scheduler serves one that is GONE.
    """

    CURRENT = auto()
    SERVING = auto()
    RESTARTING = auto()
    GONE = auto()


@dataclass(frozen=True, slots=True)
class AgentVersion:
    """Describes one version of an agent, and how its runs have fared.

    Attributes:
        deploy_time: When it was last deployed, unless it is gone or only kept schedulers serve it.
        schedulers: The names of its schedulers, which only an operator gets.
        unfinished_runs: Its runs that are queued, running or paused, however old they are.
        failure_rate: Of its runs that succeeded or failed, the share that failed.
        mean_usd: The mean cost of those runs.
        median_latency: How long the runs that succeeded were running, without pauses and time in the queue.
    """

    agent: str
    version: str
    state: VersionState | None
    deploy_time: datetime | None
    scheduler_count: int
    schedulers: list[str]
    unfinished_runs: int
    succeeded_runs: int
    failed_runs: int
    failure_rate: float | None
    mean_usd: float | None
    median_latency: timedelta | None
    p95_latency: timedelta | None


@dataclass(frozen=True, slots=True)
class VersionChange:
    """Records a run's move to the current version of its agent, since no scheduler served its own."""

    from_version: str
    to_version: str
    change_time: datetime
