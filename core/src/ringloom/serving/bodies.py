"""Reads the body of a request, within a size and a time."""

import asyncio
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import BinaryIO

from starlette.requests import Request

from ringloom.serving.protocol import ServingError

_SLOWEST_BYTES_PER_SECOND = 1 << 14
_WRITE_BYTES = 1 << 21


def declared_size(request: Request, limit: int) -> int | None:
    """Return the body's size, unless it comes in chunks. One above `limit` is refused unread."""
    if "transfer-encoding" in request.headers:
        return None
    size = int(request.headers.get("content-length", 0))
    _check_size(size, limit)
    return size


async def read_body(request: Request, limit: int, stall_seconds: float) -> bytes:
    return b"".join([chunk async for chunk in _chunks(request, limit, stall_seconds)])


async def copy_body(request: Request, size: int, stall_seconds: float, file: BinaryIO) -> None:
    """Write the body to `file` as it arrives, on another thread, as a disk can be slow."""
    waiting = bytearray()
    async for chunk in _chunks(request, size, stall_seconds):
        waiting += chunk
        if len(waiting) >= _WRITE_BYTES:
            await asyncio.to_thread(file.write, waiting)
            waiting = bytearray()
    await asyncio.to_thread(file.write, waiting)


async def _chunks(request: Request, limit: int, stall_seconds: float) -> AsyncIterator[bytes]:
    """Each chunk adds time to the deadline by its size, so that a trickle times out too."""
    stream, clock = request.stream(), asyncio.get_running_loop().time
    patience, received = stall_seconds, 0
    while True:
        deadline = clock() + patience
        try:
            async with asyncio.timeout_at(deadline):
                chunk = await anext(stream, None)
        except TimeoutError:
            raise ServingError(
                f"the body stalled after {received:,} bytes: it fell {stall_seconds:g} seconds "
                f"behind a rate of {_SLOWEST_BYTES_PER_SECOND:,} bytes a second",
                HTTPStatus.REQUEST_TIMEOUT,
            ) from None
        if chunk is None:
            return
        received += len(chunk)
        _check_size(received, limit)
        patience = min(deadline - clock() + len(chunk) / _SLOWEST_BYTES_PER_SECOND, stall_seconds)
        yield chunk


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ServingError(
            f"the body has {size:,} bytes or more, and this model's interface allows at most "
            f"{limit:,} here",
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        )
