"""Storage on S3, or on anything that speaks its protocol."""

import os
import random
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import boto3
import botocore.session
from botocore import exceptions
from botocore.config import Config
from urllib3.exceptions import HTTPError

from edgewise.errors import InputError
from edgewise.storage.base import Entry, Listing, MissingKeyError, is_hidden
from edgewise.storage.s3_errors import attempts_for, explain, status_of

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0  # seconds
_FAULTS = (exceptions.BotoCoreError, exceptions.ClientError, HTTPError)
# botocore's own retries are off, since they do not cover a body that breaks off.
_CLIENT_CONFIG = Config(
    max_pool_connections=256, connect_timeout=5, read_timeout=20, retries={"total_max_attempts": 1}
)
_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_ACCESS_KEY_ID")
_clients: dict[tuple[object, ...], Any] = {}


def _client() -> Any:
    """One for each process, because a client does not survive a fork."""
    key = (os.getpid(), *map(os.environ.get, _SETTINGS))
    if key not in _clients:
        try:
            session = botocore.session.get_session()
            # No date in a reply is used, and parsing them is a tenth of a read's work.
            session.get_component("response_parser_factory").set_parser_defaults(
                timestamp_parser=str
            )
            _clients[key] = boto3.Session(botocore_session=session).client(
                "s3", config=_CLIENT_CONFIG
            )
        except ValueError as error:
            raise InputError(f"Cannot use S3: {error}. Check AWS_ENDPOINT_URL.") from None
    return _clients[key]


def _split(key: str) -> tuple[str, str]:
    bucket, _, name = key.removeprefix("s3://").partition("/")
    return bucket, name


def _retrying(request: Callable[[Any], T], key: str, action: str) -> T:
    attempt = 0
    while True:
        try:
            return request(_client())
        except _FAULTS as error:
            attempt += 1
            if attempt >= attempts_for(error):
                raise explain(error, key, action, attempt) from None
        time.sleep(random.uniform(0.5, 1) * min(_FIRST_PAUSE * 2 ** (attempt - 1), _LONGEST_PAUSE))


class S3Storage:
    """Credentials, region and endpoint come from boto3's usual places."""

    remote = True

    def read(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        bucket, name = _split(key)
        last = "" if length is None else start + length - 1
        ranged = {"Range": f"bytes={start}-{last}"} if start or length is not None else {}

        def get(client: Any) -> bytes:
            try:
                return client.get_object(Bucket=bucket, Key=name, **ranged)["Body"].read()
            except exceptions.ClientError as error:
                if status_of(error) == 416:  # the range starts past the end
                    return b""
                raise

        return _retrying(get, key, "s3:GetObject")

    def stat(self, key: str) -> Entry | None:
        bucket, name = _split(key)

        def head(client: Any) -> Entry:
            try:
                found = client.head_object(Bucket=bucket, Key=name)
            except exceptions.ClientError as error:
                if 400 <= status_of(error) < 500:
                    self.read(key, 0, 1)  # a refused HEAD has no body to say why, and a GET has
                raise
            return Entry(key, found["ContentLength"], found["ETag"])

        try:
            return _retrying(head, key, "s3:GetObject") if name else None
        except MissingKeyError:
            return None

    def list(self, folder: str) -> Listing:
        files, folders = [], []
        for page, start in self._pages(folder, Delimiter="/"):
            files += [each["Key"][start:] for each in page.get("Contents", ())]
            folders += [each["Prefix"][start:-1] for each in page.get("CommonPrefixes", ())]
        return Listing(
            *(sorted(n for n in names if n and not is_hidden(n)) for names in (files, folders))
        )

    def walk(self, folder: str) -> Iterator[Entry]:
        for page, start in self._pages(folder):
            for each in page.get("Contents", ()):
                parts = (name := each["Key"][start:]).split("/")
                if parts[-1] and not any(map(is_hidden, parts)):  # a/ only marks a folder
                    yield Entry(f"{folder}/{name}", each["Size"], each["ETag"])

    def write(self, key: str, data: bytes) -> None:
        bucket, name = _split(key)
        _retrying(
            lambda client: client.put_object(Bucket=bucket, Key=name, Body=data),
            key,
            "s3:PutObject",
        )

    def delete(self, key: str) -> None:
        bucket, name = _split(key)
        _retrying(
            lambda client: client.delete_object(Bucket=bucket, Key=name), key, "s3:DeleteObject"
        )

    def _pages(self, folder: str, **request: str) -> Iterator[tuple[Any, int]]:
        """Each page of a listing, and where in its keys the folder ends."""
        bucket, name = _split(folder)
        request |= {"Bucket": bucket, "Prefix": f"{name}/" if name else ""}
        while True:
            page = _retrying(
                lambda client: client.list_objects_v2(**request), folder, "s3:ListBucket"
            )
            yield page, len(request["Prefix"])
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]
