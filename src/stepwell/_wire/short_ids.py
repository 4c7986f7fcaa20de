"""Reads the short forms in which the console shows ids and checkpoints, wherever a person pastes one."""

import re
from collections.abc import Iterable

from stepwell.errors import CheckpointNotFound, InvalidArgument, RunNotFound, SessionNotFound

SHORT_ID_LENGTH = 8
_LISTED = 5
_SHORT_ID = re.compile(r"[0-9a-f]{8}")
_START_OF_AN_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f-]{0,26})?")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CHECKPOINT_NUMBER = re.compile(r"(?:checkpoint\s*)?(?:no\.?\s*|#)?(-1|[0-9]{1,7})")


def parse_short_id(text: str) -> int:
    if not _SHORT_ID.fullmatch(text.lower()):
        raise InvalidArgument(f"short_id is {text[:80]!r}; write the first {SHORT_ID_LENGTH} digits of a run's id")
    return int(text, 16)


def start_of_id(text: str) -> str:
    """Return the text in its canonical form if it is the first 8 or more characters of a UUID, and otherwise ""."""
    start = text.strip().lower().removesuffix("…")
    return start if _START_OF_AN_ID.fullmatch(start) else ""


def only_run(start: str, ids: Iterable[str]) -> str:
    """Return the one id that begins so. Raises RunNotFound if there is none, and InvalidArgument for several."""
    if not (found := [id for id in ids if id.startswith(start)]):
        raise RunNotFound(f"no run's id begins with {start}")
    if found[1:]:
        raise InvalidArgument(f"the ids of several runs begin with {start}; give a whole one: {_list(found)}")
    return found[0]


def only_session(text: str, ids: list[str]) -> str:
    """Return the one UUID among the ids that begin as the text does, or else the text, as a new session's name."""
    found = [id for id in ids if _UUID.fullmatch(id)]
    if found[1:]:
        raise InvalidArgument(f"the ids of several sessions begin with {text}; give a whole one: {_list(found)}")
    if not found and text.endswith("…"):
        raise SessionNotFound(f"no session's id begins with {start_of_id(text)}")
    return found[0] if found else text


def checkpoint_number(text: str) -> int | None:
    """Read "3", "No. 3", "checkpoint 3" or "Start" as a checkpoint's step."""
    words = text.strip().lower()
    if words in ("start", "the start"):
        return -1
    return int(match[1]) if (match := _CHECKPOINT_NUMBER.fullmatch(words)) else None


def may_name_a_checkpoint(text: str) -> bool:
    return checkpoint_number(text) is not None or bool(_START_OF_AN_ID.match(text.strip().lower()))


def names(text: str, checkpoint_id: str, step: int) -> bool:
    """Say whether the text is a checkpoint's number, or its id, or the start of that."""
    number = checkpoint_number(text)
    return checkpoint_id.startswith(start_of_id(text) or text.strip()) if number is None else step == number


def only_checkpoint(text: str, history: Iterable[tuple[str, int]]) -> str:
    """Return the id of the one checkpoint, among ids and steps, that a number or the start of an id names."""
    if not (found := [id for id, step in history if names(text, id, step)]):
        raise CheckpointNotFound(f"the session has no checkpoint {text.strip()[:80]!r}")
    if found[1:]:
        raise InvalidArgument(
            f"{text.strip()[:80]!r} names several checkpoints; give one's whole id (newest first): {_list(found)}"
        )
    return found[0]


def _list(ids: list[str]) -> str:
    return ", ".join(ids[:_LISTED]) + (f", and {len(ids) - _LISTED} more" if ids[_LISTED:] else "")
