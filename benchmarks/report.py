"""A sitting's results: printed, and saved as JSON."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from datetime import date
from pathlib import Path

import psutil

from benchmarks import targets
from benchmarks.figures import growth, spread, summarise
from benchmarks.systems import ROOT

_COLUMNS = {
    "cpu_ms_a_run": "CPU ms/run",
    "cpu_ms_a_step": "CPU ms/step",
    "runs_a_second": "runs/s",
    "p50_ms": "p50 ms",
    "p99_ms": "p99 ms",
    "memory_mb": "memory MB",
}


def gather(sitting):
    samples = sitting.samples
    figures = {name: {system: summarise(taken) for system, taken in by.items()} for name, by in samples.items()}
    commit = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True)
    return {
        "command": " ".join(["python -m benchmarks", *sys.argv[1:]]),
        "date": date.today().isoformat(),
        "commit": commit.stdout.strip(),
        "hardware": _hardware(),
        "repeats": max(len(taken) for by in samples.values() for taken in by.values()),
        "systems": sitting.systems,
        "figures": figures,
        **({"memory_mb_over_time": sitting.memory_over_time} if sitting.memory_over_time else {}),
    }


def show(results):
    for section, systems in results["figures"].items():
        print(f"\n{section}: median of {results['repeats']} (highest less lowest, as a share of it)")
        names = list(next(iter(systems.values())))
        names = [*(name for name in _COLUMNS if name in names), *(name for name in names if name not in _COLUMNS)]
        rows = [[system, *(_cell(figures[name]) for name in names)] for system, figures in systems.items()]
        _table([["", *(_heading(name) for name in names)], *rows])
        for system, figures in systems.items():
            for name, figure in figures.items():
                if len(shares := figure.get("by_process", {})) > 1:
                    parts = ", ".join(f"{process} {number(share)}" for process, share in shares.items())
                    print(f"    {system}, {_heading(name)}: {parts}")
    if series := results.get("memory_mb_over_time"):
        print("\nMemory in MB, after each tenth of the time; then the last third's, divided by the middle third's")
        _table([name, *map(number, sizes[2::3]), f"{growth(sizes):.2f}"] for name, sizes in series.items())
    print("\nDurability")
    _table([name, about["durability"]] for name, about in results["systems"].items())
    if reached := list(targets.reached(results["figures"])):
        print("\nTargets")
        _table(_verdict(target, value) for target, value in reached)


def save(results, path):
    """With four significant digits, and a line for each figure."""
    short = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.4g}"))
    text = re.sub(r"\n {9,}|\n {8}(?=})|\n +(?=\d)|(?<=\d)\n +(?=])", " ", json.dumps(short, indent=2))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _verdict(target, value):
    bound, is_met = ("least", value >= target.goal) if target.is_floor else ("most", value <= target.goal)
    return [target.title, f"{value:.2f}", f"at {bound} {target.goal:g}", "met" if is_met else "missed"]


def _heading(figure):
    return _COLUMNS.get(figure, figure.replace("_", " "))


def _cell(figure):
    return number(figure["median"]) + (f" ({abs(spread(figure)):.0%})" if spread(figure) else "")


def _table(rows):
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  " + "   ".join(map(str.ljust, row, widths)).rstrip())


def _hardware():
    cpus = Path("/proc/cpuinfo")
    named = cpus.exists() and re.search(r"model name\s*: (.*)", cpus.read_text())
    # A sync costs nothing on tmpfs, which would flatter every durable system.
    data = Path(tempfile.gettempdir()).resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if data.is_relative_to(mount.mountpoint)]
    return {
        "cpu": named[1] if named else platform.machine(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": platform.system(),
        "file_system": max(mounts, key=lambda mount: len(mount.mountpoint)).fstype,
    }
