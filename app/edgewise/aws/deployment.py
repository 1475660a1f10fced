"""Putting a model behind an endpoint.

The new model is checked on a temporary endpoint before the real endpoint is created or updated.
The old model is removed only once the new one also answers there.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from edgewise.aws import endpoints, images
from edgewise.aws.account import Account
from edgewise.aws.api import Request, accepted_fields
from edgewise.aws.endpoints import LiveEndpoint, settled
from edgewise.aws.hosting import HostedBundle, model_request, named_image
from edgewise.aws.instances import Instance
from edgewise.aws.temporary_endpoint import TemporaryEndpoint
from edgewise.config.schema.tasks import DeployTask
from edgewise.errors import InputError, RunError

log = logging.getLogger(__name__)

_SERVERLESS = {"MemorySizeInMB": 2048, "MaxConcurrency": 5}
# These settings only hold for the instance type that they were chosen for.
_TIED_TO_THE_TYPE = (
    "VolumeSizeInGB",
    "InferenceAmiVersion",
    "CapacityReservationConfig",
    "InstancePools",
)


def choose_variant(
    task: DeployTask, count: int | None, bundle: HostedBundle, live: LiveEndpoint | None
) -> dict[str, Any]:
    """Return what the endpoint will run on, as a ProductionVariant without its ModelName.

    `count` is the number of instances, if the user named one. A live endpoint keeps every
    setting that the user did not name.
    """
    earlier = live.variant if live else {}
    memory, concurrency = task.serverless.memory_mb, task.serverless.max_concurrency
    names_serverless = bool(memory or concurrency)
    names_instances = bool(task.instance_type or count or task.autoscaling.is_set)
    if names_serverless and names_instances:
        raise InputError(
            "A serverless endpoint has no instances. Either leave out task.serverless, or leave "
            "out task.instance_type, task.instance_count and task.autoscaling."
        )
    was_serverless = "ServerlessConfig" in earlier
    if earlier and (names_instances if was_serverless else names_serverless):
        raise InputError(
            "An existing endpoint cannot switch between serverless and instances, because that "
            "could not be rolled back. Deploy to another endpoint with endpoint=NEW_NAME."
        )
    variant = {"VariantName": endpoints.VARIANT_NAME, **earlier}
    if not (names_serverless or was_serverless):
        return _on_instances(task, count, bundle, variant)
    named = {"MemorySizeInMB": memory, "MaxConcurrency": concurrency}
    settings = _SERVERLESS | variant.get("ServerlessConfig", {})
    settings |= {field: value for field, value in named.items() if value}
    return variant | {"ServerlessConfig": settings}


def _on_instances(
    task: DeployTask, count: int | None, bundle: HostedBundle, variant: dict[str, Any]
) -> dict[str, Any]:
    earlier_type = variant.get("InstanceType")
    if task.instance_type:
        instance_type = task.instance_type
    elif earlier_type and bundle.suits(earlier_type):
        instance_type = earlier_type
    else:
        instance_type = bundle.own_instance_type()
        if earlier_type:
            log.warning("This bundle does not suit %s, so %s is used.", earlier_type, instance_type)
    if instance_type != earlier_type:
        variant = {field: variant[field] for field in variant if field not in _TIED_TO_THE_TYPE}
    count = count or variant.get("InitialInstanceCount") or task.autoscaling.min or 1
    variant |= {"InstanceType": instance_type, "InitialInstanceCount": count}

    ami = task.ami or variant.get("InferenceAmiVersion")
    if not ami and not bundle.needs_neo_image:  # Neo's images have an older CUDA
        ami = images.ENDPOINT_AMIS.get(Instance(instance_type).family)
    if ami:
        variant["InferenceAmiVersion"] = ami
    return variant


class Deployment:
    """The checked requests that put a bundle behind a new or `live` endpoint.

    `variant` comes from `choose_variant`, and `image` is the container if the user named one.
    """

    def __init__(
        self,
        endpoint: str,
        live: LiveEndpoint | None,
        bundle: HostedBundle,
        variant: dict[str, Any],
        image: str | None,
        account: Account,
    ) -> None:
        self.endpoint = endpoint
        self.name = endpoints.our_name(endpoint)  # of both the model and the endpoint config
        self._live = live
        self._bundle = bundle
        self._variant = variant
        self._api = account.api
        instance_type = variant.get("InstanceType")
        bundle.check_fit(instance_type)
        self.needs_gpu = bundle.needs_gpu_on(instance_type)
        named = image or named_image(live.our_container if live else {})
        self.image = named or bundle.default_image(account, instance_type)
        old_model, old_config, tags = (live.model, live.config, live.tags) if live else ({}, {}, {})
        self._model = model_request(
            self.name, self.image, account, self.needs_gpu, old_model, tags, bool(named)
        )
        if "ServerlessConfig" in variant and "VpcConfig" in self._model.parameters:
            raise InputError(
                "A serverless endpoint cannot be in a VPC. Leave out aws.subnets and "
                "aws.security_groups, or deploy on instances."
            )
        self.archive_url: str = self._model.parameters["PrimaryContainer"]["ModelDataUrl"]
        self._tags = tags | account.settings.tags
        self._tag_fields = account.tag_fields(tags)
        config = {
            **accepted_fields("CreateEndpointConfig", old_config),
            "EndpointConfigName": self.name,
            "ProductionVariants": [{**variant, "ModelName": self.name}],
            **account.key_fields(),
            **self._tag_fields,
        }
        self._config = Request("CreateEndpointConfig", config)
        switch: dict[str, Any] = {"EndpointName": endpoint, "EndpointConfigName": self.name}
        if not live:
            switch |= self._tag_fields
        elif live.description.get("LastDeploymentConfig"):
            switch["RetainDeploymentConfig"] = True  # which keeps the canary and the alarms
        self._switch = Request("UpdateEndpoint" if live else "CreateEndpoint", switch)
        self.requests = [self._model, self._config, self._switch]  # in the order they are sent
        self._temporary = TemporaryEndpoint(endpoint, bundle, self._model, self._config, account)

    def changes(self, live: LiveEndpoint) -> list[str]:
        """Return a line for each setting that differs from the live endpoint's."""
        old = _settings(live.model, live.config, live.variant, live.tags)
        new = _settings(self._model.parameters, self._config.parameters, self._variant, self._tags)
        lines = []
        for name in old | new:
            if old.get(name) == new.get(name):
                continue
            if ".Environment." in name:  # the value may be a secret
                lines.append(f"{name}: {'set' if name in new else 'removed'}")
            else:
                lines.append(f"{name}: {old.get(name, 'none')} -> {new.get(name, 'none')}")
        return lines

    def check_on_temporary_endpoint(self, check: Callable[[str], None], keeps_count: bool) -> None:
        """Call `check` with the name of a temporary endpoint that serves the bundle.

        The real endpoint is only read, in case it changed in the meantime. With `keeps_count`,
        `roll_out` then keeps the number of instances that autoscaling has reached by now.
        """
        untouched = f"{self.endpoint} was not {'changed' if self._live else 'created'}."
        try:
            self._temporary.check(check)
            self._catch_up(keeps_count)
        except (InputError, RunError) as error:
            error.args = (f"{untouched} {error}",)
            raise
        except BaseException:
            log.warning("%s", untouched)
            raise

    def _catch_up(self, keeps_count: bool) -> None:
        before, live = self._live, LiveEndpoint.read(self._api, self.endpoint)
        if (before and before.config_name) != (live and live.config_name):
            raise InputError("Someone else changed the endpoint during the check. Deploy again.")
        self._live = live
        if live and keeps_count and "InitialInstanceCount" in live.variant:
            self._variant["InitialInstanceCount"] = live.variant["InitialInstanceCount"]
            variants = {"ProductionVariants": [{**self._variant, "ModelName": self.name}]}
            self._config = Request("CreateEndpointConfig", self._config.parameters | variants)

    def roll_out(self, check: Callable[[str], None] | None) -> None:
        """Upload the archive, create or update the endpoint, and call `check` with its name.

        After any failure or an interrupt, the endpoint is put back as it was.

        Raises:
            RunError: SageMaker accepted the requests, but the endpoint did not start.
        """
        may_have_switched = False
        try:
            self._bundle.publish(self._api, self._model, self._config)
            may_have_switched = True
            self._api.send(self._switch)
            endpoints.wait_until_serving(self._api, self.endpoint, self.name)
            if check:
                check(self.endpoint)
        except (InputError, RunError) as error:
            error.args = (f"{error} {self._undo(may_have_switched)}",)
            raise
        except BaseException:
            log.warning("%s", self._undo(may_have_switched))
            raise
        if self._live:
            endpoints.delete_config(self._api, self._live.config_name)
        if self._live and self._tags != self._live.tags:
            arn = self._live.description["EndpointArn"]
            try:
                self._api.call("AddTags", ResourceArn=arn, **self._tag_fields)
            except InputError as error:
                log.warning("%s was updated, but keeps its old tags. %s", self.endpoint, error)

    def _undo(self, may_have_switched: bool) -> str:
        """Put the endpoint back as it was, and return a sentence that says how it was left."""
        log.warning("Undoing the deployment. SageMaker has to finish its current step first.")
        try:
            if may_have_switched:
                self._switch_back()
        except (InputError, RunError, KeyboardInterrupt) as error:
            log.warning("The deployment could not be undone. %s", str(error) or "Interrupted.")
            return self._advice()
        endpoints.delete_parts(self._api, self.name, self.archive_url)
        return "The old model is in service." if self._live else "No endpoint is left."

    def _switch_back(self) -> None:
        """Put the old config and instance count back in service, or delete a new endpoint."""
        description = settled(self._api, self.endpoint)
        if description.get("EndpointConfigName") != self.name:
            # SageMaker has already rolled back, or the switch never began.
            if self._live and description.get("EndpointStatus") != "InService":
                raise RunError(f"The endpoint is {description.get('EndpointStatus', 'gone')}.")
            return
        if not self._live:
            self._api.call_on("Delete", "Endpoint", self.endpoint)
            return
        count = self._live.variant.get("InitialInstanceCount")
        named = {"EndpointName": self.endpoint}
        # The old config holds the count that the endpoint began with, not the current count.
        retain = {"RetainAllVariantProperties": True} if count else {}
        old_config = self._live.config_name
        self._api.call("UpdateEndpoint", **named, EndpointConfigName=old_config, **retain)
        endpoints.wait_until_serving(self._api, self.endpoint, old_config)
        if count and count != self._variant["InitialInstanceCount"]:
            old = {"VariantName": self._variant["VariantName"], "DesiredInstanceCount": count}
            self._api.call(
                "UpdateEndpointWeightsAndCapacities", **named, DesiredWeightsAndCapacities=[old]
            )

    def _advice(self) -> str:
        """Return the command that undoes the deployment by hand. Only a new endpoint is deleted."""
        live = self._live
        if live is None:
            command = endpoints.delete_command(self.endpoint)
            return f"The new endpoint may be costing money. Remove it: {command}"
        command = (
            f"aws sagemaker update-endpoint --endpoint-name {self.endpoint} "
            f"--endpoint-config-name {live.config_name}"
        )
        if "EndpointArn" in live.description:
            command += f" --region {live.description['EndpointArn'].split(':')[3]}"
        if "InitialInstanceCount" in live.variant:  # keep the current number of instances
            command += " --retain-all-variant-properties"
        return (
            f"{self.endpoint} may now serve the new model. The old model is kept. To go back: "
            f"{command}"
        )


def _settings(
    model: dict[str, Any], config: dict[str, Any], variant: dict[str, Any], tags: dict[str, str]
) -> dict[str, Any]:
    """Return an endpoint's settings by dotted name, except those that each deployment renews."""
    fields = accepted_fields("CreateModel", model) | accepted_fields("CreateEndpointConfig", config)
    fields |= variant
    for name in ("Tags", "ProductionVariants", "ModelName", "EndpointConfigName"):
        fields.pop(name, None)
    if container := fields.pop("PrimaryContainer", None):
        fields["Container"] = {name: container.get(name, {}) for name in ("Image", "Environment")}
    return dict(_flatten(fields | {"Tags": tags}))


def _flatten(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
