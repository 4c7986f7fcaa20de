"""Measures each workload on each system in turn, and prints the medians of the repeats."""

import argparse
import dataclasses
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from statistics import median

from benchmarks.systems import FLOOR, SYSTEMS
from benchmarks.workloads import WORKLOADS, measure


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies each workload's number of runs")
    options = parser.parse_args()
    if options.repeats < 1 or not 0 < options.scale < math.inf:
        parser.error("--repeats and --scale must be above 0")

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh_processes:
        for name in options.workloads:
            full = WORKLOADS[name]
            workload = dataclasses.replace(full, runs=max(full.at_once, round(full.runs * options.scale)))
            print(f"\n{name}: {workload.runs} runs, {workload.at_once} at once", flush=True)
            samples = {system: [] for system in options.systems}
            for _ in range(options.repeats):
                for system, taken in samples.items():
                    taken.append(fresh_processes.submit(measure, system, workload).result())
            report(workload, samples)


def report(workload, samples):
    cpu = {system: median(sum(one.cpu_ms_a_step.values()) for one in taken) for system, taken in samples.items()}
    print(f"  {'':10}{'CPU ms/step':>12}{'x floor':>9}{'runs/s':>9}{'p50 ms':>9}{'p99 ms':>9}")
    for system, taken in samples.items():
        ratio = f"{cpu[system] / cpu[FLOOR]:.2f}" if cpu.get(FLOOR) else "-"
        rate = median(one.runs_a_second for one in taken)
        p50, p99 = (median(one.percentile(share) for one in taken) for share in (0.5, 0.99))
        print(f"  {system:10}{cpu[system]:12.2f}{ratio:>9}{rate:9.1f}{p50:9.1f}{p99:9.1f}")
        if len(processes := taken[0].cpu_ms_a_step) > 1:
            shares = (f"{name} {median(one.cpu_ms_a_step[name] for one in taken):.2f}" for name in processes)
            print(f"    CPU by process: {', '.join(shares)}")
        if workload.one_session:
            print(f"    turn {workload.runs}: {median(one.latencies_ms[-1] for one in taken):.1f} ms")
            if taken[0].stored_growth is not None:
                print(f"    store grew by {median(one.stored_growth for one in taken) / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
