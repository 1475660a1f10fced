"""The temporary endpoint on which a new model is checked before any user can reach it.

It has its own config, model and archive, which all share its name, so deleting it never affects
another endpoint. Its run holds a lease on it: a tag with an expiry time, which the run keeps
renewing. An endpoint whose lease has expired was left by a run that was killed.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from edgewise.aws import endpoints
from edgewise.aws.account import Account
from edgewise.aws.api import QUOTA_CODE, Api, AwsError, Request
from edgewise.aws.hosting import HostedBundle
from edgewise.errors import InputError, RunError
from edgewise.pipelining import repeating
from edgewise.signals import StopRequest
from edgewise.storage.archives import MODEL_ARCHIVE

log = logging.getLogger(__name__)

LEASE_TAG = "edgewise:in-use-until"
LEASE = timedelta(minutes=10)  # which allows for failed renewals, and for clocks that differ
RENEWAL_SECONDS = 60.0

_PREFIX = "edgewise-check-"
_KEPT_FIELDS = ("KmsKeyId", "Tags")  # of the endpoint config
_MAX_CONCURRENCY = 4  # of a serverless endpoint; the check sends no more requests at once


class TemporaryEndpoint:
    """A copy of a planned endpoint, with one instance, no scaling and no data capture.

    Args:
        endpoint: The name of the endpoint that users call.
        model, config: The CreateModel and CreateEndpointConfig requests for that endpoint.
    """

    def __init__(
        self, endpoint: str, bundle: HostedBundle, model: Request, config: Request, account: Account
    ) -> None:
        self.name = name = endpoints.our_name(_PREFIX + endpoint)
        self.archive_url = account.url(name, MODEL_ARCHIVE)
        self._api = account.api
        self._bundle = bundle
        container = model.parameters["PrimaryContainer"] | {"ModelDataUrl": self.archive_url}
        self._model = Request(
            "CreateModel", model.parameters | {"ModelName": name, "PrimaryContainer": container}
        )
        (variant,) = config.parameters["ProductionVariants"]
        fields = {key: value for key, value in config.parameters.items() if key in _KEPT_FIELDS}
        fields["ProductionVariants"] = [_smallest(variant) | {"ModelName": name}]
        self._config = Request("CreateEndpointConfig", {"EndpointConfigName": name, **fields})

    def check(self, check: Callable[[str], None]) -> None:
        """Start the endpoint, call `check` with its name, and delete it whatever happens.

        Raises:
            RunError: The endpoint did not start.
            InputError: AWS refused a request, or the endpoint could not be deleted.
        """
        log.info("The new model is first checked on the temporary endpoint %s.", self.name)
        may_exist = False
        try:
            self._bundle.publish(self._api, self._model, self._config)
            may_exist = True
            try:
                self._api.create(self._endpoint_request())
            except AwsError as error:
                may_exist = error.uncertain
                if error.code == QUOTA_CODE:
                    error.args = (f"{error} The check needs quota for one more instance.",)
                raise
            arn = self._api.call_on("Describe", "Endpoint", self.name)["EndpointArn"]
            # Scoring a validation set may take hours, which is longer than a lease lasts.
            with repeating(lambda: self._renew_lease(arn), RENEWAL_SECONDS, "lease"):
                endpoints.wait_until_serving(self._api, self.name, self.name)
                check(self.name)
        except (InputError, RunError) as error:
            problem = self._delete(may_exist, keeps_log=True)
            error.args = (f"{error} {problem}".strip(),)
            raise
        except BaseException:
            if problem := self._delete(may_exist):
                log.warning("%s", problem)
            raise
        if problem := self._delete(may_exist):
            raise InputError(f"The new model passed its check. {problem}")

    def _endpoint_request(self) -> Request:
        """Return the CreateEndpoint request, with a lease that starts now."""
        tags = [*self._config.parameters.get("Tags", []), _lease()]
        fields = {"EndpointName": self.name, "EndpointConfigName": self.name, "Tags": tags}
        return Request("CreateEndpoint", fields)

    def _renew_lease(self, arn: str) -> None:
        try:
            self._api.call("AddTags", ResourceArn=arn, Tags=[_lease()])
        except AwsError as error:
            log.warning("Another deployment may take %s for abandoned. %s", self.name, error)

    def _delete(self, may_exist: bool, keeps_log: bool = False) -> str:
        """Delete all that was made. Return "", or a message if the endpoint may still be billing.

        A first SIGTERM or Ctrl-C takes effect only after the deletion, and a second abandons it.
        """
        with StopRequest() as interrupted:
            try:
                if may_exist:
                    endpoints.stop(self._api, self.name)
            except (AwsError, KeyboardInterrupt) as error:
                return f"{str(error) or 'Interrupted.'} {_still_billing(self.name)}"
            # The endpoint's instance counts against the quota until the endpoint is gone.
            with suppress(AwsError):
                endpoints.settled(self._api, self.name)
            endpoints.delete_parts(self._api, self.name, self.archive_url)
            if may_exist and not keeps_log:
                _delete_log(self._api, self.name)
        if interrupted():
            raise KeyboardInterrupt
        return ""


def delete_abandoned(api: Api) -> None:
    """Delete the temporary endpoints that killed runs have left. A failure is only a warning."""
    try:
        names = list(_candidate_names(api))
    except AwsError as error:
        log.warning("Temporary endpoints of killed runs could not be looked for. %s", error)
        return
    for name in names:
        try:
            _delete_if_abandoned(api, name)
        except AwsError as error:
            if not error.missing:  # or else the endpoint's own run has just deleted it
                log.warning("%s %s", error, _still_billing(name))


def _candidate_names(api: Api) -> Iterator[str]:
    """Yield the name of each endpoint that is named like a temporary endpoint."""
    query = {"NameContains": _PREFIX}
    while True:
        page = api.call("ListEndpoints", **query)
        for summary in page.get("Endpoints", []):
            name = summary["EndpointName"]
            if name.startswith(_PREFIX) and endpoints.is_ours(name):
                yield name
        if not page.get("NextToken"):
            return
        query["NextToken"] = page["NextToken"]


def _delete_if_abandoned(api: Api, name: str) -> None:
    description = api.call_on("Describe", "Endpoint", name)
    status = description["EndpointStatus"]
    if description["EndpointConfigName"] != name or status == "Deleting":
        return
    tags = api.call("ListTags", ResourceArn=description["EndpointArn"]).get("Tags", [])
    try:
        (expiry,) = (
            datetime.fromisoformat(tag["Value"]) for tag in tags if tag["Key"] == LEASE_TAG
        )
    except ValueError:  # the endpoint has no lease, so Edgewise did not make it
        return
    if expiry.timestamp() > time.time():
        log.warning(
            "%s is kept, because another deployment may be using it. If that run was killed: %s",
            name,
            endpoints.delete_command(name),
        )
    elif status in endpoints.BUSY:
        log.warning(
            "SageMaker cannot delete an endpoint that is %s. %s", status, _still_billing(name)
        )
    else:
        api.call_on("Delete", "Endpoint", name)
        endpoints.delete_config(api, name)
        _delete_log(api, name)
        log.warning("Deleted the temporary endpoint %s, which a killed run had left.", name)


def _smallest(variant: dict[str, Any]) -> dict[str, Any]:
    """Return a ProductionVariant on the same hardware, with the least capacity."""
    if serverless := variant.get("ServerlessConfig"):
        settings = {
            "MemorySizeInMB": serverless["MemorySizeInMB"],
            "MaxConcurrency": min(serverless["MaxConcurrency"], _MAX_CONCURRENCY),
        }
        return variant | {"ServerlessConfig": settings}
    fixed = {field: value for field, value in variant.items() if field != "ManagedInstanceScaling"}
    return fixed | {"InitialInstanceCount": 1}


def _lease() -> dict[str, str]:
    return {"Key": LEASE_TAG, "Value": (datetime.now(UTC) + LEASE).isoformat(timespec="seconds")}


def _delete_log(api: Api, name: str) -> None:
    with suppress(AwsError):  # there is no log, or no permission to delete it
        api.call("DeleteLogGroup", "logs", logGroupName=endpoints.log_group(name))


def _still_billing(name: str) -> str:
    return (
        f"The temporary endpoint {name} may still be costing money. A later deployment deletes it, "
        f"or run: {endpoints.delete_command(name)}"
    )
