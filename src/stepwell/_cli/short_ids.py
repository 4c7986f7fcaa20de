"""Lets a command take an id or a checkpoint in the short form that the console shows."""

import contextlib
import itertools
from typing import overload

from stepwell import Client, SessionHandle
from stepwell._wire import short_ids
from stepwell.errors import SessionNotFound

_MAX_NAMESAKES = 1000


def whole_run_id(text: str) -> str:
    """Look a short id up. Any other text comes back as it is, with no call."""
    if not (start := short_ids.start_of_id(text)):
        return text
    with Client() as client:
        runs = itertools.islice(client.runs(short_id=start[: short_ids.SHORT_ID_LENGTH]), _MAX_NAMESAKES)
        return short_ids.only_run(start, [run.id for run in runs])


def whole_session_id(text: str | None) -> str | None:
    """Look up the start of a UUID, as a page clips it. Eight digits alone could well be a new session's own name."""
    if not text or len(start := short_ids.start_of_id(text)) <= short_ids.SHORT_ID_LENGTH:
        return text
    with Client() as client:
        # The id of an existing session is never taken for the start of another.
        with contextlib.suppress(SessionNotFound):
            return client.session(text).get().id
        sessions = itertools.islice(client.sessions(id_prefix=start, order="id", ascending=True), _MAX_NAMESAKES)
        return short_ids.only_session(text, [session.id for session in sessions])


@overload
def checkpoint_id(session: SessionHandle, text: str) -> str: ...
@overload
def checkpoint_id(session: SessionHandle, text: None) -> None: ...
def checkpoint_id(session: SessionHandle, text: str | None) -> str | None:
    """Look a checkpoint's number, or the start of its id, up in the session's history."""
    if text is None or (short_ids.checkpoint_number(text) is None and not short_ids.start_of_id(text)):
        return text
    return short_ids.only_checkpoint(text, ((one.id, one.step) for one in session.history()))


def join_checkpoint_numbers(words: list[str]) -> list[str]:
    """A shell cuts a pasted `No. 3` in two, which this undoes for the commands that take a checkpoint."""
    joined: list[str] = []
    takes_one = words[:1] == ["sessions"] and words[1:2] in (["state"], ["edit"], ["rollback"], ["fork"])
    for word in words:
        if takes_one and word.isdigit() and joined[-1] in ("No.", "--checkpoint=No."):
            joined[-1] += f" {word}"
        else:
            joined.append(word)
    return joined
