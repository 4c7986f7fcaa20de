"""The crons, and the forms that make, change, stop and delete one."""

from datetime import UTC, datetime

from google.protobuf.field_mask_pb2 import FieldMask
from starlette.requests import Request
from starlette.responses import Response

from stepwell._wire.ids import digest
from stepwell.errors import InvalidArgument, UnknownAgent
from stepwell.v1 import cron_pb2 as pb
from stepwell.v1.scheduler_pb2 import IfBusy
from stepwell_observer.console import json_text, messages
from stepwell_observer.console.actions import Done, Stale, Submission, action
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.formatting import moment, word
from stepwell_observer.console.rendering import render, status_of
from stepwell_observer.console.urls import url
from stepwell_observer.console.versions import served_agents

_TEXTS = ("schedule", "timezone", "webhook_url")
_OBJECTS = ("input_json", "context_json", "config_json", "metadata_json")


async def show_list(request: Request) -> Response:
    query = request.query_params
    wanted = pb.ListCronsRequest(
        agent=query.get("agent", ""),
        session_id=query.get("session", ""),
        user_id=query.get("user", ""),
        enabled={"enabled": True, "disabled": False}.get(query.get("state", "")),
        page_token=query.get("page", ""),
    )
    try:
        page = await ApiClient(request).crons.ListCrons(wanted)
    except (InvalidArgument, UnknownAgent) as error:
        return render(request, "crons.html", status_of(error), problem=str(error))
    return render(request, "crons.html", crons=page.crons, older=page.next_page_token)


async def show(request: Request) -> Response:
    return render(request, "cron.html", cron=await _read(request))


async def ask_for_settings(request: Request) -> Response:
    if request.path_params:
        cron = await _read(request)
        return render(request, "cron_form.html", cron=cron, values=_as_fields(cron), version=_version(cron))
    agents = await served_agents(ApiClient(request))
    return render(request, "cron_form.html", values=_as_fields(pb.Cron()), agents=agents)


async def ask_to_delete(request: Request) -> Response:
    return render(request, "cron_delete.html", cron=await _read(request))


@action
async def create(form: Submission) -> Done:
    cron = _parse(form)
    cron.agent, cron.assistant_id = form["agent"], form["assistant"]
    cron.session_id, cron.user_id = form["session"].strip(), form["user"].strip()
    if form["message"].strip():
        if cron.input_json:
            raise InvalidArgument("give a message or an input, not both")
        cron.input_json = messages.dump({"messages": [{"role": "user", "content": form["message"]}]})
    made = await form.api.crons.CreateCron(pb.CreateCronRequest(cron=cron, request_id=form.request_id))
    return Done("The cron is created.", url(f"/crons/{made.cron.id}"), leaves=True)


@action
async def update(form: Submission) -> Done:
    current, wanted = await _read(form.request), _parse(form)
    before = _as_fields(current)
    # Only what differs, since whoever changes a cron's run becomes its creator.
    if changed := [name for name, text in _as_fields(wanted).items() if text != before[name]]:
        if form["version"] != _version(current):
            raise Stale("someone has changed this cron since the form was opened, so nothing was set; open it again")
        change = pb.UpdateCronRequest(cron_id=current.id, cron=wanted, update_mask=FieldMask(paths=changed))
        await form.api.crons.UpdateCron(change)
    return Done("The cron has these settings.", url(f"/crons/{current.id}"))


@action
async def switch(form: Submission) -> Done:
    id, enabled = form.request.path_params["cron"], form["enabled"] == "yes"
    change = pb.UpdateCronRequest(cron_id=id, cron=pb.Cron(enabled=enabled), update_mask=FieldMask(paths=["enabled"]))
    cron = (await form.api.crons.UpdateCron(change)).cron
    return Done(f"The cron is {'enabled' if enabled else 'disabled'}.", url(f"/crons/{cron.id}"))


@action
async def delete(form: Submission) -> Done:
    await form.api.crons.DeleteCron(pb.DeleteCronRequest(cron_id=form.request.path_params["cron"]))
    return Done("The cron is deleted.", url("/crons"), leaves=True)


async def _read(request: Request) -> pb.Cron:
    return (await ApiClient(request).crons.GetCron(pb.GetCronRequest(cron_id=request.path_params["cron"]))).cron


def _as_fields(cron: pb.Cron) -> dict[str, str]:
    """Return the settings that can be changed, as the form shows them, under their names in an update's mask."""
    objects = {name: json_text.indent(getattr(cron, name)) for name in _OBJECTS}
    return {
        **{name: getattr(cron, name) for name in _TEXTS},
        **{name: "" if text == "{}" else text for name, text in objects.items()},
        "end_time": f"{moment(cron.end_time):%Y-%m-%dT%H:%M}" if cron.HasField("end_time") else "",
        "if_busy": word(cron, "if_busy"),
        "keep_sessions": "yes" if cron.keep_sessions else "",
    }


def _version(cron: pb.Cron) -> str:
    return digest(*_as_fields(cron).values()).hex()


def _parse(form: Submission) -> pb.Cron:
    cron = pb.Cron(if_busy=form.choice("if_busy", IfBusy.DESCRIPTOR), keep_sessions=bool(form["keep_sessions"]))
    for name in _TEXTS:
        setattr(cron, name, form[name].strip())
    for name in _OBJECTS:
        setattr(cron, name, form.json(name))
    if text := form["end_time"].strip():
        try:
            end = datetime.fromisoformat(text)
            cron.end_time.FromDatetime(end.replace(tzinfo=end.tzinfo or UTC))
        except (ValueError, OverflowError):
            raise InvalidArgument(f"the end is {text[:80]!r}; write a time as 2030-01-31T09:00, in UTC") from None
    return cron


ROUTES = {
    "GET /crons": show_list,
    "GET /crons/new": ask_for_settings,
    "GET /crons/{cron}": show,
    "GET /crons/{cron}/edit": ask_for_settings,
    "GET /crons/{cron}/delete": ask_to_delete,
    "POST /crons/new": create,
    "POST /crons/{cron}/edit": update,
    "POST /crons/{cron}/switch": switch,
    "POST /crons/{cron}/delete": delete,
}
