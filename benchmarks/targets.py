"""The figures that Stepwell is tuned for. All but the last are ratios within one sitting."""

from typing import NamedTuple

_WORDS = {"cpu_ms_a_run": "CPU a run", "cpu_ms_a_step": "CPU a step", "runs_a_second": "runs a second", "p50_ms": "p50"}


class Target(NamedTuple):
    """A figure of a section, divided by another if there is one. Each is a system and the figure's name."""

    title: str
    section: str
    figure: tuple[str, str]
    over: tuple[str, str] | None
    goal: float

    @property
    def is_floor(self):
        return self.figure[1] == "runs_a_second"


def _against(pairs, goals):
    return [
        Target(f"{section}, {_WORDS[figure]}: {ours} over {theirs}", section, (ours, figure), (theirs, figure), goal)
        for ours, theirs in pairs
        for section, figure, goal in goals
    ]


def _own(title, section, figure, over, goal):
    return Target(title, section, ("stepwell", figure), over and ("stepwell", over), goal)


TARGETS = [
    *_against(
        [("stepwell", "memory"), ("stepwell-http", "memory")],
        [("real-watched", "cpu_ms_a_run", 1.0), ("real-unwatched", "cpu_ms_a_run", 2.5)],
    ),
    *_against(
        [("stepwell", "postgres"), ("stepwell-superstep", "postgres-sync")],
        [
            ("guarded-64", "cpu_ms_a_step", 1.0),
            ("lean-64", "cpu_ms_a_step", 0.65),
            ("guarded-64", "runs_a_second", 1.1),
            ("lean-64", "runs_a_second", 1.5),
            ("guarded-1", "p50_ms", 1.75),
            ("lean-1", "p50_ms", 1.0),
        ],
    ),
    _own("CPU a token, over the model alone", "streaming", "cpu_ms_a_token", "straight_cpu_ms_a_token", 2.5),
    _own("The last turns, over the first", "long", "last_turns_ms", "first_turns_ms", 1.5),
    _own("Percent of a core, when idle", "idle", "percent_of_a_core", None, 1.0),
]


def reached(figures):
    """Each target that these figures bear on, with its value by their medians."""
    for target in TARGETS:
        systems, parts = figures.get(target.section, {}), filter(None, (target.figure, target.over))
        medians = [systems[system][name]["median"] if system in systems else None for system, name in parts]
        if None not in medians:
            yield target, medians[0] / (medians[1] if target.over else 1)
