"""Measures each workload on each system in turn, and prints the medians of the repeats."""

import argparse
from collections import defaultdict

from benchmarks import report
from benchmarks.driver import measure_apart
from benchmarks.systems import SYSTEMS
from benchmarks.workloads import WORKLOADS, each_workload


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies each workload's length")
    options = parser.parse_args()
    samples, systems = defaultdict(lambda: defaultdict(list)), {}
    for _ in range(options.repeats):
        for system in options.systems:
            systems[system], taken = measure_apart(system, each_workload, names=options.workloads, scale=options.scale)
            for name, sample in taken.items():
                samples[name][system].append(sample)
    report.show(report.gather(samples, systems))


if __name__ == "__main__":
    main()
