from langgraph_sdk import get_client
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Route


async def name_the_user(request, call_next):
    user = request.scope.get("user")
    response = await call_next(request)
    response.headers["x-user"] = user.identity if user else "nobody"
    return response


async def me(request):
    """Say who calls: a user, or nobody."""
    here = request.url_for("me", shelf="top").path
    counted = await get_client().threads.count()
    return JSONResponse([request.user.identity, (await request.body()).decode(), here, counted])


app = Starlette(
    routes=[Route("/me/{shelf}", me, methods=["POST"])], middleware=[Middleware(BaseHTTPMiddleware, name_the_user)]
)
