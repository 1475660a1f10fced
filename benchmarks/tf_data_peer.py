"""A tf.data pipeline, run by a Python that has TensorFlow. It prints images a second.

python tf_data_peer.py files|tfrecord|urls LIST_FILE SECONDS
"""

import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import tensorflow as tf

SIDE, BATCH = 640, 8


def fetch(url: bytes) -> bytes:
    with urllib.request.urlopen(url.decode()) as reply:
        return bytes(reply.read())


def encoded_images(kind: str, names: list[str], scratch: str) -> Any:
    listed = tf.data.Dataset.from_tensor_slices(names).shuffle(len(names)).repeat()
    if kind == "files":
        return listed.map(tf.io.read_file, tf.data.AUTOTUNE)
    if kind == "urls":  # TensorFlow itself has no S3 client
        return listed.map(
            lambda url: tf.ensure_shape(tf.numpy_function(fetch, [url], tf.string), []), 32
        )
    with tf.io.TFRecordWriter(f"{scratch}/images.tfrecord") as writer:
        for name in names:
            writer.write(Path(name).read_bytes())
    return tf.data.TFRecordDataset(f"{scratch}/images.tfrecord").repeat().shuffle(16)


def prepare(encoded: Any) -> Any:
    image = tf.image.resize(tf.io.decode_jpeg(encoded, 3), (SIDE, SIDE), preserve_aspect_ratio=True)
    flipped = tf.image.random_flip_left_right(tf.cast(image, tf.uint8))
    return tf.image.pad_to_bounding_box(flipped, 0, 0, SIDE, SIDE)


def main(kind: str, names: list[str], seconds: float) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        images = encoded_images(kind, names, scratch).map(prepare, tf.data.AUTOTUNE)
        batches = iter(images.batch(BATCH).prefetch(2))
        next(batches)
        for duration in (1, seconds):
            count, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < duration:
                count += len(next(batches))
    print(count / elapsed)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).read_text().splitlines(), float(sys.argv[3]))
