"""Batch transform: running a bundle on every image below an S3 prefix, without an endpoint."""

import json
import logging
from collections.abc import Iterator
from typing import Any

from edgewise.aws import endpoints
from edgewise.aws.account import Account
from edgewise.aws.api import AwsError, Request, failure_reason
from edgewise.aws.hosting import HostedBundle, model_request
from edgewise.aws.images import TRANSFORM_AMIS
from edgewise.aws.instances import Instance
from edgewise.config.schema.tasks import TransformTask
from edgewise.errors import InputError, RunError, some
from edgewise.inference.endpoint import REQUEST_BYTES
from edgewise.pipelining import run_ahead, thread_pool
from edgewise.runner.imaging.headers import IMAGE_SUFFIXES
from edgewise.storage import normalise, storage_for

log = logging.getLogger(__name__)

_BUSY = ("InProgress", "Stopping")
_READS = 16  # result files that are downloaded at once


class Transform:
    """One batch transform job. Constructing it checks the requests, but starts no job."""

    def __init__(self, task: TransformTask, bundle: HostedBundle, account: Account) -> None:
        for key, url in (("source", task.source or ""), ("destination", task.destination)):
            if url is not None and not url.startswith("s3://"):
                raise InputError(f"task=transform needs task.{key}=s3://BUCKET/PREFIX.")
        instance_type = task.instance_type or bundle.own_instance_type()
        bundle.check_fit(instance_type)
        self.name = name = endpoints.our_name("transform")  # of both the job and its model
        # This prefix gets a NAME.out for each image. It is new, so it holds no earlier results.
        self.output = account.url(name, "results")
        if task.destination:
            self.output = f"{normalise(task.destination)}/{name}"
        self._api = account.api
        self._bundle = bundle
        self._source = normalise(task.source or "")
        self._listing_url = account.url(name, "images.manifest")
        resources = {
            "InstanceType": instance_type,
            "InstanceCount": task.instance_count,
            **account.volume_key_fields(instance_type),
        }
        if ami := TRANSFORM_AMIS.get(Instance(instance_type).family):
            resources["TransformAmiVersion"] = ami
        listing = {"S3DataType": "ManifestFile", "S3Uri": self._listing_url}
        fields = {
            "TransformJobName": name,
            "ModelName": name,
            "MaxPayloadInMB": REQUEST_BYTES >> 20,
            "MaxConcurrentTransforms": 1,
            "BatchStrategy": "SingleRecord",
            "TransformInput": {
                "DataSource": {"S3DataSource": listing},
                "ContentType": "application/x-image",
                "SplitType": "None",
            },
            "TransformOutput": {
                "S3OutputPath": self.output,
                "Accept": "application/json",
                **account.key_fields(),
            },
            "TransformResources": resources,
            **account.tag_fields(),
        }
        job = Request("CreateTransformJob", fields)
        image = task.image or bundle.default_image(account, instance_type, is_batch=True)
        model = model_request(name, image, account, bundle.needs_gpu_on(instance_type))
        self.archive_url: str = model.parameters["PrimaryContainer"]["ModelDataUrl"]
        self.requests = (model, job)

    def list_images(self) -> list[str]:
        """Return the paths of the images in `task.source`, relative to that prefix."""
        entries = list(storage_for(self._source).walk(self._source))
        images = [entry for entry in entries if entry.key.lower().endswith(IMAGE_SUFFIXES)]
        if not images:
            raise InputError(f"There are no images in {self._source}. Check task.source.")
        too_large = [entry.key for entry in images if entry.size > REQUEST_BYTES]
        if too_large:
            raise InputError(
                f"These images are over a transform's limit of 6 MB: {some(too_large, 3)}. "
                "Shrink them, or use task=infer."
            )
        if others := len(entries) - len(images):  # any such file would fail the whole job
            log.info("%d of the files are not images, and are left out.", others)
        return [entry.key.removeprefix(f"{self._source}/") for entry in images]

    def run(self, images: list[str]) -> None:
        """Run the job on `images` to its end, and remove its model. Ctrl-C stops the job."""
        listing = json.dumps([{"prefix": f"{self._source}/"}, *images]).encode()
        try:
            storage_for(self._listing_url).write(self._listing_url, listing)
            self._bundle.publish(self._api, *self.requests)
        except BaseException:
            self._stop()
            raise
        try:
            reply = self._api.wait("TransformJob", self.name, _BUSY, "Transform job")
        except KeyboardInterrupt:
            self._stop()
            raise
        except AwsError as error:
            raise InputError(
                f"{error} The job {self.name} is left running, and writes to {self.output}."
            ) from None
        endpoints.delete_model(self._api, self.name, self.archive_url)
        if (status := reply["TransformJobStatus"]) != "Completed":
            raise RunError(
                f"The job {self.name} ended as {status}: {failure_reason(reply).rstrip('.')}. "
                f"The results that it finished are in {self.output}."
            )

    def results(self, images: list[str]) -> Iterator[tuple[str, list[dict[str, Any]]]]:
        """Yield each image's path with its COCO result rows, in the order of `images`."""
        storage = storage_for(self.output)
        # SageMaker may repeat a part of the source's prefix below the output's prefix.
        ending = f"/{images[0]}.out"
        keys = [key for key in storage.walk_keys(self.output) if key.endswith(ending)]
        folder = min(keys, key=len).removesuffix(ending) if keys else self.output

        def read(image: str) -> tuple[str, list[dict[str, Any]]]:
            key = f"{folder}/{image}.out"
            try:
                rows = json.loads(storage.read(key))
            except ValueError:
                rows = None
            if not isinstance(rows, list):
                raise RunError(f"{key} holds no detections. Check task.image, and CloudWatch Logs.")
            return image, rows

        with thread_pool(_READS, "results") as pool:
            for future in run_ahead((pool.submit(read, image) for image in images), 2 * _READS):
                yield future.result()

    def _stop(self) -> None:
        self._api.stop_job("TransformJob", self.name)
        endpoints.delete_model(self._api, self.name, self.archive_url)
