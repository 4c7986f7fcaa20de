"""What Stepwell is meant to reach, and how a sitting's figures compare."""

from typing import NamedTuple


class Target(NamedTuple):
    section: str
    figure: str
    peer: str | None
    """With a peer, the bound is on Stepwell's median divided by the peer's."""
    relation: str
    bound: float


TARGETS = [
    Target("lean-64", "cpu_ms_a_step", "postgres", "at most", 0.5),
    Target("lean-64", "runs_a_second", "postgres", "at least", 2),
    Target("lean-64", "runs_a_second", "langgraph-dev", "at least", 2),
    Target("lean-64", "runs_a_second", "aegra", "at least", 10),
    Target("guarded-64", "cpu_ms_a_step", "postgres", "at most", 0.75),
    Target("guarded-64", "runs_a_second", "postgres", "at least", 1.5),
    Target("slow-500", "runs_a_second", "postgres", "at least", 2),
    Target("lean-1", "p50_ms", "postgres", "at most", 1.25),
    Target("guarded-1", "p50_ms", "postgres", "at most", 1.5),
    Target("long", "last_turns_ms", "postgres", "at most", 0.25),
    Target("long", "stored_mb", "postgres", "at most", 0.02),
    Target("streaming", "first_token_added_ms", None, "at most", 10),
    Target("waiting", "scheduler_mb", None, "at most", 1500),
    Target("waiting", "leases_lost", None, "at most", 0),
    Target("queued", "cpu_ratio", None, "at most", 1.2),
    Target("stored", "cpu_ratio", None, "at most", 1.2),
    Target("soak", "errors", None, "at most", 0),
    Target("soak", "worst_memory_ratio", None, "at most", 1.1),
    Target("soak", "worst_mb_a_minute", None, "at most", 1),
]


def judge(figures):
    """A verdict on each target of the sections in `figures`, which is section > system > figure > summary."""
    verdicts = []
    for target in (target for target in TARGETS if target.section in figures):
        medians = {name: found[target.figure]["median"] for name, found in figures[target.section].items()}
        divisor = medians.get(target.peer) if target.peer else 1
        measured, verdict = None, "not measured"
        if "stepwell" in medians and divisor:
            measured = medians["stepwell"] / divisor
            met = measured <= target.bound if target.relation == "at most" else measured >= target.bound
            verdict = "met" if met else "missed"
        verdicts.append({**target._asdict(), "measured": measured, "verdict": verdict})
    return verdicts
