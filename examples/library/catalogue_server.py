"""An ordinary MCP server, which knows nothing of Stepwell."""

import re

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

BOOKS = [
    ("Frankenstein", "Mary Shelley", "on shelf 3"),
    ("Middlemarch", "George Eliot", "on loan until Friday"),
    ("Persuasion", "Jane Austen", "on shelf 1"),
]

server = MCPServer("catalogue", log_level="ERROR")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def search(query: str) -> str:
    """Find books by words of their title or author, and say where they are."""
    words = set(re.findall(r"\w+", query.lower()))
    found = [book for book in BOOKS if words & set(f"{book[0]} {book[1]}".lower().split())]
    return " ".join(f"{title}, by {author}, is {place}." for title, author, place in found) or "No book matches."


if __name__ == "__main__":
    server.run()
