"""Reads the body of a request on the server, with limits on its size and on how slowly it comes."""

import asyncio
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import BinaryIO

from starlette.requests import Request

from ringloom.serving.protocol import ServingError

_SLOWEST_BYTES_PER_SECOND = 1 << 14
# An upload is written to its file whenever this many bytes have been collected.
_WRITE_BYTES = 1 << 21


def declared_size(request: Request, limit: int) -> int | None:
    """Return the size that the request's headers declare for its body, or None if it is chunked.

    A size above `limit` bytes is refused with status 413, before any of the body is read.
    """
    if "transfer-encoding" in request.headers:
        return None
    size = int(request.headers.get("content-length", 0))
    _check_size(size, limit)
    return size


async def read_body(request: Request, limit: int, stall_seconds: float) -> bytes:
    """Return the whole body. It is refused if it exceeds `limit` bytes or if it stalls."""
    return b"".join([chunk async for chunk in _chunks(request, limit, stall_seconds)])


async def copy_body(request: Request, size: int, stall_seconds: float, file: BinaryIO) -> None:
    """Write a body of at most `size` bytes to `file` as it arrives.

    The writes run on another thread, so that a slow disk does not block the event loop.
    """
    buffer = bytearray()
    async for chunk in _chunks(request, size, stall_seconds):
        buffer += chunk
        if len(buffer) >= _WRITE_BYTES:
            await asyncio.to_thread(file.write, buffer)
            buffer = bytearray()
    await asyncio.to_thread(file.write, buffer)


async def _chunks(request: Request, limit: int, stall_seconds: float) -> AsyncIterator[bytes]:
    """Yield the body's chunks, and refuse a body that exceeds `limit` bytes or arrives too slowly.

    The first deadline is `stall_seconds` from now. Each chunk postpones the deadline by the time
    that the chunk would take at `_SLOWEST_BYTES_PER_SECOND`, but never to more than `stall_seconds`
    after the chunk's arrival. A client that sends a byte now and then therefore times out, like one
    that sends nothing.
    """
    stream, clock = request.stream(), asyncio.get_running_loop().time
    seconds_left, received = stall_seconds, 0
    while True:
        deadline = clock() + seconds_left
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
        seconds_left = min(
            deadline - clock() + len(chunk) / _SLOWEST_BYTES_PER_SECOND, stall_seconds
        )
        yield chunk


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ServingError(
            f"the body has {size:,} bytes or more, and this model's interface allows at most "
            f"{limit:,} for this route",
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        )
