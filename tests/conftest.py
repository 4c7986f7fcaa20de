import gc

import pytest
from hypothesis import settings

from tests.support.isolation import project_imports_undone

pytest_plugins = ["tests.support.redis", "tests.support.sql", "tests.support.services", "tests.support.deployments"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

_NEED_OTHER_PROGRAMS = ("clients", "console", "importing", "monitoring", "parity", "redis")
_LONGEST_FIRST = (
    *("scheduler", "redis", "crons", "state", "parity", "docs", "dev", "assistants"),
    *("archive", "policies", "console", "observer", "agents", "a2a_api", "front_ends", "guardrails"),
    *("cli", "http", "end_users", "access", "mcp_server", "sdks", "versions", "steering"),
    *("examples", "chaos", "children", "budgets", "rolling", "traces", "toolgateway"),
)


def pytest_configure(config):
    config.addinivalue_line("markers", "processes(why): this module's services each need a process of their own")
    # As in a service. With LangChain's imports in memory, the default spends seconds on full collections.
    gc.set_threshold(50_000, 10, 10)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def _forget_projects():
    with project_imports_undone():
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_on_a_cluster = getattr(item, "callspec", None) and item.callspec.params.get("redis_url") == "cluster"
        if item.path.parent.name in _NEED_OTHER_PROGRAMS or is_on_a_cluster:
            item.add_marker("slow")
    # So that no worker starts a long folder when the other is nearly done.
    places = {folder: place for place, folder in enumerate(_LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A folder's tests share their fixtures, so they go to one worker."""
    from xdist.scheduler import LoadScopeScheduling

    class ByFolder(LoadScopeScheduling):
        def _split_scope(self, nodeid):
            return nodeid.partition("::")[0].rpartition("/")[0]

    return ByFolder(config, log)
