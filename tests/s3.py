"""A moto server on loopback, behind a proxy that can misbehave."""

import itertools
import logging

import boto3
import pytest
from moto.server import ThreadedMotoServer

from benchmarks.faulty_proxy import Proxy

_numbers = itertools.count()


@pytest.fixture(scope="session")
def moto_port():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server.get_host_and_port()[1]
    server.stop()


class Bucket:
    def __init__(self, endpoint):
        self.client = boto3.Session().client("s3", endpoint_url=endpoint)
        self.name = f"bucket-{next(_numbers)}"
        self.url = f"s3://{self.name}"
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def upload(self, folder, prefix="data"):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.url}/{prefix}"


@pytest.fixture
def bucket(moto_port, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{moto_port}")
    monkeypatch.setenv("EDGEWISE_CACHE", str(tmp_path_factory.mktemp("cache")))
    return Bucket(f"http://127.0.0.1:{moto_port}")


@pytest.fixture
def proxy(bucket, moto_port, monkeypatch):
    """Edgewise reads through it; the bucket fixture still writes directly."""
    with Proxy(moto_port).in_thread() as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        yield running
