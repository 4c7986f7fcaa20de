import json
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from benchmarks import chart, meter, report
from benchmarks.figures import growth, percentile, slope, spread


def sample(runs_a_second, **cpu):
    return {"runs_a_second": runs_a_second, "cpu_ms_a_step": cpu}


@pytest.fixture
def results():
    lean = {
        "postgres": [sample(rate, client=2, postgres=1) for rate in (40, 50, 90)],
        "stepwell": [sample(80, client=1, redis=3), sample(100, client=3, redis=1), sample(130, client=1, redis=1)],
    }
    systems = {name: {"durability": "synced"} for name in lean}
    return report.gather(SimpleNamespace(samples={"lean-64": lean}, systems=systems, memory_over_time={}))


def test_cpu_is_summed_over_processes_before_its_median_is_taken(results):
    cpu = results["figures"]["lean-64"]["stepwell"]["cpu_ms_a_step"]

    assert cpu == {"median": 4, "low": 2, "high": 4, "by_process": {"client": 1, "redis": 1}}
    assert spread(cpu) == 0.5


def test_the_report_gives_each_median_with_its_spread(results, capsys):
    report.show(results)

    rows = [line.split() for line in capsys.readouterr().out.splitlines()]

    assert ["postgres", "3", "50", "(100%)"] in rows
    assert ["stepwell", "4", "(50%)", "100", "(50%)"] in rows


def test_the_report_gives_the_targets_that_the_sitting_bears_on(results, capsys):
    report.show(results)

    verdicts = [line.split()[-5:] for line in capsys.readouterr().out.partition("Targets\n")[2].splitlines()]

    assert verdicts == [["1.33", "at", "most", "0.65", "missed"], ["2.00", "at", "least", "1.5", "met"]]


def test_the_chart_draws_the_saved_medians_to_scale(results, tmp_path):
    report.save(results, saved := tmp_path / "compare.json")

    svg = ElementTree.fromstring(chart.draw(json.loads(saved.read_text())))
    rate, cpu, peer_rate, peer_cpu, *_ = (float(bar.get("width")) for bar in svg.iterfind("{*}rect"))

    assert (rate / peer_rate, cpu / peer_cpu) == pytest.approx((2, 4 / 3), rel=0.01)


def test_a_percentile_is_a_value_that_was_seen():
    assert [percentile(range(200, 0, -1), share) for share in (0.5, 0.99, 1)] == [100, 198, 200]
    assert percentile([7], 0.99) == 7


def test_growth_leaves_out_the_first_third():
    assert growth([1, 5, 9, 10, 10, 10, 10, 99, 10]) == 1
    assert growth([1, 2, 3, 4, 5, 6, 7, 8, 9]) == 8 / 5
    assert slope([90, 0, 50, 10, 12, 14, 16, 18, 20]) == pytest.approx(2)


def test_a_servers_cpu_includes_its_children_that_have_ended():
    burn = "import time\nwhile time.process_time() < 0.2: pass"
    serve = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {burn!r}]); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", serve], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        seconds = meter.cpu_seconds({"server": server.pid})
        server.communicate(b"\n")

    assert seconds["server"] >= 0.18
    with pytest.raises(RuntimeError, match="server ended"):
        meter.cpu_seconds({"server": server.pid})
