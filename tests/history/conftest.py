import pytest

from tests.history.shop import open_shop


@pytest.fixture(scope="module")
def shop(tmp_path_factory, postgresql):
    with (
        postgresql.empty_schema() as url,
        open_shop(tmp_path_factory.mktemp("shop"), database_url=url, auth=True) as shop,
    ):
        yield shop
