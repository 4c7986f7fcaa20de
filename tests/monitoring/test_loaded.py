"""A real Prometheus scrapes a Stepwell that is given every kind of work and trouble that the dashboards show."""

import contextlib
import itertools
import math
import re
import signal
import sqlite3
from pathlib import Path
from types import SimpleNamespace

import pytest

from stepwell.errors import QueueFull, UnknownAgent
from stepwell.testing import Deployment
from tests.monitoring.prometheus import ALERTS, DASHBOARDS, MANUAL, prometheus_server
from tests.support.checks import nonempty

pytestmark = pytest.mark.timeout(300)

VARIABLES = {"$__rate_interval": "1m", "$__range": "1h", "$tenant": ".*", "$agent": "worker"}
SELECTOR = re.compile(r"\b(?:stepwell_\w+|up\b)(?:\{.*?\})?")


def submit(client, text, session, agent="worker", user="private-user"):
    message = {"messages": [{"role": "user", "content": text}]}
    return client.submit(agent, message, session=f"private-{session}", user=user)


def work(client):
    for text in ("10", "cached", "flaky", "broken", "broken", "invented"):
        assert submit(client, text, "talk").wait(60).state == "SUCCEEDED"
    assert submit(client, "10", "local", agent="local").wait(60).state == "SUCCEEDED"
    assert submit(client, "crash", "crash").wait(60).reason == "ERROR"
    assert submit(client, "10", "poor", user="private-poor").wait(60).reason == "BUDGET"
    with pytest.raises(UnknownAgent):
        submit(client, "10", "lost", agent="invented")


@contextlib.contextmanager
def frozen(stepwell, service, index=0):
    stepwell.kill(service, index, signal.SIGSTOP)
    try:
        yield
    finally:
        stepwell.kill(service, index, signal.SIGCONT)


def move_out_and_in(stepwell, prometheus):
    """Wait until the five sessions so far are out of Redis, and bring one back with a message."""
    moved = 'stepwell_sessions_moved_{}_total{{service="state"}}'
    prometheus.wait_for(f"{moved.format('out')} - {moved.format('in')} >= 5")
    assert submit(stepwell.client, "10", "talk").wait(60).state == "SUCCEEDED"


def lock_the_database(stepwell, prometheus):
    """Hold SQLite's write lock until a transaction has given up."""
    with contextlib.closing(sqlite3.connect(stepwell.database_url.removeprefix("sqlite:///"), 30)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        submit(stepwell.client, "10", "unindexed")
        prometheus.wait_for("stepwell_index_backlog > 0", "stepwell_sql_failures_total > 0")


def jam(stepwell, prometheus, hold_file):
    """Fill a tool's permits, the slots, the schedulers and the queue, and then stall a scheduler."""
    hold_file.touch()
    runs = [submit(stepwell.client, "narrow narrow", "narrow")]
    prometheus.wait_for("stepwell_tool_calls_waiting > 0")
    with pytest.raises(QueueFull):
        for number in range(100):
            runs.append(submit(stepwell.client, "hold hold", number))
    prometheus.wait_for("stepwell_steps_waiting > 0", "stepwell_runs_waiting > 0", "stepwell_queue_age_seconds > 0")
    prometheus.wait_for("min(stepwell_runs_held) > 0")
    with frozen(stepwell, "scheduler", 1):
        hold_file.unlink()
        prometheus.wait_for("stepwell_runs_recovered_total > 0")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitoring")
    config, env = Path(__file__).parent / "project/stepwell.toml", {"HOLD_FILE": str(folder / "hold")}
    with prometheus_server(folder) as prometheus, Deployment(config, schedulers=2, env=env) as stepwell:
        prometheus.watch(stepwell.processes())
        stepwell.client.set_budget("user", "private-poor", tokens=1)
        idle = prometheus.scrape()
        # Twice, since a rate misses the count that creates a series.
        work(stepwell.client)
        prometheus.scrape()
        with frozen(stepwell, "observer"):
            work(stepwell.client)
            prometheus.wait_for("stepwell_feed_dropped_total > 0", "stepwell_feed_fill_ratio == 1")
        submit(stepwell.client, "2000000", "rich", user="private-rich").wait(60)
        worked = prometheus.scrape()
        move_out_and_in(stepwell, prometheus)
        lock_the_database(stepwell, prometheus)
        jam(stepwell, prometheus, folder / "hold")
        yield SimpleNamespace(prometheus=prometheus, idle=idle, worked=worked, end=prometheus.scrape())


@pytest.mark.parametrize("name", ["overview", "scheduling", "tools", "cost"])
def test_every_query_of_every_panel_shows_the_load(seen, name):
    def values(expression):
        expression = re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], expression)
        found = seen.prometheus.ask("query_range", query=expression, start=seen.idle, end=seen.end + 1, step=0.25)
        return [
            value for series in found["result"] for _, text in series["values"] if math.isfinite(value := float(text))
        ]

    peaks = {
        (panel["title"], target["legendFormat"]): max(values(target["expr"]), default=None)
        for panel in DASHBOARDS[name]["panels"]
        if panel["type"] != "row"
        for target in panel["targets"]
    }

    assert peaks
    assert [query for query, peak in peaks.items() if peak is None] == []
    # The stalled scheduler may learn of its loss from a commit, before it asks to renew.
    assert [query for query, peak in peaks.items() if not peak and query[1] != "leases lost"] == []


def test_every_menu_of_a_dashboard_has_choices(seen):
    variables = [one for dashboard in DASHBOARDS.values() for one in dashboard["templating"]["list"]]
    menus = [re.fullmatch(r"label_values\((\w+), (\w+)\)", one["query"]) for one in variables if one["type"] == "query"]

    choices = {menu[2]: seen.prometheus.ask(f"label/{menu[2]}/values", **{"match[]": menu[1]}) for menu in menus}

    assert choices == {"tenant": ["default"], "agent": ["local", "worker"]}


def test_every_series_that_an_alert_selects_exists_and_all_but_one_before_any_run(seen):
    selectors = {selector for alert in ALERTS.values() for selector in SELECTOR.findall(alert["expr"])}

    assert [one for one in selectors if not seen.prometheus.query(one, time=seen.end)] == []
    # Its alert is for refusals that go on, so it does not need the first.
    assert [one for one in selectors if not seen.prometheus.query(one, time=seen.idle)] == [
        'stepwell_rpc_errors_total{method="SubmitRun", reason="QUEUE_FULL"}'
    ]


def test_the_trouble_sets_off_its_alerts(seen):
    names = ["RunsRecovered", "RunsFailing", "StepsFailing", "BreakerOpen", "CostBreakerOpened", "FeedOverflowing"]
    names += ["DatabaseUnreachable"]

    seen.prometheus.wait_for(*(f'last_over_time(ALERTS{{alertname="Stepwell{name}"}}[1h])' for name in names))


def test_an_agents_tokens_and_a_tools_calls_are_counted_exactly(seen):
    def totals(label, selector):
        found = seen.prometheus.query(f"sum by ({label}) ({selector})", time=seen.worked)
        return {series["metric"][label]: float(series["value"][1]) for series in found}

    assert totals("type", 'stepwell_tokens_total{agent="local"}') == {"input": 120, "cached_input": 80, "output": 20}
    assert totals("model", "stepwell_unpriced_tokens_total") == {"scripted": 220, "priced": 0}
    assert totals("name", 'stepwell_step_seconds_count{name=~"cached|flaky"}') == {"cached": 1, "flaky": 2}
    assert totals("tool", "stepwell_tool_breaker") == {"broken": 2}


def test_no_label_holds_a_user_a_session_a_run_or_an_invented_name(seen):
    series = seen.prometheus.ask("series", **{"match[]": '{__name__=~"stepwell_.*"}'})

    values = set(itertools.chain.from_iterable(labels.values() for labels in series))
    assert [value for value in nonempty(values) if re.search(r"private|invented|[0-9a-f]{8}", value)] == []
    assert {
        labels["__name__"].removesuffix("_created").removesuffix("_total") for labels in series if "tenant" in labels
    } == {
        "stepwell_tokens",
        "stepwell_cost_usd",
    }


def test_the_manual_lists_exactly_the_metrics_that_are_served(seen):
    names = {name.removesuffix("_total") for name in seen.prometheus.ask("metadata")}
    served = {name for name in names if re.fullmatch("stepwell_.*(?<!_created)", name)}

    assert set(re.findall(r"(?m)^\| `(stepwell_\w+?)(?:_total)?`", MANUAL)) == served
