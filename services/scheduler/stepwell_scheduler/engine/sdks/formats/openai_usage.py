"""OpenAI's counts of tokens, which its two APIs name differently."""

from stepwell_scheduler.engine.sdks.formats.format import Json, counts

_TIERS = ("priority", "flex")
"""ChatOpenAI prefixes the names of a reply's counts by these service tiers."""


def usage_in(body: Json, input: str, output: str) -> Json | None:
    if not (usage := body.get("usage")):
        return None
    read, written = usage.get(f"{input}_tokens") or 0, usage.get(f"{output}_tokens") or 0
    of_read, of_written = usage.get(f"{input}_tokens_details") or {}, usage.get(f"{output}_tokens_details") or {}
    cached, reasoning = of_read.get("cached_tokens"), of_written.get("reasoning_tokens")
    prefix = f"{tier}_" if (tier := body.get("service_tier")) in _TIERS else ""
    inputs = {
        "audio": of_read.get("audio_tokens"),
        f"{prefix}cache_read": cached,
        f"{prefix}cache_creation": of_read.get("cache_write_tokens"),
    }
    outputs = {"audio": of_written.get("audio_tokens"), f"{prefix}reasoning": reasoning}
    if prefix:
        inputs[str(tier)], outputs[str(tier)] = read - (cached or 0), written - (reasoning or 0)
    return counts(read, written, usage.get("total_tokens"), inputs, outputs)
