"""Makes from an archived journal's copy the replies that the reading scripts make from Redis.

Each function takes its script's arguments. `lua/lib/calls.lua` describes the fields.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgpack

from stepwell._archive.copies import Copy
from stepwell_toolgateway.keys import Key

Args = Mapping[str, Any]


async def _read_calls(args: Args, copy: Copy) -> Any:
    tenant, only, rows = args["tenant"], args.get("only"), []
    fence = int(copy.get(Key.FENCE % (tenant, args["session"])) or 0)
    runs = (
        [args["run"]]
        if args["run"]
        else [run.decode() for run in await copy.items(Key.RUNS % (tenant, args["session"]))]
    )
    for run in runs:
        fields = await copy.hash(Key.CALLS % (tenant, run))
        calls = {
            name[2:]: msgpack.unpackb(packed, raw=True) for name, packed in fields.items() if name.startswith(b"c:")
        }
        for id, record in sorted(calls.items(), key=lambda pair: pair[1][b"order"]):
            if not only or id.decode() in only:
                times = record[b"created"], record.get(b"started", 0)
                stored = fields.get(b"a:" + id, b""), fields.get(b"o:" + id, b"") if only else b""
                entry = fields[b"d:" + id] + fields.get(b"v:" + id, b"")
                rows.append((entry, _state_of(record, fence), record[b"effect"], *times, *stored))
    return rows


def _state_of(record: dict[bytes, Any], fence: int) -> bytes:
    state: bytes = record[b"state"]
    if state == b"unknown" or (state == b"running" and record[b"epoch"] < fence):
        return (
            b"delegated" if record.get(b"delegates") else b"unknown" if record[b"effect"] == b"write" else b"suspended"
        )
    return state


async def _read_nodes(args: Args, copy: Copy) -> Any:
    nodes = await copy.hash(Key.NODES % (args["tenant"], args["session"]), args["refs"])
    return [[nodes.get(ref) for ref in args["refs"]]]


async def _read_full_result(args: Args, copy: Copy) -> Any:
    field = f"f:{args['id']}".encode()
    return (await copy.hash(Key.CALLS % (args["tenant"], args["run"]), [field])).get(field)


READERS: dict[str, Callable[[Args, Copy], Awaitable[Any]]] = {
    "read_calls": _read_calls,
    "read_nodes": _read_nodes,
    "read_full_result": _read_full_result,
}
"""By script. Any other moves its journal back in."""
