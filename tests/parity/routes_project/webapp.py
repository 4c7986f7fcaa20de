import contextlib

from langgraph.config import get_store
from langgraph_sdk import get_client
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Route


@contextlib.asynccontextmanager
async def lifespan(app):
    app.state.greeting = "Welcome"
    yield


async def label(request, call_next):
    response = await call_next(request)
    response.headers["x-label"] = "shop"
    return response


async def own(request):
    return JSONResponse("the project's")


async def visit(request):
    await get_store().aput(("visits",), "last", {"greeting": request.app.state.greeting})
    return JSONResponse((await get_client().store.get_item(["visits"], "last"))["value"])


shadows = [Route(path, own) for path in ("/", "/ok", "/info", "/docs", "/openapi.json", "/metrics")]
app = Starlette(
    routes=[*shadows, Route("/threads/count", own, methods=["POST"]), Route("/threads", own), Route("/visit", visit)],
    middleware=[Middleware(BaseHTTPMiddleware, label)],
    lifespan=lifespan,
)
