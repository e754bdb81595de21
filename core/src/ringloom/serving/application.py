"""The server's HTTP routes, as a Starlette (ASGI) application.

The handlers run on the event loop. They read the request, and pass slow work to a `Service` on
another thread. Inside the server, a session is named by its digest, which is a hash of the secret
identifier that the client sends.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ringloom.serialization import to_bytes
from ringloom.serving import protocol
from ringloom.serving.bodies import copy_body, declared_size, read_body
from ringloom.serving.guard import Guard, log_failure, refusal
from ringloom.serving.protocol import ServingError
from ringloom.serving.service import Service
from ringloom.serving.sessions import Upload
from ringloom.serving.work_queue import WorkQueue

_SWEEP_SECONDS = 60


def create_application(service: Service, token: str | None) -> Starlette:
    """Return the application that serves `service`.

    Clients must present `token`. If it is None, only programs on this machine are served.
    """
    guard = Guard(token)
    handlers = _Handlers(service, guard)
    table = [
        ("POST", protocol.RUN_ROUTE, handlers.run),
        ("GET", protocol.HEALTH_ROUTE, handlers.health),
        ("GET", protocol.INTERFACE_ROUTE, handlers.interface),
        ("POST", protocol.SESSION_ROUTE, handlers.create_session),
        ("GET", protocol.SESSION_ROUTE, handlers.describe_session),
        ("DELETE", protocol.SESSION_ROUTE, handlers.delete_session),
        ("POST", protocol.INPUTS_ROUTE, handlers.store_input),
    ]
    routes = [
        Route(
            path,
            guard.around(path, handler, needs_token=path != protocol.HEALTH_ROUTE),
            methods=[method],
        )
        for method, path, handler in table
    ]
    application = Starlette(
        routes=routes,
        exception_handlers={HTTPException: _unknown_route},
        lifespan=handlers.sweeping,
    )
    application.router.redirect_slashes = False
    return application


class _Handlers:
    """The handler of each route, and the background task that removes expired sessions."""

    def __init__(self, service: Service, guard: Guard) -> None:
        self._service, self._guard = service, guard
        self._messages, self._stall_seconds = service.messages, service.limits.stall_seconds
        self._queue = WorkQueue(service.limits)
        self._interface = to_bytes(service.messages.interface)

    async def health(self, request: Request) -> Response:
        """Report that the server is up. An authorized client is also told how busy it is."""
        facts: dict[str, Any] = {"status": "ok"}
        if self._guard.has_token(request):
            facts["runs"] = len(self._queue.runs)
            facts["key_sets_in_memory"] = self._service.key_sets_in_memory
        return JSONResponse(facts)

    async def interface(self, request: Request) -> Response:
        """Send the model's Interface and, if the model takes tables, the row limit per request."""
        rows = self._messages.max_rows
        headers = {protocol.MAX_ROWS_HEADER: str(rows)} if rows else {}
        return Response(self._interface, headers=headers, media_type=protocol.FILE_TYPE)

    async def create_session(self, request: Request) -> Response:
        """Receive a client's evaluation keys, and answer with the identifier of a new session."""
        async with self._upload(request, self._messages.max_keys_bytes, is_keys=True) as upload:
            identifier = await self._queue.run_on_worker(
                request, lambda: self._service.create_session(upload)
            )
        request.state.digest = self._service.sessions.digest(identifier)
        return JSONResponse({"session": identifier}, HTTPStatus.CREATED)

    async def describe_session(self, request: Request) -> Response:
        """List the names of the inputs that are stored in the session."""
        session = await self._session_digest(request)
        stored = await asyncio.to_thread(self._service.sessions.stored_inputs, session)
        return JSONResponse({"stored": list(stored)}, headers={"cache-control": "no-store"})

    async def delete_session(self, request: Request) -> Response:
        await asyncio.to_thread(self._service.delete_session, await self._session_digest(request))
        return Response(status_code=HTTPStatus.NO_CONTENT)

    async def store_input(self, request: Request) -> Response:
        """Receive one encrypted input, and keep it for the session's later runs."""
        session = await self._session_digest(request)
        async with self._upload(request, self._messages.max_inputs_bytes, is_keys=False) as upload:
            await self._queue.run_on_worker(
                request, lambda: self._service.store_input(session, upload)
            )
        return Response(status_code=HTTPStatus.NO_CONTENT)

    async def run(self, request: Request) -> Response:
        """Run the model on the request's inputs, and answer with the encrypted results."""
        limit = self._messages.max_request_bytes
        # This call refuses an oversized body before the request enters the work queue.
        declared_size(request, limit)
        session = await self._session_digest(request)
        with self._queue.place_for(session):
            body = await read_body(request, limit, self._stall_seconds)
            reply = await self._queue.run_on_worker(
                request, lambda: self._service.run(session, body)
            )
        return Response(reply, media_type=protocol.FILE_TYPE)

    @contextlib.asynccontextmanager
    async def sweeping(self, application: Starlette) -> AsyncIterator[None]:
        """Remove expired sessions at startup, and then regularly for as long as the server runs."""
        await self._sweep()
        task = asyncio.create_task(self._sweep_regularly())
        yield
        task.cancel()

    async def _sweep_regularly(self) -> None:
        while True:
            await asyncio.sleep(min(_SWEEP_SECONDS, self._service.limits.session_seconds))
            await self._sweep()

    async def _sweep(self) -> None:
        try:
            await asyncio.to_thread(self._service.sweep)
        except Exception as error:
            log_failure(error)

    async def _session_digest(self, request: Request) -> str:
        """Return the digest of the request's session, and postpone that session's expiry.

        An unknown or expired session raises a `ServingError` with status 404.
        """
        identifier = request.headers.get(protocol.SESSION_HEADER)
        if identifier is None:
            raise ServingError(
                f"the request lacks the header {protocol.SESSION_HEADER}", HTTPStatus.BAD_REQUEST
            )
        sessions = self._service.sessions
        digest = sessions.digest(identifier)
        if not sessions.renew_known(digest):
            await asyncio.to_thread(sessions.renew, digest)
        request.state.digest = digest
        return digest

    @contextlib.asynccontextmanager
    async def _upload(
        self, request: Request, limit: int, *, is_keys: bool
    ) -> AsyncIterator[Upload]:
        """Receive a body of at most `limit` bytes into a file, and yield it as an Upload.

        The file is deleted afterwards, unless the `with` block has moved it into the store.
        """
        size = declared_size(request, limit)
        if size is None:
            raise ServingError(
                "an upload needs a Content-Length, so that the server can reserve room for it",
                HTTPStatus.LENGTH_REQUIRED,
            )
        upload = await asyncio.to_thread(self._service.sessions.start_upload, size, is_keys=is_keys)
        try:
            await copy_body(request, size, self._stall_seconds, upload.file)
            yield upload
        finally:
            await asyncio.to_thread(upload.discard)


async def _unknown_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = "this Ringloom server has no such route, or none for this method"
    return refusal(request, ServingError(message, error.status_code))
