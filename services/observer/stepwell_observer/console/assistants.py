"""The assistants, each one's versions, and the forms that make, change and delete one."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response

from stepwell.errors import InvalidArgument, UnknownAgent
from stepwell.v1 import assistant_pb2 as pb
from stepwell_observer.console import json_text
from stepwell_observer.console.actions import Done, Stale, Submission, action
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.rendering import render, status_of
from stepwell_observer.console.urls import url
from stepwell_observer.console.versions import served_agents

_PAGE_VERSIONS = 20
_MOVED_ON = "the assistant has another current version than when this form was shown, so nothing was changed"


async def show_list(request: Request) -> Response:
    query = request.query_params
    wanted = pb.ListAssistantsRequest(
        agent=query.get("agent", ""),
        name=query.get("name", ""),
        user_id=query.get("user", ""),
        page_token=query.get("page", ""),
    )
    try:
        page = await ApiClient(request).assistants.ListAssistants(wanted)
    except (InvalidArgument, UnknownAgent) as error:
        return render(request, "assistants.html", status_of(error), problem=str(error))
    return render(request, "assistants.html", assistants=page.assistants, following=page.next_page_token)


async def show(request: Request) -> Response:
    wanted = pb.ListAssistantVersionsRequest(
        assistant_id=request.path_params["assistant"],
        page_size=_PAGE_VERSIONS,
        page_token=request.query_params.get("page", ""),
    )
    assistant, page = await asyncio.gather(_read(request), ApiClient(request).assistants.ListAssistantVersions(wanted))
    return render(request, "assistant.html", assistant=assistant, versions=page.versions, older=page.next_page_token)


async def ask_for_settings(request: Request) -> Response:
    assistant = await _read(request) if request.path_params else None
    values = _as_fields(assistant or pb.Assistant(agent=request.query_params.get("agent", "")))
    agents = await served_agents(ApiClient(request))
    return render(request, "assistant_form.html", assistant=assistant, values=values, agents=agents)


async def ask_to_delete(request: Request) -> Response:
    return render(request, "assistant_delete.html", assistant=await _read(request))


@action
async def create(form: Submission) -> Done:
    wanted = pb.CreateAssistantRequest(
        settings=_change(form, pb.Assistant()), assistant_id=form.new_id, user_id=form["user"].strip(), may_exist=True
    )
    return _done("The assistant is created.", (await form.api.assistants.CreateAssistant(wanted)).assistant)


@action
async def update(form: Submission) -> Done:
    current = await _read(form.request)
    change = _change(form, current)
    if current.version != form.number("version"):
        if change.ListFields():
            raise Stale(_MOVED_ON)
        return _done(f"Version {current.version} has these settings.", current)
    if not change.ListFields():
        raise InvalidArgument("nothing has been changed, so no version was made")
    made = await form.api.assistants.UpdateAssistant(pb.UpdateAssistantRequest(assistant_id=current.id, change=change))
    return _done(f"Version {made.assistant.version} is made, and is current.", made.assistant)


@action
async def set_version(form: Submission) -> Done:
    current, version = await _read(form.request), min(form.number("wanted"), 2**31 - 1)
    if current.version not in (form.number("version"), version):
        raise Stale(_MOVED_ON)
    await form.api.assistants.SetAssistantVersion(
        pb.SetAssistantVersionRequest(assistant_id=current.id, version=version)
    )
    return _done(f"Version {version} is current.", current)


@action
async def delete(form: Submission) -> Done:
    id = form.request.path_params["assistant"]
    await form.api.assistants.DeleteAssistant(
        pb.DeleteAssistantRequest(assistant_id=id, delete_sessions=bool(form["sessions"]))
    )
    return Done("The assistant is deleted.", url("/assistants"), leaves=True)


async def _read(request: Request) -> pb.Assistant:
    wanted = pb.GetAssistantRequest(assistant_id=request.path_params["assistant"])
    return (await ApiClient(request).assistants.GetAssistant(wanted)).assistant


def _as_fields(assistant: pb.Assistant) -> dict[str, str]:
    objects = {name: getattr(assistant, f"{name}_json") for name in ("context", "config", "metadata")}
    texts = {name: getattr(assistant, name).strip() for name in ("agent", "name", "description")}
    return texts | {name: json_text.indent(text or "{}") for name, text in objects.items()}


def _change(form: Submission, before: pb.Assistant) -> pb.AssistantChange:
    """Return only what differs, so that what the visitor has not touched stays exactly as it is."""
    change, shown = pb.AssistantChange(), _as_fields(before)
    for name in ("agent", "name", "description"):
        if name in form.fields and form[name].strip() != shown[name]:
            setattr(change, name, form[name].strip())
    for name in ("context", "config", "metadata"):
        if name in form.fields and json_text.indent(text := form.json(name) or "{}") != shown[name]:
            setattr(change, f"{name}_json", text)
    return change


def _done(message: str, assistant: pb.Assistant) -> Done:
    return Done(message, url(f"/assistants/{assistant.id}"), leaves=True)


ROUTES = {
    "GET /assistants": show_list,
    "GET /assistants/new": ask_for_settings,
    "GET /assistants/{assistant}": show,
    "GET /assistants/{assistant}/edit": ask_for_settings,
    "GET /assistants/{assistant}/delete": ask_to_delete,
    "POST /assistants/new": create,
    "POST /assistants/{assistant}/edit": update,
    "POST /assistants/{assistant}/version": set_version,
    "POST /assistants/{assistant}/delete": delete,
}
