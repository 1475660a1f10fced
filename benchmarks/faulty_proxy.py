"""A loopback proxy for S3 reads that adds latency, and throttles or cuts short some replies."""

import http.client
import multiprocessing
import random
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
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


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: Any

    def handle(self) -> None:
        proxy = self.server.proxy
        upstream = http.client.HTTPConnection("127.0.0.1", proxy.upstream_port)
        with suppress(OSError):
            while line := self.rfile.readline():
                method, path, _ = line.decode().split()
                lines = iter(lambda: self.rfile.readline().decode().strip(), "")
                headers = dict(each.split(": ", 1) for each in lines)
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
            upstream.request(method, path, headers=headers)
            reply = upstream.getresponse()
            status, fields, body = reply.status, reply.getheaders(), reply.read()
            fields = [
                each
                for each in fields
                if each[0].lower() not in ("connection", "transfer-encoding")
            ]
            if not reply.getheader("Content-Length"):
                fields.append(("Content-Length", str(len(body))))
        cut = rate / 2 <= draw < rate
        _add(proxy.faults, draw < rate)
        is_image = method == "GET" and path.partition("?")[0].endswith((".jpg", ".tar"))
        _add(proxy.images, is_image and status < 300 and not cut)
        head = "".join(
            [
                f"HTTP/1.1 {status} -\r\n",
                *(f"{name}: {value}\r\n" for name, value in fields),
                "\r\n",
            ]
        )
        self.wfile.write(
            head.encode() + body[: 0 if method == "HEAD" else len(body) // 2 if cut else None]
        )
        return not cut


def _add(counter: Any, amount: int) -> int:
    with counter.get_lock():
        counter.value += amount
        return int(counter.value)
