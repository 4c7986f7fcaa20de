"""A run's events as a task's stream."""

import asyncio
import contextlib
import json
from collections.abc import AsyncGenerator, Iterator, Sequence

from a2a.types import a2a_pb2 as a2a

from stepwell._concurrency.backoff import backoffs
from stepwell.errors import Unavailable
from stepwell.v1 import run_pb2
from stepwell.v1.run_pb2 import Event, Run
from stepwell.v1.scheduler_pb2 import WatchRunRequest
from stepwell_scheduler.a2a_api.tasks import ARTIFACT, as_task, has_ended, status_update
from stepwell_scheduler.app.client_call import ClientCall

_LONGEST_POLL_SECONDS = 2.0


async def stream_task(
    client: ClientCall, run: Run, length: int | None = None, *, waits_out_pause: bool = False
) -> AsyncGenerator[a2a.StreamResponse, None]:
    """Give the task as it is, and then its changes until it next pauses or ends."""
    task, segment, cursor = await as_task(client, run, length), run.segment, 0
    yield a2a.StreamResponse(task=task)
    is_paused = run.state == run_pb2.RUN_STATE_PAUSED
    if has_ended(run) or (is_paused and not waits_out_pause):
        # Many clients look only for this, to know how a stream has ended.
        yield status_update(task, task.status)
        return
    if is_paused:
        segment, cursor = segment + 1, await _until_continued(client, run)
    draft, is_working = _Draft(task), run.state == run_pb2.RUN_STATE_RUNNING
    watch = client.stream(client.api.runs.watch, WatchRunRequest(run_id=run.id, after_sequence=cursor))
    async with contextlib.aclosing(watch) as responses:
        async for response in responses:
            for event in (one for one in response.events if one.segment >= segment):
                if event.state == run_pb2.RUN_STATE_RUNNING and not is_working:
                    is_working = True
                    yield status_update(task, a2a.TaskStatus(state=a2a.TASK_STATE_WORKING))
                for update in draft.after(event):
                    yield update
            if response.HasField("run"):
                stopped = await as_task(client, response.run, 0)
                for update in draft.finish([part for artifact in stopped.artifacts for part in artifact.parts]):
                    yield update
                yield status_update(task, stopped.status)


async def _until_continued(client: ClientCall, paused: Run) -> int:
    """Give the sequence of the pause, or 0 if it was over at once. Nobody holds a paused run, so this polls."""
    host, cursor = client.api.host, 0
    for pause in backoffs(first=0.05, longest=_LONGEST_POLL_SECONDS):
        stored = (await client.read_run(paused.id)).run
        if (stored.run.state, stored.run.segment) != (paused.state, paused.segment):
            break
        cursor = stored.last_sequence
        await asyncio.sleep(pause)
        if host.closing.is_set():
            raise Unavailable("this scheduler is stopping; call again")
        await host.access.confirm(client.caller)
    # A pause can last for days.
    await client.renew()
    return cursor


class _Draft:
    """Shows the newest model call's text as the task's artifact, until the run's reply takes its place."""

    def __init__(self, task: a2a.Task) -> None:
        self._task = task
        self._step = ""
        self._seen: set[str] = set()
        self._pieces: list[str] = []

    def after(self, event: Event) -> Iterator[a2a.StreamResponse]:
        if event.kind == run_pb2.EVENT_KIND_TOKEN:
            if event.step_id not in self._seen:
                self._seen.add(event.step_id)
                self._step, self._pieces = event.step_id, []
            if event.step_id == self._step:
                yield self._update([a2a.Part(text=event.text)], append=bool(self._pieces))
                self._pieces.append(event.text)
        elif event.kind == run_pb2.EVENT_KIND_RESET:
            discarded = json.loads(event.data_json)["step_ids"]
            self._seen.difference_update(discarded)
            if self._step in discarded:
                self._step, self._pieces = "", []
                yield self._update([], append=False)

    def finish(self, reply: Sequence[a2a.Part]) -> Iterator[a2a.StreamResponse]:
        """A draft that is the reply's text stands. Any other is replaced, with nothing if there is no reply."""
        if self._pieces and reply and reply[0] == a2a.Part(text="".join(self._pieces)):
            yield self._update(reply[1:], append=True, last=True)
        elif self._pieces or reply:
            yield self._update(reply, append=False, last=bool(reply))

    def _update(self, parts: Sequence[a2a.Part], *, append: bool, last: bool = False) -> a2a.StreamResponse:
        # An artifact must have a part.
        artifact = a2a.Artifact(artifact_id=ARTIFACT, name=ARTIFACT, parts=parts or [a2a.Part(text="")])
        update = a2a.TaskArtifactUpdateEvent(
            task_id=self._task.id, context_id=self._task.context_id, artifact=artifact, append=append, last_chunk=last
        )
        return a2a.StreamResponse(artifact_update=update)
