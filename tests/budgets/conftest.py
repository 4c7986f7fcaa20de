import pytest

from tests.budgets.spending import CONFIG, shop_server
from tests.support.probing import Chat, deploy

SETTINGS = {
    # Long, so that a busy machine causes no recovery.
    "STEPWELL_SCHEDULER__LEASE": "30s",
    "STEPWELL_BUDGETS__USER__TOKENS": "1000000",
    "STEPWELL_BUDGETS__USER__BREAKER__TOKENS": "200000",
}


@pytest.fixture(scope="session")
def shop():
    with shop_server() as server:
        yield server


@pytest.fixture(scope="module")
def spending(tmp_path_factory, deployment_class, shop):
    probes = tmp_path_factory.mktemp("probes")
    with deploy(probes, CONFIG, shop.env | SETTINGS, schedulers=2, using=deployment_class) as running:
        yield running


@pytest.fixture
def client(spending):
    return spending.client


@pytest.fixture
def chat(spending):
    """Its id also serves as that of a new user."""
    return Chat(spending)
