"""Makes from an archived session's copy the replies that the reading scripts make from Redis.

Each function takes its script's arguments. An archived session's runs are all final, and its queue is empty.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from stepwell._archive.copies import Copy, pack
from stepwell._archive.copy_store import CACHE_BYTES
from stepwell._wire import blobs
from stepwell_state import records
from stepwell_state.keys import Key

Args = Mapping[str, Any]


def _record(copy: Copy, key: Key, args: Args, id: str | bytes | None) -> Any:
    packed = id and copy.get(key % (args["tenant"], id.decode() if isinstance(id, bytes) else id))
    return records.unpack(packed) if packed else None


def _of_session(key: Key, args: Args) -> str:
    return key % (args["tenant"], args["session"])


def _flat(pairs: Mapping[bytes, bytes]) -> list[bytes]:
    return [part for pair in pairs.items() for part in pair]


async def _read_session(args: Args, copy: Copy) -> Any:
    session = _record(copy, Key.SESSION, args, args["session"])
    view = {
        "id": args["session"],
        "record": session,
        "attributes": _flat(await copy.hash(_of_session(Key.ATTRIBUTES, args))),
    }
    front = _record(copy, Key.RUN, args, session.get(b"last_run"))
    return pack(view | ({"front": front} if front else {}))


async def _list_checkpoints(args: Args, copy: Copy) -> Any:
    def is_within(path: bytes) -> bool:
        low, high = args["low"], args["high"]
        is_below = high == b"+" or path < high[1:] or high == b"[" + path
        return bool(is_below and (low == b"-" or path >= low[1:]))

    paths = sorted(filter(is_within, await copy.hash(_of_session(Key.CHECKPOINT_ORDER, args))), reverse=True)
    parts = await copy.hash(_of_session(Key.CHECKPOINTS, args), paths[: args["count"]])
    page, size = [], 0
    for path in paths[: args["count"]]:
        if size < args["size"]:
            page.append((path, parts[path]))
            size += len(parts[path])
    return len(page) < len(paths), page


async def _read_blobs(args: Args, copy: Copy) -> Any:
    # A state's blobs lie all over its copy, so each page of a reply would read the whole of one that is not cached.
    if copy.size > CACHE_BYTES // 2:
        return NotImplemented
    page: dict[bytes, bytes] = {}
    wanted, size = args["refs"], 0
    while wanted:
        nodes = await copy.hash(_of_session(Key.BLOBS, args), wanted)
        for ref in wanted:
            if ref in nodes and ref not in page:
                if len(page) >= args["count"] or size >= args["size"]:
                    return _flat(page)
                page[ref] = nodes[ref]
                size += len(nodes[ref])
        wanted = [child for node in nodes.values() for child in blobs.children_of(node) if child not in page]
    return _flat(page)


async def _describe_run(args: Args, copy: Copy) -> Any:
    if not (run := _record(copy, Key.RUN, args, args["run"])):
        return None
    details = await copy.hash(Key.DETAILS % (args["tenant"], args["run"]), [b"outcome"])
    return pack({b"id": args["run"], b"record": run, **details})


async def _read_run(args: Args, copy: Copy) -> Any:
    if not (run := _record(copy, Key.RUN, args, args["run"])):
        return None
    names = args["tenant"], args["run"]
    first, events, size = 0, [], 0
    if args["after"] is not None and args["after"] < run[b"sequence"]:
        log = await copy.items(Key.EVENTS % names)
        oldest = run[b"sequence"] - len(log) + 1
        first = max(args["after"] + 1, oldest)
        for event in log[first - oldest :][: args["count"]]:
            if size < args["size"]:
                events.append(event)
                size += len(event)
    spec = (await copy.hash(Key.DETAILS % names, [b"spec"])).get(b"spec") if args["with_spec"] else None
    labels = await copy.hash(Key.LABELS % names) if args["with_labels"] else {}
    return await _describe_run(args, copy), spec, first, events, _flat(labels)


async def _read_budget(args: Args, copy: Copy) -> Any:
    if "changes" in args:
        return NotImplemented
    if "run" not in args:
        record = _record(copy, Key.SESSION, args, args["session"])
    elif record := _record(copy, Key.RUN, args, args["run"]):
        record = _record(copy, Key.RUN, args, record.get(b"root")) or record
    fields = (b"override", b"spent", b"delegated")
    return record and [b"found", pack({name: record[name] for name in fields if name in record}), []]


READERS: dict[str, Callable[[Args, Copy], Awaitable[Any]]] = {
    "read_session": _read_session,
    "list_checkpoints": _list_checkpoints,
    "read_blobs": _read_blobs,
    "read_run": _read_run,
    "run_or_session_budget": _read_budget,
    # A run that is final has nothing to stop.
    "stop_run": _describe_run,
}
"""By script. Any other moves its session back in."""
