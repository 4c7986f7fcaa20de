"""The client's calls that submit or cancel many runs."""

from collections.abc import Iterable, Mapping
from typing import Any

from stepwell._client.connection import Connection
from stepwell._client.encoding import to_enum
from stepwell._client.runs import AsyncRunHandle
from stepwell._client.submission import submit_request
from stepwell.errors import InvalidArgument
from stepwell.v1 import run_pb2, scheduler_pb2


class BulkRunMethods:
    """Gives the client its methods that act on many runs in one call."""

    _connection: Connection

    async def submit_batch(self, runs: Iterable[Mapping[str, Any]]) -> list[AsyncRunHandle]:
        """Queue up to 1,000 runs, and return their handles in order. Each mapping holds the arguments of `submit`.

        All are checked before any is stored, and an error names its member, as `runs[2]`. If one cannot be stored, as
        when the queue is full, those before it stay. Give each a `request_id`, and the batch is safe to submit again.
        """
        request = scheduler_pb2.SubmitRunsRequest(runs=_requests(runs))
        reply = await self._connection.call(request, scheduler_pb2.SubmitRunsResponse)
        return [AsyncRunHandle(self._connection, run.id, run.session_id) for run in reply.runs]

    async def cancel_runs(
        self, ids: Iterable[str] = (), *, states: Iterable[str] = (), session: str | None = None, rollback: bool = False
    ) -> list[str]:
        """Cancel runs by their ids or by their states, and return the ids of those that were cancelled.

        Args:
            ids: Up to 1,000 runs. Any that are missing or have ended are passed over.
            states: In place of `ids`, any of "queued", "running" and "paused".
            session: Only the runs of this session.
            rollback: As in a run's `cancel`.
        """
        if session == "":
            raise InvalidArgument("the session's id is empty; name one, or leave it out to reach every session")
        request = scheduler_pb2.CancelRunsRequest(
            run_ids=_listed(ids),
            states=[to_enum("states", run_pb2.RunState, state) for state in _listed(states)],
            session_id=session or "",
            rollback=rollback,
        )
        return list((await self._connection.call(request, scheduler_pb2.CancelRunsResponse)).run_ids)


def _listed(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _requests(runs: Iterable[Mapping[str, Any]]) -> list[scheduler_pb2.SubmitRunRequest]:
    """A batch often comes from a file, so its names and types are checked."""
    # Imported here, so that the command line starts no slower.
    from pydantic import ValidationError, validate_call

    checked, requests = validate_call(submit_request), []
    for index, arguments in enumerate(runs):
        try:
            if not isinstance(arguments, Mapping):
                raise InvalidArgument("it must be a mapping, with an agent and an input")
            requests.append(checked(**arguments))
        except ValidationError as error:
            problem = error.errors()[0]
            raise InvalidArgument(f"runs[{index}]: {problem['loc'][0]}: {problem['msg'].lower()}") from None
        except InvalidArgument as error:
            raise type(error)(f"runs[{index}]: {error}") from None
    return requests
