"""An MCP server. Run as a program, it serves stdio, or HTTP on the port that it is given."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations


def make_server():
    server = MCPServer("crm", log_level="ERROR")
    waiting, opened = set(), asyncio.Event()

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def find(name: str) -> str:
        """Find a customer."""
        if name == "nobody":
            raise ToolError("no such customer")
        return f"{name} is customer 7"

    @server.tool(name="notes.put", annotations=ToolAnnotations(idempotent_hint=True))
    def put_note() -> list:
        return ["stored", Image(data=b"12345", format="png")]

    @server.tool()
    def process(child: bool = False) -> str:
        """The child shares this server's output, and outlives it."""
        children = [subprocess.Popen(["sleep", "600"], stdout=OUTPUT).pid] if child else []
        return " ".join(map(str, [os.getpid(), *children]))

    @server.tool()
    def variable(name: str) -> str:
        return os.environ.get(name, "unset")

    @server.tool()
    def write_and_die(path: str) -> str:
        with Path(path).open("a") as file:
            file.write("written\n")
        os._exit(1)

    @server.tool()
    def dump(size: int) -> str:
        return "x" * size

    @server.tool()
    async def gather(number: int, ctx: Context) -> str:
        waiting.add(number)
        try:
            await opened.wait()
        finally:
            waiting.discard(number)
        return f"{number} {(ctx.headers or {}).get('authorization', '')}".strip()

    @server.tool()
    async def gathered(release: bool = False) -> str:
        if release:
            opened.set()
        return str(len(waiting))

    return server


if __name__ == "__main__":
    OUTPUT = os.dup(1)
    if sys.argv[1:]:
        make_server().run("streamable-http", port=int(sys.argv[1]))
    else:
        make_server().run()
