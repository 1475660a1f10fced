"""Servers on loopback, started as a user or a container would."""

import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3


@contextmanager
def served(*arguments, **options):
    """Gives the process and its URL."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            found = next(
                filter(None, (re.search(r"Serving on (\S+)", line) for line in process.stdout))
            )
            yield process, found[1]
        finally:
            process.kill()


@contextmanager
def answering(reply):
    """`reply(path, headers, body)` gives a status and a body for each request."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, body = reply(
                self.path, self.headers, self.rfile.read(int(self.headers.get("Content-Length", 0)))
            )
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            self.do_POST()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def post(url, body, kind="image/jpeg", query=""):
    return urllib3.request(
        "POST",
        f"{url}/invocations{query}",
        body=body,
        headers={"Content-Type": kind},
        retries=False,
    )
