"""TTLs under the project's own handlers."""

from pathlib import Path

import httpx
import pytest

from stepwell.errors import PermissionDenied
from tests.project_auth.conftest import Visitor
from tests.support.deployments import InProcessDeployment

CONFIG = Path(__file__).with_name("signed_in") / "langgraph.json"


def test_a_user_who_may_not_delete_a_thread_cannot_have_a_ttl_do_it():
    with (
        InProcessDeployment(CONFIG, auth=True) as stepwell,
        Visitor(stepwell, "ann") as ann,
        Visitor(stepwell, "archivist") as archivist,
    ):
        thread = ann.thread()

        with pytest.raises(httpx.HTTPStatusError) as refusal:
            ann.sdk.threads.update(thread, metadata={"topic": "trips"}, ttl=1)
        with pytest.raises(PermissionDenied):
            ann.grpc.session(thread).set_ttl(60, "keep_latest")

        found = ann.grpc.session(thread).get()
        assert (refusal.value.response.status_code, found.ttl, found.attributes) == (403, None, {})
        assert archivist.grpc.session(thread).set_ttl(60).ttl
        assert ann.grpc.session(thread).set_ttl(None).ttl is None
