"""A SageMaker endpoint that exists: reading it, invoking it, scaling it and deleting it."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from botocore.exceptions import BotoCoreError

from edgewise.aws import api as aws_api
from edgewise.aws.account import Account
from edgewise.aws.api import Api, AwsError, Request, failure_reason, is_unique_name, unique_name
from edgewise.config.schema.root import AwsConfig
from edgewise.config.schema.tasks import AutoscalingOptions
from edgewise.errors import InputError, RunError, first_line
from edgewise.inference.endpoint import REQUEST_BYTES, Transport
from edgewise.storage import storage_for
from edgewise.storage.archives import MODEL_ARCHIVE
from edgewise.structures import ImageError

log = logging.getLogger(__name__)

VARIANT_NAME = "AllTraffic"
# SageMaker refuses to update or delete an endpoint that has one of these statuses.
BUSY = ("Creating", "Updating", "SystemUpdating", "RollingBack", "Deleting")

_PREFIX = "edgewise-"
_SCALING = "application-autoscaling"  # the service
_INVOCATIONS_PER_MINUTE = 300
_DELETE_ATTEMPTS = 4


@dataclass(frozen=True)
class LiveEndpoint:
    """An existing single-model endpoint: AWS's descriptions of it, its config and its model."""

    description: dict[str, Any]
    config: dict[str, Any]
    model: dict[str, Any]  # empty if the model has been deleted
    tags: dict[str, str]

    @classmethod
    def read(cls, api: Api, name: str) -> "LiveEndpoint | None":
        """Wait until the endpoint is not changing, and read it. Return None if it does not exist.

        Raises:
            InputError: The endpoint has failed, is asynchronous, or has variants or components
                that an update would remove.
        """
        description = settled(api, name)
        if not description:
            return None
        if description["EndpointStatus"] == "Failed":
            raise InputError(f"The endpoint {name} has failed. Remove it with task.delete=true.")
        config = api.call_on("Describe", "EndpointConfig", description["EndpointConfigName"])
        variants = config.get("ProductionVariants", [])
        if config.get("AsyncInferenceConfig"):
            raise InputError(
                f"The endpoint {name} is asynchronous, so it cannot be checked. "
                "Deploy to another endpoint."
            )
        has_components = any("ModelName" not in variant for variant in variants)
        if len(variants) > 1 or has_components or config.get("ShadowProductionVariants"):
            raise InputError(
                f"The endpoint {name} has several variants or components, and an update would "
                "replace them all. Deploy to another endpoint."
            )
        model = api.find("Model", variants[0]["ModelName"]) if variants else {}
        if variants and not model:
            log.warning("The model of %s has been deleted, so a rollback is impossible.", name)
        return cls(description, config, model, _tags(api, description))

    @property
    def config_name(self) -> str:
        """The name of the endpoint config that is in service."""
        return self.description["EndpointConfigName"]

    @property
    def variant(self) -> dict[str, Any]:
        """The config's ProductionVariant, but with the current number of instances."""
        variant = dict(next(iter(self.config.get("ProductionVariants", [])), {}))
        summary: dict[str, Any] = next(iter(self.description.get("ProductionVariants", [])), {})
        count = summary.get("DesiredInstanceCount") or summary.get("CurrentInstanceCount")
        if count and "ServerlessConfig" not in variant:
            variant["InitialInstanceCount"] = count
        return variant

    @property
    def our_container(self) -> dict[str, Any]:
        """The model's PrimaryContainer if Edgewise made the model, or else {}."""
        if not is_ours(self.model.get("ModelName", "")):
            return {}
        return self.model.get("PrimaryContainer", {})

    def complete(self, aws: AwsConfig) -> AwsConfig:
        """Return `aws` with any unset bucket, prefix or KMS key taken from this endpoint."""
        if not self.our_container:
            return aws
        aws = replace(aws, kms_key=aws.kms_key or self.config.get("KmsKeyId"))
        if aws.bucket:
            return aws
        bucket, *folders = self.our_container["ModelDataUrl"].removeprefix("s3://").split("/")
        prefix = "/".join(folders[:-2])  # which leaves out NAME/model.tar.gz
        names_prefix = aws.prefix != AwsConfig.prefix
        return replace(aws, bucket=bucket, prefix=aws.prefix if names_prefix else prefix)


def _tags(api: Api, description: dict[str, Any]) -> dict[str, str]:
    if "EndpointArn" not in description:
        return {}
    try:
        reply = api.call("ListTags", ResourceArn=description["EndpointArn"])
    except AwsError as error:
        log.warning("The new model and config will not get the endpoint's tags. %s", error)
        return {}
    tags = {tag["Key"]: tag["Value"] for tag in reply.get("Tags", [])}
    return {key: value for key, value in tags.items() if not key.startswith("aws:")}  # AWS's own


def settled(api: Api, endpoint: str) -> dict[str, Any]:
    """Wait until an endpoint is not changing, and return its description, or {} if it is gone."""
    try:
        return api.wait("Endpoint", endpoint, BUSY, "Endpoint")
    except AwsError as error:
        if error.missing:
            return {}
        raise


def wait_until_serving(api: Api, endpoint: str, config_name: str) -> None:
    """Wait until an endpoint is not changing. Raise RunError unless it serves this config."""
    description = settled(api, endpoint)
    in_service = description.get("EndpointStatus") == "InService"
    # SageMaker rolls back a failed update, which leaves the old config in service.
    if not in_service or description.get("EndpointConfigName") != config_name:
        reason = failure_reason(description).rstrip(".")
        raise RunError(
            f"The endpoint {endpoint} did not start: {reason}. Its log is in CloudWatch, under "
            f"{log_group(endpoint)}."
        )


def log_group(endpoint: str) -> str:
    """Return the name of the CloudWatch log group that an endpoint's containers write to."""
    return f"/aws/sagemaker/Endpoints/{endpoint}"


def transport_for(name: str, region: str | None) -> Transport | None:
    """Return a function that sends signed requests to an endpoint, or None if `name` is a URL."""
    if "://" in name:
        return None
    api = Api(region)

    def send(body: bytes, content_type: str, options: str) -> bytes:
        if len(body) > REQUEST_BYTES:
            raise ImageError("SageMaker takes requests of 6 MB at most. Shrink the image.")
        fields = {
            "EndpointName": name,
            "Body": body,
            "ContentType": content_type,
            "Accept": "application/json",
            "CustomAttributes": options,
        }
        try:
            return api.call("InvokeEndpoint", "sagemaker-runtime", **fields)["Body"].read()
        except AwsError as error:
            if error.code == "ModelError":  # the container itself refused the image
                raise ImageError(str(error)) from None
            raise
        except BotoCoreError as error:
            raise AwsError(f"{name}'s answer broke off: {first_line(error)}. Try again.") from None

    return send


def scaling_requests(
    options: AutoscalingOptions,
    account: Account,
    endpoint: str,
    variant: dict[str, Any],
    is_live: bool,
) -> list[Request]:
    """Return the autoscaling requests. If `is_live`, unset `options` keep their current values."""
    resource = _scalable_resource(endpoint, variant["VariantName"])
    earlier: dict[str, Any] = {}
    if is_live:
        query: dict[str, Any] = dict(resource)
        query["ResourceIds"] = [query.pop("ResourceId")]
        targets = account.api.call("DescribeScalableTargets", _SCALING, **query)["ScalableTargets"]
        earlier = next(iter(targets), {})
    minimum = options.min or earlier.get("MinCapacity", variant["InitialInstanceCount"])
    maximum = options.max or earlier.get("MaxCapacity")
    if not maximum or maximum < minimum:
        raise InputError(f"task.autoscaling.max must be set to at least the minimum, {minimum}.")
    target: dict[str, Any] = {**resource, "MinCapacity": minimum, "MaxCapacity": maximum}
    if account.settings.tags and not earlier:  # only a new target takes tags
        target["Tags"] = dict(account.settings.tags)
    requests = [Request("RegisterScalableTarget", target, _SCALING)]
    if options.invocations_per_minute or not earlier:
        metric = {"PredefinedMetricType": "SageMakerVariantInvocationsPerInstance"}
        policy = {
            **resource,
            "PolicyName": "edgewise-invocations",
            "PolicyType": "TargetTrackingScaling",
            "TargetTrackingScalingPolicyConfiguration": {
                "TargetValue": float(options.invocations_per_minute or _INVOCATIONS_PER_MINUTE),
                "PredefinedMetricSpecification": metric,
            },
        }
        requests.append(Request("PutScalingPolicy", policy, _SCALING))
    return requests


def _scalable_resource(endpoint: str, variant: str) -> dict[str, str]:
    return {
        "ServiceNamespace": "sagemaker",
        "ResourceId": f"endpoint/{endpoint}/variant/{variant}",
        "ScalableDimension": "sagemaker:variant:DesiredInstanceCount",
    }


def our_name(stem: str) -> str:
    """Return a unique name for a SageMaker resource, with a prefix that marks it as Edgewise's."""
    return unique_name(_PREFIX + stem.removeprefix(_PREFIX))


def is_ours(name: str) -> bool:
    """Return whether `our_name` made a resource's name, so that Edgewise may delete it."""
    return name.startswith(_PREFIX) and is_unique_name(name)


def delete_command(endpoint: str) -> str:
    """Return the arguments with which a user deletes an endpoint."""
    return f"task=deploy task.delete=true endpoint={endpoint}"


def stop(api: Api, endpoint: str) -> None:
    """Delete an endpoint that this run has tried to create, and wait for it if it is busy."""
    for attempts_left in reversed(range(_DELETE_ATTEMPTS)):
        try:
            api.call_on("Delete", "Endpoint", endpoint)
            return
        except AwsError as error:
            if error.missing and attempts_left < _DELETE_ATTEMPTS - 1:
                return
            if error.missing:  # an interrupted CreateEndpoint may still be on its way
                time.sleep(aws_api.POLL_SECONDS)
            elif error.code == "ValidationException" and attempts_left:
                log.warning(
                    "SageMaker has to finish its current step before it deletes %s.", endpoint
                )
                settled(api, endpoint)
            else:
                raise


def delete_endpoint(api: Api, endpoint: str) -> None:
    """Delete an endpoint, its autoscaling, and any config, model and archive Edgewise made."""
    description = settled(api, endpoint)
    if not description:
        raise InputError(f"There is no endpoint {endpoint}. Check its name and aws.region.")
    api.call_on("Delete", "Endpoint", endpoint)
    delete_config(api, description["EndpointConfigName"])
    # Otherwise a later endpoint of the same name would inherit the autoscaling.
    with suppress(AwsError):  # there is no autoscaling, or no permission to remove it
        api.call("DeregisterScalableTarget", _SCALING, **_scalable_resource(endpoint, VARIANT_NAME))


def delete_config(api: Api, name: str) -> None:
    """Delete an endpoint config, its model and the model's archive, if Edgewise made them."""
    if not is_ours(name):
        log.info("The config %s and its model are kept, as Edgewise did not make them.", name)
        return
    url = ""
    with suppress(AwsError):
        url = api.find("Model", name).get("PrimaryContainer", {}).get("ModelDataUrl", "")
    delete_parts(api, name, url if url.endswith(f"/{name}/{MODEL_ARCHIVE}") else None)


def delete_parts(api: Api, name: str, archive_url: str | None) -> None:
    """Delete whichever exist of the endpoint config and model called `name`, and the archive."""
    _delete(api, "EndpointConfig", name)
    delete_model(api, name, archive_url)


def delete_model(api: Api, name: str, archive_url: str | None) -> None:
    """Delete a model, and its archive on S3 if a URL is given. A failure is only a warning."""
    _delete(api, "Model", name)
    try:
        if archive_url:
            storage_for(archive_url).delete(archive_url)
    except InputError as error:
        log.warning("%s was not deleted. %s", archive_url, error)


def _delete(api: Api, kind: str, name: str) -> None:
    """Delete a Model or an EndpointConfig. Neither costs money, so a failure is only a warning."""
    try:
        api.call_on("Delete", kind, name)
    except AwsError as error:
        if not error.missing:
            log.warning("%s was not deleted, but it costs nothing. %s", name, error)
