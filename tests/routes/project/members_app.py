import contextlib

from fastapi import FastAPI, Request, WebSocket
from langgraph_sdk import get_client


@contextlib.asynccontextmanager
async def lifespan(app):
    app.state.banned = {"eve"}
    yield {"members": {"ann", "bob", "eve"}}


plain = FastAPI(lifespan=lifespan)


@plain.post("/mine")
async def mine(request: Request):
    threads = [one["thread_id"] for one in await get_client().threads.search()]
    return [request.user.identity, request.auth.scopes, request.user["said"], await request.json(), threads]


@plain.websocket("/socket")
async def socket(websocket: WebSocket):
    await websocket.accept()
    await websocket.send_json([websocket.user.identity, await get_client().threads.count()])
    await websocket.close()


app = FastAPI(lifespan=lifespan, routes=plain.routes)


@app.middleware("http")
async def sign_in_by_cookie(request, call_next):
    if name := request.cookies.get("name"):
        request.scope["headers"] = [*request.scope["headers"], (b"authorization", f"Bearer {name}".encode())]
    if request.url.path == "/assistants/count":
        await get_client().assistants.count()
    return await call_next(request)
