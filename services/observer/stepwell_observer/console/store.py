"""The long-term store: its namespaces and items, and the forms that write, delete and index them.

Looking at an item does not start its time to live again.
"""

import asyncio
import time

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from stepwell.errors import EmbeddingFailed, InvalidArgument, PermissionDenied
from stepwell.v1 import item_pb2 as pb
from stepwell_observer.console import json_text, messages
from stepwell_observer.console.actions import Done, Stale, Submission, action
from stepwell_observer.console.api import ApiClient, if_allowed
from stepwell_observer.console.formatting import count
from stepwell_observer.console.rendering import number_in, render, status_of
from stepwell_observer.console.urls import url

_PAGE_SIZE = 25
_INDEXING_SECONDS = 10


async def show_list(request: Request) -> Response:
    api, query = ApiClient(request), request.query_params
    prefix = _labels(query.get("namespace", ""))
    start, first = number_in(request, "start", 0), number_in(request, "first", 0)
    # One more than a page tells whether there is another.
    search = pb.SearchItemsRequest(
        namespace_prefix=prefix,
        query=query.get("query", ""),
        filter_json=query.get("filter", ""),
        limit=_PAGE_SIZE + 1,
        offset=start,
        refresh_ttl=False,
    )
    listing = pb.ListItemNamespacesRequest(prefix=prefix, max_depth=len(prefix) + 1, limit=_PAGE_SIZE + 1, offset=first)
    try:
        found, below = await asyncio.gather(
            api.items.SearchItems(search), if_allowed(api.items.ListItemNamespaces(listing))
        )
    except (InvalidArgument, PermissionDenied, EmbeddingFailed) as error:
        # The store's top is closed to an end user, who is at no fault for opening the page.
        return render(request, "store.html", status_of(error) if query else 200, prefix=prefix, problem=str(error))
    namespaces = below.namespaces if below else []
    return render(
        request,
        "store.html",
        prefix=prefix,
        items=found.items[:_PAGE_SIZE],
        namespaces=[one.labels for one in namespaces[:_PAGE_SIZE] if len(one.labels) > len(prefix)],
        more_items=found.items[_PAGE_SIZE:] and start + _PAGE_SIZE,
        more_namespaces=namespaces[_PAGE_SIZE:] and first + _PAGE_SIZE,
    )


async def ask_about_item(request: Request) -> Response:
    query = request.query_params
    if (item := await _read(ApiClient(request), query.get("namespace", ""), query.get("key", ""))) is None:
        raise HTTPException(404, "the store has no such item; it may have been deleted, or have expired")
    return render(request, "item.html", item=item, deleting=request.scope["path"].endswith("/delete"))


async def ask_for_new(request: Request) -> Response:
    return render(request, "item.html")


async def ask_to_index(request: Request) -> Response:
    return render(request, "store_index.html")


@action
async def put(form: Submission) -> Done:
    is_new = not form["version"]
    namespace, key = (form[name].strip() if is_new else form.query(name) for name in ("namespace", "key"))
    wanted = pb.PutItemRequest(namespace=_labels(namespace), key=key, value_json=form.json("value"))
    if paths := form["index"].strip():
        wanted.index.SetInParent()
        wanted.index.paths.extend(path.strip() for path in paths.split(",") if paths != "none")
    if form["lifetime"].strip() == "forever":
        wanted.ttl.SetInParent()
    elif form["lifetime"].strip():
        wanted.ttl.FromTimedelta(form.duration("lifetime"))
    current = await _read(form.api, namespace, key)
    if _version(current) == form["version"]:
        await form.api.items.PutItem(wanted)
    elif not (current and _same(current.value_json, wanted.value_json)):
        raise Stale(
            "an item has this key already, and was left as it is; choose another key, or edit that item"
            if is_new
            else "the item has changed since this form was opened, so nothing was stored; open it again"
        )
    return Done("The item is stored.", url("/store", namespace=namespace), leaves=is_new)


@action
async def delete(form: Submission) -> Done:
    namespace, key = form.query("namespace"), form.query("key")
    if current := await _read(form.api, namespace, key):
        if _version(current) != form["version"]:
            raise Stale("the item has changed since this form was opened, so it was not deleted; open it again")
        await form.api.items.DeleteItem(pb.DeleteItemRequest(namespace=current.namespace, key=key))
    return Done("The item is deleted.", url("/store", namespace=namespace))


@action
async def index(form: Submission) -> Done:
    """Index for a few seconds. Each page is kept, so the next request goes on from there."""
    wanted, deadline = pb.IndexItemsRequest(), time.monotonic() + _INDEXING_SECONDS
    indexed, failures = 0, list[pb.IndexFailure]()
    while True:
        page = await form.api.items.IndexItems(wanted)
        indexed, wanted.page_token = indexed + page.indexed, page.next_page_token
        failures += page.failures
        if not wanted.page_token or time.monotonic() > deadline:
            break
    message = f"Indexed {count(indexed, 'item')}."
    if failures:
        message += (
            f" {len(failures):,} could not be embedded, such as {failures[0].key!r:.80}: {failures[0].error:.200}"
        )
    return Done(message + " More are left; index again to go on." * bool(wanted.page_token), url("/store"))


async def _read(api: ApiClient, namespace: str, key: str) -> pb.Item | None:
    found = await api.items.GetItem(pb.GetItemRequest(namespace=_labels(namespace), key=key, refresh_ttl=False))
    return found.item if found.HasField("item") else None


def _labels(namespace: str) -> list[str]:
    return namespace.split(".") if namespace else []


def _version(item: pb.Item | None) -> str:
    return item.update_time.ToJsonString() if item else ""


def _same(stored: str, given: str) -> bool:
    return json_text.indent(stored) == json_text.indent(messages.dump(messages.parse(given)))


ROUTES = {
    "GET /store": show_list,
    "GET /store/new": ask_for_new,
    "GET /store/item": ask_about_item,
    "GET /store/delete": ask_about_item,
    "GET /store/index": ask_to_index,
    "POST /store/new": put,
    "POST /store/item": put,
    "POST /store/delete": delete,
    "POST /store/index": index,
}
