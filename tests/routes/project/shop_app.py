import asyncio
import contextlib
import contextvars
import os
import sys
import threading
from pathlib import Path

from fastapi import BackgroundTasks, FastAPI, Request, WebSocket
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from langgraph.config import get_store
from langgraph_sdk import get_client
from langgraph_sdk.errors import APIStatusError
from pydantic import BaseModel
from routes_graph import MADE

client = get_client()
LABEL = contextvars.ContextVar("label")
blocked, unblocked = threading.Event(), threading.Event()
seen = {}


@contextlib.asynccontextmanager
async def lifespan(app):
    MADE["loop"] = asyncio.get_running_loop()
    yield {"greeting": "Welcome"}
    if farewell := os.environ.get("SHOP_FAREWELL"):
        await asyncio.to_thread(Path(farewell).touch)


app = FastAPI(lifespan=lifespan)
app.mount("/site", StaticFiles(directory=Path(__file__).with_name("static"), html=True))


class Labelling:
    def __init__(self, app):
        self.app = app

    async def __call__(self, scope, receive, send):
        async def labelled(message):
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-label", LABEL.get())]
            await send(message)

        LABEL.set(b"shop")
        await self.app(scope, receive, labelled)


app.add_middleware(Labelling)


@app.middleware("http")
async def translate(request, call_next):
    if token := request.query_params.get("token"):
        request.scope["headers"] = [*request.scope["headers"], (b"x-api-key", token.encode())]
        request.scope["query_string"] = b""
    request.scope["path"] = request.scope["path"].replace("/chats/", "/threads/")
    return await call_next(request)


class SoldOut(Exception):
    pass


@app.exception_handler(SoldOut)
def sold_out(request, error):
    return JSONResponse({"sold_out": str(error)}, 410)


@app.exception_handler(APIStatusError)
def refused(request, error):
    return JSONResponse(error.body, error.status_code)


class Order(BaseModel):
    item: str


@app.post("/orders", summary="Order <b>one</b> item")
def order(order: Order, request: Request):
    if order.item == "kettle":
        raise SoldOut(order.item)
    return f"{request.state.greeting}, one {order.item}"


@app.get("/ok")
@app.get("/info")
@app.post("/assistants/count")
async def shadow():
    return "the shop's"


@app.post("/echo")
async def echo(request: Request):
    class Echo(StreamingResponse):
        async def __call__(self, scope, receive, send):
            await self.stream_response(send)

    return Echo(piece.upper() async for piece in request.stream())


@app.post("/size")
async def size(request: Request):
    return sum([len(piece) async for piece in request.stream()])


@app.get("/endless/{name}")
async def endless(name: str):
    async def pieces():
        try:
            yield "first"
            await asyncio.Event().wait()
        finally:
            seen[name] = "closed"

    return StreamingResponse(pieces())


@app.websocket("/socket")
async def socket(websocket: WebSocket):
    await websocket.accept()
    await websocket.send_json([await websocket.receive_text(), await client.threads.count()])
    await websocket.close()


@app.get("/seen/{name}")
async def read_seen(name: str):
    return seen.get(name)


@app.post("/block")
async def block():
    blocked.set()
    return unblocked.wait(15)


@app.get("/exit")
async def leave():
    sys.exit(3)


@app.get("/mine")
async def mine():
    return [thread["thread_id"] for thread in await client.threads.search()]


@app.get("/drawing")
async def drawing():
    return await client.assistants.get_graph("clerk")


@app.get("/with-own-key")
async def with_own_key(key: str, header: str):
    return await get_client(headers={header: key} if header == "authorization" else None, api_key=key).threads.count()


@app.post("/later/{name}")
async def later(name: str, tasks: BackgroundTasks):
    async def count():
        try:
            seen[name] = ["counted", await client.threads.count()]
        except APIStatusError as error:
            seen[name] = ["refused", error.status_code]

    async def count_when_told():
        await MADE.setdefault(name, asyncio.Event()).wait()
        await count()

    if name == "background":
        tasks.add_task(count)
    elif name in MADE:
        MADE[name].set()
    else:
        MADE["task"] = asyncio.create_task(count_when_told())


@app.put("/notes/{key}")
def write_note(key: str):
    get_store().put(("notes",), key, {"from": "a route"})
