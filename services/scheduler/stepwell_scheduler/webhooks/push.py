"""A webhook that is an A2A push notification."""

import contextlib

from stepwell._auth.principal import Principal, Role
from stepwell.errors import RunNotFound
from stepwell.v1.outbox_pb2 import TakenWebhook
from stepwell_scheduler.a2a_api import require_sdk
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.app.push_configs import PushConfigs
from stepwell_scheduler.webhooks.payload import MAX_VALUES_BYTES


async def make_notification(api: ApiDependencies, taken: TakenWebhook) -> tuple[str, dict[str, str], bytes] | None:
    """Give a try's URL, its own headers and its body, or None if its config or its run has been deleted."""
    require_sdk()
    from stepwell_scheduler.a2a_api import push

    client, run_id = ClientCall(api, Principal(taken.tenant, "", Role.CALLER, relayed=True)), taken.webhook.run_id
    configs = PushConfigs(client, run_id)
    with contextlib.suppress(RunNotFound):
        if config := await configs.find(taken.webhook.push_config_id):
            return config.url, push.headers_of(configs, config), await push.body_of(client, run_id, MAX_VALUES_BYTES)
    return None
