"""What Stepwell adds to a model's stream: delay before the first token, and CPU for each."""

import asyncio
import time
from statistics import median

from benchmarks import graphs, meter
from benchmarks.workloads import asking, cpu_ms_since

_WARM_UP_STREAMS = 5


async def measure(system, trials, streams, tokens):
    def watched(words):
        return system.watch("streaming", None, asking(str(words)), 0)

    pairs = [(await _read(_straight, 2), await _read(watched, 2)) for _ in range(_WARM_UP_STREAMS + trials)]
    straight, through = zip(*pairs[_WARM_UP_STREAMS:], strict=True)
    straight_ms, through_ms = (median(waited for waited, _ in taken) for taken in (straight, through))
    model_cpu, straight_rate = await _many(system, _straight, streams, tokens)
    cpu, rate = await _many(system, watched, streams, tokens)
    return {
        "first_token_straight_ms": straight_ms,
        "first_token_added_ms": through_ms - straight_ms,
        "model_to_watcher_ms": median(travelled for _, travelled in through),
        "cpu_ms_a_token": cpu,
        "straight_cpu_ms_a_token": model_cpu["client"],
        "tokens_a_second": rate,
        "straight_tokens_a_second": straight_rate,
    }


async def _straight(words):
    async for piece in graphs.writer.astream(str(words)):
        yield piece.text


async def _read(source, words):
    """The ms until the first token arrives: from the request, and from when the model gave it."""
    start, arrival, pieces = time.time(), None, []
    async for piece in source(words):
        arrival = arrival or time.time()
        pieces.append(piece)
    if len(received := "".join(pieces).split()) != words:
        raise RuntimeError(f"a stream gave {len(received)} tokens, not {words}")
    return 1000 * (arrival - start), 1000 * (arrival - float(received[0]))


async def _many(system, source, streams, tokens):
    before, start = await meter.settled_cpu_seconds(system.servers), time.perf_counter()
    await asyncio.gather(*(_read(source, tokens) for _ in range(streams)))
    rate = streams * tokens / (time.perf_counter() - start)
    return await cpu_ms_since(before, system, streams * tokens), rate
