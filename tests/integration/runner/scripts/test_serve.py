import select
import socket
import time
from contextlib import closing, suppress
from http.client import HTTPConnection

import pytest

from tests.builders import python
from tests.serving import served

pytest.importorskip("uvicorn")

SECONDS = 0.8
PATIENCE = 20  # seconds before a test gives up; nothing is expected to take so long
IMPATIENT_SERVER = f"""
import pathlib, sys
folder = sys.argv.pop()
sys.path.insert(0, folder)
sys.dont_write_bytecode = True
from edgewise_runner.scripts import serve
serve._HEADER_SECONDS = {SECONDS}
serve.main(pathlib.Path(folder))
"""
HALF = b"POST /invocations HTTP/1.1\r\nHost: x\r\nX-Slow: "


@pytest.fixture(scope="module")
def address(nano_bundle):
    with served("-c", IMPATIENT_SERVER, "--port=0", "--provider=cpu", nano_bundle) as (_, url):
        yield "127.0.0.1", int(url.rpartition(":")[2])


def is_closed(connection):
    with suppress(ConnectionResetError):
        while connection.recv(4096):
            pass
    return True


def test_silent_half_sent_and_trickling_requests_are_closed(address):
    used = HTTPConnection(*address, timeout=PATIENCE)
    used.request("GET", "/ping")
    used.getresponse().read()
    silent, half, trickling = (socket.create_connection(address, PATIENCE) for _ in range(3))
    with closing(used), silent, half, trickling:
        for connection in (used.sock, half, trickling):
            connection.sendall(HALF)
        for _ in range(PATIENCE * 10):
            if select.select([trickling], [], [], 0.1)[0]:
                break
            trickling.sendall(b"a")
        else:
            pytest.fail("A byte now and then keeps a connection open.")
        assert all(map(is_closed, [used.sock, silent, half, trickling]))


def test_a_slow_body_and_a_kept_alive_connection_outlast_the_timeout(address, nano_bundle):
    image = (nano_bundle / "samples/0.jpg").read_bytes()

    def slowly():
        yield image[:100]
        time.sleep(1.5 * SECONDS)
        yield image[100:]

    with closing(HTTPConnection(*address, timeout=PATIENCE)) as client:
        client.connect()
        first = client.sock
        for body in (image, slowly(), image):
            client.request("POST", "/invocations", body, {"X-Forwarded-For": "127.0.0.2"})
            response = client.getresponse()
            assert (response.status, b"bbox" in response.read()) == (200, True)
        assert client.sock is first


def test_a_port_that_cannot_exist_is_explained(nano_bundle):
    done = python(nano_bundle / "serve.py", "--provider=cpu", "--port=99999")
    assert (done.returncode, "a port must be from 0 to 65,535" in done.stderr) == (2, True)
