"""The local provider's list prices and its bill. Nothing here comes from Stepwell's code or its price data."""

from dataclasses import dataclass, field


@dataclass
class Tokens:
    """What one call used. The fields from `cached` to `audio_input` are parts of `input`."""

    input: int
    output: int = 0
    cached: int = 0
    written: int = 0
    """Written to the cache for the default time."""
    written_for_long: int = 0
    """Written for an hour at Anthropic, or for twelve at OpenAI."""
    audio_input: int = 0
    reasoning: int = 0
    """A part of `output`."""
    searches: int = 0
    """Web searches that the provider made for the model."""
    compaction: "Tokens | None" = None
    """What Anthropic used to compact the conversation, which its totals leave out."""

    @property
    def total(self):
        return self.input + self.output + (self.compaction.total if self.compaction else 0)


@dataclass
class Rates:
    """Dollars for a million tokens, and for one search."""

    input: float
    output: float = 0
    cached: float = 0
    written: float = 0
    written_for_long: float = 0
    audio_input: float = 0
    search: float = 0.01
    most_searches: float = float("inf")
    """How many of one call's searches are billed."""
    tiers: dict = field(default_factory=dict)
    """What each tier, speed or region multiplies the tokens' price by."""
    long_after: float = float("inf")
    """With more input than this, all input costs twice as much, and all output half as much again."""

    def price(self, tokens, tiers):
        parts = {name: getattr(tokens, name) for name in ("cached", "written", "written_for_long", "audio_input")}
        read = (tokens.input - sum(parts.values())) * self.input
        read += sum(count * (getattr(self, name) or self.input) for name, count in parts.items())
        wrote = tokens.output * self.output
        usd = (2 * read + 1.5 * wrote if tokens.input > self.long_after else read + wrote) / 1e6
        for tier in tiers:
            usd *= self.tiers.get(tier, 1)
        searches = min(tokens.searches, self.most_searches)
        return usd + searches * self.search + (self.price(tokens.compaction, tiers) if tokens.compaction else 0)


LIST_PRICES = {
    "gpt-4o": Rates(2.5, 10, cached=1.25),
    "gpt-4o-mini": Rates(0.15, 0.6, cached=0.075),
    "gpt-5": Rates(1.25, 10, cached=0.125, tiers={"flex": 0.5, "priority": 2}),
    "gpt-6-astra": Rates(
        10, 50, cached=1, written=12.5, tiers={"flex": 0.5, "priority": 2, "ultrafast": 6}, long_after=272_000
    ),
    "gpt-6.2-astra": Rates(8, 40, cached=0.4, written=10, written_for_long=16, tiers={"ultrafast": 3}),
    "text-embedding-3-small": Rates(0.02),
    "claude-sonnet-4-5": Rates(3, 15, cached=0.3, written=3.75, written_for_long=6),
    "claude-opus-5-5": Rates(4, 20, cached=0.2, written=5, written_for_long=8, tiers={"fast": 2, "us": 1.1}),
    "gemini-2.5-flash": Rates(
        0.3, 2.5, cached=0.03, search=0.035, most_searches=1, tiers={"flex": 0.5, "priority": 1.8}
    ),
    "gemini-3.1-pro-preview": Rates(2, 12, cached=0.2, long_after=200_000),
    "gemini-3-flash-preview": Rates(0.5, 3, cached=0.05, audio_input=1, search=0.014),
    "gemini-embedding-001": Rates(0.15),
}
"""Any other model is free."""


@dataclass
class Charge:
    """One line of the bill."""

    model: str
    tokens: Tokens
    usd: float
