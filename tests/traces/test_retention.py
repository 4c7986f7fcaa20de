import time

from stepwell_observer.tables import CONTENT
from tests.observer.recording import stored_rows
from tests.support.probing import Chat, deploy, say
from tests.traces.recorded import CONFIG, trace_of


def test_content_follows_the_retention_of_traces_where_that_is_shorter(tmp_path):
    with deploy(tmp_path, CONFIG, {"STEPWELL_RETENTION__TRACES": "20m"}) as deployment:
        chat, start = Chat(deployment), time.time()
        trace_of(chat, chat.run("clerk", say("Hello.")))
        (bucket,) = {row.bucket for row in stored_rows(deployment.database_url, CONTENT)}

    assert start + 1200 <= bucket <= time.time() + 1501
