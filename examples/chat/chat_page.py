"""Serves the page beside the API, so that both have one origin."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.responses import FileResponse, PlainTextResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

FOLDER = Path(__file__).parent


def page(request):
    if not (FOLDER / "dist" / "chat.js").exists():
        return PlainTextResponse("The page is not built. Run `npm ci && npm run build` in examples/chat.", 503)
    return FileResponse(FOLDER / "index.html")


app = Starlette(routes=[Route("/", page), Mount("/dist", StaticFiles(directory=FOLDER / "dist", check_dir=False))])
