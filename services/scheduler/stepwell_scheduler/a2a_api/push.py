"""A task's push configs, and what their receivers are sent. A config's token and credentials are never shown again."""

import re

from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import PushNotificationNotSupportedError, TaskNotFoundError
from google.protobuf.empty_pb2 import Empty

from stepwell._wire.ids import digest
from stepwell.errors import InvalidArgument
from stepwell.v1.outbox_pb2 import PushConfig
from stepwell.v1.scheduler_pb2 import GetRunRequest
from stepwell_scheduler.a2a_api.call import A2aCall
from stepwell_scheduler.a2a_api.json_rpc import as_result
from stepwell_scheduler.a2a_api.parts import to_json
from stepwell_scheduler.a2a_api.tasks import as_task, status_update
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.push_configs import PushConfigs, may_push

_MAX_SECRET_LENGTH = 4096


async def create_config(call: A2aCall, request: a2a.TaskPushNotificationConfig) -> a2a.TaskPushNotificationConfig:
    run_id, configs = await _configs(call, request.task_id)
    await configs.set(config := checked(call.client, run_id, request))
    return _shown(run_id, config)


async def get_config(
    call: A2aCall, request: a2a.GetTaskPushNotificationConfigRequest
) -> a2a.TaskPushNotificationConfig:
    run_id, configs = await _configs(call, request.task_id)
    if not (config := await configs.find(request.id)):
        raise TaskNotFoundError(f"task {run_id} has no push config {request.id!r:.80}")
    return _shown(run_id, config)


async def list_configs(
    call: A2aCall, request: a2a.ListTaskPushNotificationConfigsRequest
) -> a2a.ListTaskPushNotificationConfigsResponse:
    run_id, configs = await _configs(call, request.task_id)
    return a2a.ListTaskPushNotificationConfigsResponse(configs=[_shown(run_id, one) for one in await configs.all()])


async def delete_config(call: A2aCall, request: a2a.DeleteTaskPushNotificationConfigRequest) -> Empty:
    _, configs = await _configs(call, request.task_id)
    await configs.delete(request.id)
    return Empty()


def checked(client: ClientCall, run_id: str, given: a2a.TaskPushNotificationConfig) -> PushConfig:
    """Give a config as it is stored. One with no id gets that of its URL, so that a repeat adds no second one."""
    _require_push(client)
    scheme, secrets = (
        given.authentication.scheme,
        {"token": given.token, "credentials": given.authentication.credentials},
    )
    if scheme and not re.fullmatch(r"[\w.+-]{1,64}", scheme, re.ASCII):
        raise InvalidArgument(f"the scheme is {scheme!r:.80}; give one word, such as Bearer")
    for name, value in secrets.items():
        if len(value) > _MAX_SECRET_LENGTH or not (value.isascii() and value.isprintable()) or value != value.strip():
            raise InvalidArgument(
                f"a push config's {name} must be one line of up to {_MAX_SECRET_LENGTH} ASCII characters, with no "
                "space at either end"
            )
    kept = {name: value for name, value in secrets.items() if value}
    return PushConfigs(client, run_id).make(given.id or digest(given.url).hex(), given.url, scheme, kept)


def headers_of(configs: PushConfigs, config: PushConfig) -> dict[str, str]:
    secrets, headers = configs.secrets_of(config), {}
    if "token" in secrets:
        headers["x-a2a-notification-token"] = secrets["token"]
    if "credentials" in secrets:
        headers["authorization"] = f"{config.scheme} {secrets['credentials']}"
    return headers


async def body_of(client: ClientCall, run_id: str, limit: int) -> bytes:
    """Give the task as it is now, so that a late try does not undo a later one. A large one gives only its state."""
    task = await as_task(client, await client.ask(client.api.runs.get, GetRunRequest(run_id=run_id)), 0)
    body = to_json(await as_result(a2a.StreamResponse(task=task))).encode()
    task.status.ClearField("message")
    return body if len(body) <= limit else to_json(await as_result(status_update(task, task.status))).encode()


async def _configs(call: A2aCall, task_id: str) -> tuple[str, PushConfigs]:
    _require_push(call.client)
    run_id = (await call.run(task_id)).id
    return run_id, PushConfigs(call.client, run_id)


def _require_push(client: ClientCall) -> None:
    if not may_push(client):
        raise PushNotificationNotSupportedError(
            "an end user cannot use push notifications; stream the task instead"
            if client.caller.end_user
            else "push notifications need webhooks.allowed_hosts and STEPWELL_WEBHOOKS__SECRET, with webhooks enabled"
        )


def _shown(run_id: str, config: PushConfig) -> a2a.TaskPushNotificationConfig:
    authentication = a2a.AuthenticationInfo(scheme=config.scheme) if config.scheme else None
    return a2a.TaskPushNotificationConfig(id=config.id, task_id=run_id, url=config.url, authentication=authentication)
