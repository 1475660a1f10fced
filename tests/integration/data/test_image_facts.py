from dataclasses import replace
from pathlib import Path

import pytest

from edgewise.data.demo import open_demo
from edgewise.data.image_facts import content_digests, short_digests
from edgewise.data.sources.files import FileSource
from edgewise.data.sources.joining import JoinedSource
from edgewise.storage.s3 import S3Storage


class UnderKms:
    """A store whose ETags look like MD5s and are not."""

    def __init__(self, store):
        self.key, self.read, self.remote = store.key, store.read, store.remote

    def version(self, index):
        return f'"{index:032x}"'


@pytest.mark.parametrize("kms", [False, True])
def test_a_copy_on_s3_is_known_and_mostly_by_its_etags(kms, bucket, monkeypatch):
    local = open_demo(0, 12, 2)
    remote = FileSource(bucket.upload(Path(local.root)))
    training, validation = remote.open("train"), remote.open("val")
    reads, read = [], S3Storage.read
    monkeypatch.setattr(S3Storage, "read", lambda *given: reads.append(1) or read(*given))
    if kms:
        training = replace(training, store=UnderKms(training.store))
    digests = short_digests(training)
    assert (len(reads) >= 12) if kms else (len(reads) <= 3)
    assert digests == short_digests(local.open("train"))
    assert set(short_digests(validation)).isdisjoint(digests)


def test_images_on_s3_are_read_once_even_after_a_local_root(bucket, monkeypatch):
    local = open_demo(0, 12, 2)
    remote = FileSource(bucket.upload(Path(local.root)))
    joined = JoinedSource({"local": local, "remote": remote}).stored("val")
    reads, read = [], S3Storage.read
    monkeypatch.setattr(S3Storage, "read", lambda *given: reads.append(1) or read(*given))
    assert content_digests(joined) == content_digests(joined)
    assert len(reads) == 2
