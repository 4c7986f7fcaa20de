"""The measurements, each a command. A repeat gives every system a turn, so that a slow period falls on them all."""

import sys
from collections import defaultdict

from benchmarks import archive, console, idle, reloading, scale, search, soak, streaming, workloads
from benchmarks.driver import measure_apart
from benchmarks.systems import REAL, SCRIPTED, SYSTEMS, VARIANTS

# Never reached, but each model call is reserved and settled in it. Runs with no user share one.
_USER_BUDGET = {"budgets__user__tokens": 10**12, "budgets__user__per": "day"}


class Sitting:
    def __init__(self, options):
        self.options = options
        self.samples = defaultdict(lambda: defaultdict(list))
        """Section > system > a sample for each repeat."""
        self.systems = {}
        self.memory_over_time = {}

    def compare(self):
        """The real-client, lean and guarded workloads on every system, and the chart. About 17 minutes."""
        for label in self.options.systems or [*SYSTEMS, *VARIANTS]:
            names, system, options = self.options.workloads or [*REAL, *SCRIPTED], label, {}
            if variant := VARIANTS.get(label):
                names = [name for name in names if name in variant.workloads]
                system, options = variant.system, variant.options
            if system == "stepwell":
                self._workloads(system, label, [name for name in names if name in REAL], options | _USER_BUDGET)
                names = [name for name in names if name not in REAL]
            self._workloads(system, label, names, options)

    def slow(self):
        """500 runs at once, with 200 ms for each reply. One round would take Aegra minutes, so it is left out."""
        for system in SYSTEMS:
            if system != "aegra":
                self._workloads(system, system, ["slow-500"])

    def idle(self):
        """The share of a core that an idle deployment uses, with 200 sessions stored."""
        sample = self._measure("stepwell", idle.measure, sessions=self._of(200), seconds=self._of(30))
        self.samples["idle"]["stepwell"].append(sample)

    def long(self):
        """One session of 500 turns, on Stepwell and on Postgres."""
        for system in ("postgres", "stepwell"):
            self.samples["long"][system].append(self._measure(system, workloads.long_session, turns=self._of(500, 10)))

    def storage(self):
        """The size of that session, also on Postgres with a DeltaChannel. It needs no idle machine."""
        for label, system, agent in [
            ("postgres", "postgres", "long"),
            ("postgres, DeltaChannel", "postgres", "long_delta"),
            ("postgres, DeltaChannel of 1000", "postgres", "long_delta_sparse"),
            ("stepwell", "stepwell", "long"),
        ]:
            sample = self._measure(system, workloads.long_session, turns=self._of(500, 10), agent=agent)
            self.samples["storage"][label].append({"stored_mb": sample["stored_mb"]})

    def streaming(self):
        """The first token's delay, and the CPU for each token with 200 streams."""
        sizes = {"trials": self._of(100), "streams": self._of(200), "tokens": 200}
        self.samples["streaming"]["stepwell"].append(self._measure("stepwell", streaming.measure, **sizes))

    def scale(self):
        """5,000 runs waiting on a model; ten times the queued runs; ten times the stored sessions."""
        runs = self._of(5000)
        room = {"scheduler__max_runs": runs + 1, "scheduler__slots": runs + 1, "scheduler__urgent_runs": 0}
        sample = self._measure("stepwell", scale.waiting, room, runs=runs, hold_seconds=self._of(30))
        self.samples["waiting"]["stepwell"].append(sample)
        room = {"scheduler__max_runs": scale.LEAN.at_once, "scheduler__urgent_runs": 0}
        self._tenfold(scale.queued, self._of(1000, 300), room, runs=self._of(640, 128))
        self._tenfold(scale.stored, self._of(2000), runs=self._of(640))

    def archiving(self):
        """CPU a step while sessions move out to SQL, against that of --baseline, or with nothing moving."""
        sizes = {"names": ["lean-64", "guarded-64"], "scale": 3 * self.options.scale}
        if checkout := self.options.baseline:
            print(f"  {checkout}", file=sys.stderr, flush=True)
            self.systems["baseline"], usual = measure_apart(
                "stepwell", workloads.each_workload, None, checkout, **sizes
            )
        else:
            usual = self._measure("stepwell", workloads.each_workload, **sizes)
        for name, sample in self._measure("stepwell", archive.under_way, archive.SOON, **sizes).items():
            for label, one in (("baseline" if checkout else "nothing moves", usual[name]), ("archiving", sample)):
                ratio = sum(one["cpu_ms_a_step"].values()) / sum(usual[name]["cpu_ms_a_step"].values())
                self.samples[name][label].append({**one, "cpu_ratio": ratio})

    def unarchiving(self):
        """The first turn on an archived session of 50 turns, against a warm one."""
        taken = self._measure("stepwell", archive.first_turn, archive.SOON, sessions=self._of(20, 3))
        for label, sample in taken.items():
            self.samples["unarchiving"][label].append(sample)

    def search(self):
        """First pages of lists and searches, with 20,000 sessions and with 200,000."""
        for label, sample in self._measure("stepwell", search.measure, size=self._of(20_000, 100)).items():
            self.samples["search"][label].append(sample)

    def console(self):
        """The console's pages, with 2,000 sessions and with 200,000."""
        for label, sample in self._measure("stepwell", console.measure, size=self._of(2000, 20)).items():
            self.samples["console"][label].append(sample)

    def soak(self):
        """Ten minutes at 70% of the peak, in which sessions move to SQL and nothing is deleted."""
        self._soak("soak", soak.KEEPING)

    def retention(self):
        """The same, with sessions deleted after 30 s."""
        self._soak("retention", soak.DELETING)

    def reload(self):
        """The start of `stepwell dev` and of `langgraph dev`, and an edit under each. About a minute."""
        taken = {}
        for system in reloading.SERVERS:
            print(f"  {system}", file=sys.stderr, flush=True)
            self.systems[system], taken[system] = reloading.measure(system, edits=self._of(3))
        for system, sample in taken.items():
            ratios = {
                f"{name}_ratio": sample[f"{name}_s"] / taken["langgraph-dev"][f"{name}_s"] for name in reloading.TIMES
            }
            self.samples["reload"][system].append(sample | ratios)

    def pool(self):
        """Stepwell with each redis_pool_size, to choose the default by p99."""
        for size in (1, 2, 4, 8, 16):
            self._workloads("stepwell", f"pool of {size}", ["lean-64", "guarded-64"], {"redis_pool_size": size})

    def savers(self):
        """Postgres with several ways to connect its savers, to find its best."""
        for mode, size in [("plain", 16), ("plain", 64), ("plain", 500), ("pipeline", 64), ("pool", 16), ("pool", 64)]:
            settings = {"mode": mode, "connections": size}
            self._workloads("postgres", f"{mode}, {size}", ["lean-64", "slow-500"], settings)

    def _workloads(self, system, label, names, settings=None):
        if not names:
            return
        taken = self._measure(system, workloads.each_workload, settings, label, names=names, scale=self.options.scale)
        for name, sample in taken.items():
            self.samples[name][label].append(sample)

    def _soak(self, section, settings):
        sample, self.memory_over_time = self._measure("stepwell", soak.measure, settings, seconds=self._of(600))
        self.samples[section]["stepwell"].append(sample)

    def _tenfold(self, function, size, settings=None, **arguments):
        few, many = (self._measure("stepwell", function, settings, size=n, **arguments) for n in (size, 10 * size))
        sample = {"size": size, "cpu_ms_a_step": few, "cpu_ms_at_ten_times": many, "cpu_ratio": many / few}
        self.samples[function.__name__]["stepwell"].append(sample)

    def _measure(self, system, function, settings=None, label=None, **arguments):
        if system == "stepwell" and self.options.sqlite:
            settings = {**(settings or {}), "sqlite": True}
        given = (f"{name}={value}" for name, value in (settings or {}).items())
        print(f"  {system}", *given, file=sys.stderr, flush=True)
        about, result = measure_apart(system, function, settings, **arguments)
        self.systems[label if label in VARIANTS else system] = about
        return result

    def _of(self, full, least=1):
        return max(least, round(full * self.options.scale))


COMMANDS = {name: method for name, method in vars(Sitting).items() if not name.startswith("_")}
