import os

import httpx
from langchain.agents import create_agent
from langchain_core.tools import tool

from stepwell.testing import ScriptedChatModel, tool_call

_http = httpx.AsyncClient(trust_env=False)


@tool
async def api() -> int:
    """Call the API."""
    return (await _http.get(os.environ["API_URL"])).status_code


graph = create_agent(ScriptedChatModel([tool_call("api"), "Done."]), [api])
