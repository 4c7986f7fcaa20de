"""While SQL is down, what is in Redis goes on, and the rest waits."""

from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.history.shop import chat, copy_of, open_shop, paid, wait_until_moved
from tests.support.deployments import ForkedDeployment
from tests.support.postgresql import PostgreSql


def test_live_sessions_go_on_and_nothing_is_lost(tmp_path):
    with (
        PostgreSql() as postgresql,
        open_shop(tmp_path, ForkedDeployment, database_url=postgresql.url) as shop,
        ThreadPoolExecutor() as threads,
    ):
        chat(shop.client, "Before.", "archived", order=1)
        wait_until_moved(shop, "archived", "state", "toolgateway")
        # So that it has no copy of the session in memory.
        shop.restart("state")

        postgresql.kill()
        waiting = threads.submit(chat, shop.client, "During.", "archived", order=2)
        history = threads.submit(httpx.post, f"{shop.http}/threads/search", json={}, timeout=60)
        live = [chat(shop.client, "One.", "live", order=3)]
        for service in ("state", "toolgateway", "observer"):
            shop.restart(service)
        live.append(chat(shop.client, "Two.", "live", order=4))

        assert history.result().status_code == 503
        assert f"cannot use the database at postgresql://127.0.0.1:{postgresql.port}" in history.result().text
        assert not waiting.done() and not copy_of(shop, "live")

        postgresql.start()

        assert len(waiting.result().output["messages"]) == 4
        assert sorted(paid(shop)) == list("1234")
        assert shop.client.count_runs(state="succeeded") == 4
        wait_until_moved(shop, "live", "state", "toolgateway")
        assert [len(shop.client.run(run.id).trace().steps) for run in live] == [3, 3]
