"""Submits and cancels many runs in one request. Each run passes the checks of the RPC that takes one."""

import contextlib
import copy
import itertools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from grpc import StatusCode

from stepwell._wire.names import name_of
from stepwell._wire.paging import MAX_PAGE_SIZE, pages
from stepwell.errors import InvalidArgument, RunNotFound, StepwellError, WrongRunState
from stepwell.v1 import run_pb2
from stepwell.v1 import scheduler_pb2 as pb
from stepwell.v1.run_pb2 import Run
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.reader import UNDER_WAY
from stepwell_scheduler.app.runs import Batch
from stepwell_scheduler.app.segments import find_segment

T = TypeVar("T")

MAX_RUNS = 1000
_UNFINISHED = (*UNDER_WAY, run_pb2.RUN_STATE_PAUSED)


class _Target(NamedTuple):
    """A run to cancel. With a segment, that is only while it is queued or running in that one."""

    run_id: str
    segment: int


async def submit_runs(client: ClientCall, requests: Sequence[pb.SubmitRunRequest]) -> list[Run]:
    return await submit_batch(
        client, requests, lambda own, request, batch: own.ask(own.api.runs.submit, request, batch=batch)
    )


async def submit_batch(
    client: ClientCall,
    members: Sequence[T],
    check: Callable[[ClientCall, T, Batch], Awaitable[object]],
    *,
    takes_back: bool = False,
) -> list[Run]:
    """Have `check` add each member to a batch, and store them in order once all have passed.

    `takes_back` is for a client with no request ids: if one cannot be stored, those before it are cancelled.
    """
    if not 1 <= len(members) <= MAX_RUNS:
        raise InvalidArgument(f"runs has {len(members):,} members; a batch takes from 1 to {MAX_RUNS:,}")
    batch, runs = Batch(), list[Run]()
    for index, member in enumerate(members):
        with _naming(index):
            # A call counts once against the tenant's rate, and so does each copy of one that has asked nothing yet.
            await check(copy.copy(client), member, batch)
    try:
        for index, store in enumerate(batch):
            with _naming(index):
                runs.append(await store())
    except StepwellError:
        with contextlib.suppress(StepwellError):
            for run in runs if takes_back else ():
                await client.api.runs.cancel(pb.CancelRunRequest(run_id=run.id), client.caller)
        raise
    return runs


async def cancel_runs(client: ClientCall, request: pb.CancelRunsRequest, *, by_segment: bool = False) -> list[str]:
    """Give the ids of the runs that were cancelled. `by_segment` reads each id as that of one segment alone."""
    if bool(request.run_ids) == bool(request.states):
        raise InvalidArgument("give either run_ids or states, to say which runs to cancel")
    targets = await (_by_state(client, request) if request.states else _by_id(client, request, by_segment))
    runs, cancelled = client.api.runs, []
    # Every run is told before any is waited for, so that none gets its turn meanwhile.
    for run_id, segment in targets:
        with contextlib.suppress(RunNotFound, WrongRunState):
            one = pb.CancelRunRequest(run_id=run_id, rollback=request.rollback)
            await client.ask(runs.begin_cancel, one, segment=segment)
            cancelled.append(run_id)
    for run_id in cancelled if request.rollback else ():
        with contextlib.suppress(RunNotFound, WrongRunState):
            await runs.finish_rollback(run_id, client.caller)
    return cancelled


async def _by_id(client: ClientCall, request: pb.CancelRunsRequest, by_segment: bool) -> list[_Target]:
    if len(request.run_ids) > MAX_RUNS:
        raise InvalidArgument(f"run_ids has {len(request.run_ids):,} members; the limit is {MAX_RUNS:,}")
    found: dict[_Target, Run] = {}
    for id in dict.fromkeys(request.run_ids):
        with contextlib.suppress(RunNotFound):
            segment, read = await find_segment(client, id, request.session_id or None)
            run = read.run.run
            is_open = (
                run.state in UNDER_WAY and run.segment == segment.number if by_segment else run.state in _UNFINISHED
            )
            # A rollback that was cut off is finished by its repeat.
            if is_open or (request.rollback and read.run.undone):
                found[_Target(run.id, segment.number if by_segment else 0)] = run
    return _newest_first(found)


async def _by_state(client: ClientCall, request: pb.CancelRunsRequest) -> list[_Target]:
    for state in set(request.states).difference(_UNFINISHED):
        name = name_of(run_pb2.RunState.DESCRIPTOR, state) or state
        raise InvalidArgument(f"states has {name}; choose from: queued, running, paused")
    found: dict[_Target, Run] = {}
    takes_paused = run_pb2.RUN_STATE_PAUSED in request.states
    # In the order of a run's life, so that one that moves on meanwhile is still met.
    for state in sorted(set(request.states)):
        listing = pb.ListRunsRequest(session_id=request.session_id, state=state, page_size=MAX_PAGE_SIZE)
        listed = [page.runs async for page in pages(lambda one: client.ask(client.api.runs.search, one), listing)]
        for run in itertools.chain(*listed):
            if not run.parent_run_id:
                found[_Target(run.id, 0 if takes_paused else run.segment)] = run
    return _newest_first(found)


def _newest_first(found: dict[_Target, Run]) -> list[_Target]:
    """A session's queue is then cancelled from its back, and no run starts on its way out."""
    return sorted(found, key=lambda target: found[target].create_time.ToMicroseconds(), reverse=True)


@contextlib.contextmanager
def _naming(index: int) -> Iterator[None]:
    try:
        yield
    except StepwellError as error:
        # It is the member that is wrong, and not the batch that is missing.
        if error.code == StatusCode.NOT_FOUND:
            raise InvalidArgument(f"runs[{index}]: {error}") from None
        error.args = (f"runs[{index}]: {error}",)
        raise
