"""The URLs that an A2A client adds to a run, with the credentials that their receivers want."""

from collections.abc import Mapping, Sequence

from stepwell._wire.ids import check_id
from stepwell.v1 import outbox_pb2
from stepwell.v1.outbox_pb2 import PushConfig
from stepwell.v1.run_state_pb2 import RunRef
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.webhook_targets import check_allowed
from stepwell_scheduler.context.secrets import Secrets, seal

MAX_PUSH_CONFIGS = 5


def may_push(client: ClientCall) -> bool:
    """An end user names no webhook, and must not read the URLs that its backend has named."""
    hooks = client.settings.webhooks
    is_on = hooks.secret and hooks.allowed_hosts and not client.settings.http.disable_webhooks
    return bool(is_on) and not client.caller.end_user


class PushConfigs:
    """One run's push configs. This checks no access, so the caller must be one that `may_push` and may read the run."""

    def __init__(self, client: ClientCall, run_id: str) -> None:
        self._ref = RunRef(tenant=client.caller.tenant, run_id=run_id)
        self._settings = client.settings
        self._outbox = client.api.peers.outbox

    def make(self, id: str, url: str, scheme: str, secrets: Mapping[str, str]) -> PushConfig:
        """Check a config and seal its secrets. The run need not exist yet."""
        check_allowed(url, self._settings.webhooks)
        sealed = seal(secrets, self._ref.run_id, self._settings.secrets_key)
        return PushConfig(id=check_id("the push config's id", id), url=url, scheme=scheme, sealed_secrets=sealed)

    def secrets_of(self, config: PushConfig) -> Mapping[str, str]:
        """Raises ConfigError if the key has changed since they were sealed."""
        return Secrets(config.sealed_secrets, self._ref.run_id, self._settings.secrets_key).unseal()

    async def set(self, config: PushConfig) -> None:
        request = outbox_pb2.SetPushConfigRequest(run=self._ref, config=config, limit=MAX_PUSH_CONFIGS)
        await self._outbox.SetPushConfig(request)

    async def all(self) -> Sequence[PushConfig]:
        return (await self._outbox.ListPushConfigs(outbox_pb2.ListPushConfigsRequest(run=self._ref))).configs

    async def find(self, id: str) -> PushConfig | None:
        return next((config for config in await self.all() if config.id == id), None)

    async def delete(self, id: str) -> None:
        await self._outbox.DeletePushConfig(outbox_pb2.DeletePushConfigRequest(run=self._ref, config_id=id))
