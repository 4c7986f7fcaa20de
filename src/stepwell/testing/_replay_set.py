"""Replays many of a deployment's runs against today's code, in parallel."""

import queue
import threading
import time
from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from stepwell import Client, Run
from stepwell.errors import (
    NotReplayable,
    PermissionDenied,
    RateLimited,
    RunNotFound,
    StepwellError,
    Unauthenticated,
    Unavailable,
    UnknownAgent,
)
from stepwell.testing._replay_process import ReplayFailed, ReplayProcess


class Verdict(StrEnum):
    """Says how the replay of one run came out."""

    SAME = "same"
    DIFFERENT = "different"
    ERROR = "error"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class RunReplay:
    """The result for one run of a set. Runs that differ, fail or are skipped for one reason have the same `cause`."""

    run: str
    agent: str
    verdict: Verdict
    seconds: float
    cause: str | None = None
    detail: str | None = None
    step: int | None = None
    node: str | None = None

    @property
    def place(self) -> str:
        """This says in words where the replay stopped, if it has a place."""
        if self.step is None:
            return "at the end" if self.verdict is Verdict.DIFFERENT else ""
        return f"at step {self.step}" + f", in the node {self.node}" * bool(self.node)


@dataclass(frozen=True)
class SetOptions:
    """Says against which code a set is replayed, and how."""

    config: Path
    agents: Collection[str]
    """The agents that the config has."""
    ignore_prompts: bool
    jobs: int
    timeout: float


def replay_set(client: Client, runs: Sequence[Run], options: SetOptions) -> Generator[RunReplay, None, None]:
    """Yield each run's result as it comes. An error that every run would meet is raised, and stops the rest."""
    waiting: queue.SimpleQueue[Run] = queue.SimpleQueue()
    results: queue.SimpleQueue[RunReplay | BaseException] = queue.SimpleQueue()
    options = replace(options, agents={run.agent for run in runs}.intersection(options.agents))
    for run in runs:
        waiting.put(run)
    workers = [_Worker(client, options) for _ in range(min(options.jobs, len(runs)))]
    try:
        for worker in workers:
            threading.Thread(target=worker.work, args=(waiting, results), daemon=True).start()
        for _ in runs:
            if isinstance(result := results.get(), BaseException):
                raise result
            yield result
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    """Fetches recordings and has its process replay them. It replaces a process that has hung or crashed."""

    def __init__(self, client: Client, options: SetOptions) -> None:
        self._client = client
        self._options = options
        self._process: ReplayProcess | None = None
        self._stopped = threading.Event()
        self._lock = threading.Lock()

    def work(self, waiting: queue.SimpleQueue[Run], results: queue.SimpleQueue[RunReplay | BaseException]) -> None:
        try:
            while not self._stopped.is_set():
                results.put(self._replay(waiting.get_nowait()))
        except queue.Empty:
            pass
        except BaseException as error:
            results.put(error)
        finally:
            self._close_process()

    def stop(self) -> None:
        with self._lock:
            self._stopped.set()
            if self._process:
                self._process.kill()

    def _replay(self, run: Run) -> RunReplay:
        start = time.monotonic()

        def result(
            verdict: Verdict,
            cause: str | None = None,
            detail: str | None = None,
            step: int | None = None,
            node: str | None = None,
        ) -> RunReplay:
            return RunReplay(run.id, run.agent, verdict, time.monotonic() - start, cause, detail or None, step, node)

        if run.agent not in self._options.agents:
            return result(Verdict.SKIPPED, f"This project has no agent {run.agent!r}")
        try:
            recording = self._fetch(run)
        except (Unavailable, Unauthenticated, PermissionDenied):
            raise
        except (NotReplayable, RunNotFound, UnknownAgent) as error:
            reason = str(error).replace(f"run {run.id}", "the run").replace(f" {run.id!r}", "")
            return result(Verdict.SKIPPED, reason[:1].upper() + reason[1:])
        except (StepwellError, TimeoutError) as error:
            return result(Verdict.ERROR, "The recording could not be read", str(error))
        try:
            replay = self._live_process().replay(recording, self._options.timeout)
        except ReplayFailed as failure:
            self._close_process()
            return result(Verdict.ERROR, failure.cause, failure.detail)
        if replay.divergence is None:
            return result(Verdict.SAME)
        verdict = Verdict.SKIPPED if replay.unrecorded else Verdict.DIFFERENT
        return result(verdict, replay.cause, replay.divergence, replay.step, replay.node)

    def _fetch(self, run: Run) -> bytes:
        while True:
            try:
                return self._client.run(run.id).recording()
            except RateLimited as error:
                if self._stopped.wait(error.retry_after):
                    raise

    def _live_process(self) -> ReplayProcess:
        options = self._options
        with self._lock:
            if self._stopped.is_set():
                raise ReplayFailed("The replays were stopped")
            self._process = self._process or ReplayProcess(options.config, options.agents, options.ignore_prompts)
            return self._process

    def _close_process(self) -> None:
        with self._lock:
            if self._process:
                self._process.close()
            self._process = None
