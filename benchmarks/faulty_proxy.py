"""A loopback proxy for S3 reads that adds latency, and throttles or cuts short some replies."""

import multiprocessing
import random
import socket
import socketserver
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_CONTEXT = multiprocessing.get_context("spawn")


def _error(status: int, code: str) -> tuple[int, list[tuple[str, str]], bytes]:
    body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
    return status, [("Content-Length", str(len(body)))], body


class Proxy:
    """Its settings and counters are shared, so it can serve from a thread or from a process."""

    def __init__(self, upstream_port: int, delay: float = 0.0) -> None:
        self.upstream_port, self.delay = upstream_port, delay
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.fault_rate = _CONTEXT.Value("d", 0.0)
        self.refusal: Any = _CONTEXT.Array("c", 64)  # an S3 error code to answer everything with
        self.images = _CONTEXT.Value("q", 0)  # whole replies to GETs of images and shards
        self.faults = _CONTEXT.Value("q", 0)
        self.in_flight, self.most_in_flight = _CONTEXT.Value("q", 0), _CONTEXT.Value("q", 0)

    @contextmanager
    def in_thread(self) -> Iterator["Proxy"]:
        with self._server() as server:
            threading.Thread(target=server.serve_forever, args=(0.02,)).start()
            try:
                yield self
            finally:
                server.shutdown()

    @contextmanager
    def in_process(self) -> Iterator["Proxy"]:
        process = _CONTEXT.Process(target=self._serve, daemon=True)
        process.start()
        try:
            yield self
        finally:
            process.kill()

    def _serve(self) -> None:
        self._server().serve_forever()

    def _server(self) -> socketserver.ThreadingTCPServer:
        server = socketserver.ThreadingTCPServer(
            ("127.0.0.1", 0), _Connection, bind_and_activate=False
        )
        server.socket.close()
        server.socket, server.daemon_threads = self.listener, True
        vars(server).update(proxy=self, random=random.Random(0))
        return server


class _Upstream:
    """A bare HTTP client: the proxy shares its cores with what it measures."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._stream: Any = None

    def forward(
        self, method: str, path: str, headers: dict[str, str]
    ) -> tuple[int, list[tuple[str, str]], bytes]:
        if self._stream is None:
            with socket.create_connection(("127.0.0.1", self._port)) as connection:
                self._stream = connection.makefile("rwb")  # it keeps the socket open
        self._stream.write(_head(f"{method} {path} HTTP/1.1", headers.items()))
        self._stream.flush()
        if not (first_line := self._stream.readline()):  # it had closed an idle connection
            self.close()
            return self.forward(method, path, headers)
        status = int(first_line.split()[1])
        fields = {name.lower(): value for name, value in _read_fields(self._stream).items()}
        if method == "HEAD":
            body = b""
        elif fields.pop("transfer-encoding", None):
            body = b""
            while chunk := self._stream.read(int(self._stream.readline(), 16) + 2)[:-2]:
                body += chunk
        else:
            body = self._stream.read(int(fields.get("content-length", -1)))
        if fields.pop("connection", "") == "close":
            self.close()
        return status, list({"content-length": str(len(body)), **fields}.items()), body

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = None


def _read_fields(stream: Any) -> dict[str, str]:
    lines = iter(lambda: stream.readline().decode().strip(), "")
    return {name: value.strip() for name, _, value in (each.partition(":") for each in lines)}


def _head(first_line: str, fields: Iterable[tuple[str, str]]) -> bytes:
    return "\r\n".join(
        [first_line, *(f"{name}: {value}" for name, value in fields), "\r\n"]
    ).encode()


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: Any

    def handle(self) -> None:
        proxy = self.server.proxy
        upstream = _Upstream(proxy.upstream_port)
        with suppress(OSError):
            while line := self.rfile.readline():
                method, path, _ = line.decode().split()
                headers = _read_fields(self.rfile)
                proxy.most_in_flight.value = max(
                    proxy.most_in_flight.value, _add(proxy.in_flight, 1)
                )
                time.sleep(proxy.delay)
                _add(proxy.in_flight, -1)
                if not self._answer(proxy, upstream, method, path, headers):
                    break
        upstream.close()

    def _answer(
        self, proxy: Proxy, upstream: Any, method: str, path: str, headers: dict[str, str]
    ) -> bool:
        """False once the connection has to be dropped."""
        draw, rate = self.server.random.random(), proxy.fault_rate.value
        if proxy.refusal.value:
            status, fields, body = _error(403, proxy.refusal.value.decode())
        elif draw < rate / 2:
            status, fields, body = _error(503, "SlowDown")
        else:
            status, fields, body = upstream.forward(method, path, headers)
        cut = rate / 2 <= draw < rate
        _add(proxy.faults, draw < rate)
        is_image = method == "GET" and path.partition("?")[0].endswith((".jpg", ".tar"))
        _add(proxy.images, is_image and status < 300 and not cut)
        head = _head(f"HTTP/1.1 {status} -", fields)
        self.wfile.write(head + body[: 0 if method == "HEAD" else len(body) // 2 if cut else None])
        return not cut


def _add(counter: Any, amount: int) -> int:
    with counter.get_lock():
        counter.value += amount
        return int(counter.value)
