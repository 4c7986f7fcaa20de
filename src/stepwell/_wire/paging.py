"""What the RPCs that answer in pages share, in every service and in their callers."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Protocol, TypeVar

from stepwell.errors import InvalidArgument

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 500


class _Request(Protocol):
    """Matches any request that takes a page token."""

    page_token: str


class _Page(Protocol):
    """Matches any response that gives the next page's token."""

    next_page_token: str


Request = TypeVar("Request", bound=_Request)
Page = TypeVar("Page", bound=_Page)


def page_size(asked: int) -> int:
    if asked < 0:
        raise InvalidArgument(f"the page size is {asked}; it cannot be negative")
    return min(asked or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)


def bad_page_token(token: str) -> InvalidArgument:
    return InvalidArgument(f"page_token {token[:80]!r} is malformed; pass the last page's next_page_token, or none")


async def pages(call: Callable[[Request], Awaitable[Page]], request: Request) -> AsyncGenerator[Page, None]:
    """Yield every page of a listing. This changes the request's `page_token` as it goes."""
    while True:
        yield (page := await call(request))
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token
