"""Serve the bundle over HTTP: GET /ping, and POST /invocations with an image's bytes."""

import argparse
import asyncio
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable, Optional, Set

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from .. import RunnerError
from ..bundle import Bundle
from ..hosting import ATTRIBUTES_HEADER, Limits, RefusalError, Service
from ..manifest import check_files
from ..runtimes import PROVIDERS

_HEADER_SECONDS = 10  # uvicorn itself closes a kept-alive connection after 5 s of silence
_UPLOAD_SECONDS = 30
_STOP_SECONDS = 25  # SageMaker kills a container 30 s after asking it to stop


class _TimedProtocol(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
    """Adds a deadline for a request's headers, for which uvicorn alone would wait for ever.

    A connection has _HEADER_SECONDS, from its start or its last response, to send a request's
    headers. Bytes that trickle in do not extend the deadline.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self._header_timer = self.loop.call_later(_HEADER_SECONDS, self._close_if_idle)

    def on_response_complete(self) -> None:
        self._header_timer.cancel()
        self._header_timer = self.loop.call_later(_HEADER_SECONDS, self._close_if_idle)
        super().on_response_complete()

    def connection_lost(self, error: Optional[Exception]) -> None:
        self._header_timer.cancel()
        super().connection_lost(error)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:  # `cycle` is the latest request
            self.transport.close()


def make_app(service: Service) -> Starlette:
    """Return the ASGI application, which serves SageMaker's routes /ping and /invocations."""
    # One image runs at a time, as the runtime uses every core. The event loop stays free for /ping.
    worker = ThreadPoolExecutor(1)
    admitted: Set[int] = set()  # the ids of the requests that are waiting or being answered

    async def read_body(request: Request, content_type: str) -> bytes:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            service.check(content_type, len(body))
        return bytes(body)

    async def invoke(request: Request) -> Response:
        content_type = request.headers.get("content-type", "")
        options = request.headers.get(ATTRIBUTES_HEADER, "") + "," + request.url.query
        try:
            service.check(content_type, int(request.headers.get("content-length", 0)))
            if len(admitted) >= service.limits.queue:
                raise RefusalError(503, "The server's queue is full. Try again shortly.")
            admitted.add(id(request))
            body = await asyncio.wait_for(read_body(request, content_type), _UPLOAD_SECONDS)
            answering = worker.submit(service.answer, body, content_type, options)
            status, reply = await asyncio.wrap_future(answering)
        except RefusalError as refusal:
            status, reply = refusal.reply
        except (ClientDisconnect, asyncio.TimeoutError):
            status, reply = RefusalError(400, "The upload did not finish. Send it again.").reply
        finally:
            admitted.discard(id(request))
        headers = {"Retry-After": "1"} if status == 503 else None
        return Response(reply, status, headers, media_type="application/json")

    async def ping(request: Request) -> Response:
        return Response()

    app = Starlette()
    app.add_route("/ping", ping, methods=["GET", "POST"])
    app.add_route("/invocations", invoke, methods=["POST"])
    return app


def serve(service: Service, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Serve until SIGTERM or Ctrl-C, and then finish the requests that were already admitted.

    `announce` is given a line with the URL once the port is open. Port 0 takes any free port.
    """
    is_ipv6 = ":" in host
    try:
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=512)
    except (OSError, OverflowError) as error:
        cause = getattr(error, "strerror", "a port must be from 0 to 65,535")
        message = f"Cannot listen on {host}:{port}: {cause}. Choose another host or port."
        raise RunnerError(message) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        make_app(service),
        http=_TimedProtocol,
        ws="none",
        proxy_headers=False,
        log_config=None,
        access_log=False,
        lifespan="off",
        timeout_graceful_shutdown=_STOP_SECONDS,
    )
    server = uvicorn.Server(config)
    # After stopping, uvicorn raises the signal again, and the usual handlers would end the process.
    stop_signals = (signal.SIGINT, signal.SIGTERM)
    previous = {number: signal.signal(number, server.handle_exit) for number in stop_signals}
    try:
        url_host = f"[{host}]" if is_ipv6 else host
        announce(f"Serving on http://{url_host}:{listener.getsockname()[1]}")
        server.run([listener])
    finally:
        listener.close()
        for number, handler in previous.items():
            signal.signal(number, handler)


def main(folder: Path) -> int:
    """Run the bundle's serve.py. Return the exit status: 2 if the server cannot start."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("command", nargs="?", choices=["serve"], help="SageMaker passes this to a container")
    add("--host", help="the address to listen on (127.0.0.1, or every address with `serve`)")
    add("--port", type=int, default=os.environ.get("SAGEMAKER_BIND_TO_PORT", 8080))
    add("--provider", choices=list(PROVIDERS), help="run only on this provider")
    arguments = parser.parse_args()
    host = arguments.host or ("0.0.0.0" if arguments.command == "serve" else "127.0.0.1")
    try:
        bundle = Bundle(folder, [arguments.provider] if arguments.provider else None)
        check_files(folder, bundle.manifest["files"])
        serve(Service(bundle, Limits()), host, arguments.port, lambda line: print(line, flush=True))
    except RunnerError as error:
        print(error, file=sys.stderr)
        return 2
    return 0
