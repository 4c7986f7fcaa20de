import asyncio
import threading

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

blocked, unblocked, polling, abandoned = (threading.Event() for _ in range(4))


async def block(request):
    blocked.set()
    return JSONResponse(unblocked.wait(15))


async def poll(request):
    polling.set()
    while not await request.is_disconnected():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    abandoned.set()
    return JSONResponse(None)


async def docs(request):
    return JSONResponse("the project's")


app = Starlette(routes=[Route("/block", block), Route("/poll", poll), Route("/docs", docs)])
