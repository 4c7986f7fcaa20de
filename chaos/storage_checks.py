"""The checker's promises about the two stores. Each check yields where a promise is broken, and how."""

from bisect import bisect_left
from collections.abc import Callable, Iterator

from chaos.history import Record, of_type, sessions_of

Findings = Iterator[tuple[str, str]]


def _live_without_sql(records: list[Record]) -> Findings:
    accepted = {one["run"]: one for one in of_type(records, "accepted")}
    turns = [turn for session in sessions_of(records) for turn in session if turn.succeeded]
    spans = sorted((accepted[turn.run]["time"], turn.ended["time"]) for turn in turns)
    for outage in of_type(records, "outage"):
        start, end = outage["start"], outage["time"]
        if not any(ended <= end for _, ended in spans[bisect_left(spans, (start,)) : bisect_left(spans, (end,))]):
            yield outage["target"], f"no run began and succeeded in an outage of {end - start:.0f} s"


def _fresh_search(records: list[Record]) -> Findings:
    for one in of_type(records, "searched"):
        if one["found"] != one["expected"]:
            yield one["session"], f"a search for {one['query']} found {one['found']}, and not {one['expected']}"


def _stays_deleted(records: list[Record]) -> Findings:
    for one in of_type(records, "remains"):
        if one["places"]:
            yield one["session"], f"it was deleted, and is still in {', '.join(one['places'])}"


def _outlives_redis(records: list[Record]) -> Findings:
    for wipe in of_type(records, "wiped"):
        for name in wipe["live"]:
            yield name, "it was idle, and never left Redis"
    reads = {(one["session"], one["when"]): one["parts"] for one in of_type(records, "read")}
    went_on = {one[-1].plan.session for one in sessions_of(records) if one[-1].plan.after_loss and one[-1].succeeded}
    for session in (session for session, when in reads if when == "before"):
        before, after = reads[session, "before"], reads.get((session, "after"), {})
        if changed := sorted(name for name in before | after if before.get(name) != after.get(name)):
            yield session, f"{len(changed)} things read differently once Redis was lost, such as {changed[0]}"
        if session not in went_on:
            yield session, "it took no new message once Redis was lost"


STORAGE_PROMISES: dict[str, Callable[[list[Record]], Findings]] = {
    "LiveWithoutSql": _live_without_sql,
    "FreshSearch": _fresh_search,
    "StaysDeleted": _stays_deleted,
    "OutlivesRedis": _outlives_redis,
}
