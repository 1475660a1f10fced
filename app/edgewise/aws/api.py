"""Requests to AWS. Each is checked against AWS's service model before anything is sent."""

import json
import logging
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from secrets import token_hex
from typing import Any

import botocore.session
from botocore import exceptions, validate, xform_name
from botocore.client import BaseClient
from botocore.config import Config
from botocore.loaders import Loader
from botocore.model import ServiceModel, Shape

from edgewise.errors import InputError, brief, first_line, suggest
from edgewise.runner.redaction import masked, without_quoted_secrets
from edgewise.runs.console import show_line
from edgewise.runs.progress import StatusLog
from edgewise.runs.result import Result

log = logging.getLogger(__name__)

POLL_SECONDS = 10.0
QUOTA_CODE = "ResourceLimitExceeded"  # the code of an AwsError when a service quota is used up
_CLIENT_CONFIG = Config(retries={"mode": "standard", "total_max_attempts": 8}, read_timeout=70)
_LOST_REPLIES = (exceptions.ConnectionError, exceptions.HTTPClientError)
_MAX_NAME_LENGTH = 63
_MAX_REASON_LENGTH = 600
_UNIQUE_SUFFIX = re.compile(r"-\d{8}-\d{6}-[0-9a-f]{4}$")
_NOT_FOUND = re.compile("not (be )?(find|found)", re.IGNORECASE)


class AwsError(InputError):
    """A request to AWS failed."""

    def __init__(
        self, message: str, missing: bool = False, code: str = "", uncertain: bool = False
    ) -> None:
        super().__init__(message)
        self.missing = missing  # whether the resource that the request names does not exist
        self.code = code  # AWS's name for the error, or empty if there was no reply
        self.uncertain = uncertain  # whether AWS may have carried out the request all the same


@dataclass(frozen=True)
class Request:
    """One call to AWS. Constructing a request that AWS would refuse raises InputError."""

    operation: str  # such as CreateModel
    parameters: dict[str, Any]
    service: str = "sagemaker"

    def __post_init__(self) -> None:
        shape = _service_model(self.service).operation_model(self.operation).input_shape
        problem = validate.ParamValidator().validate(self.parameters, shape).generate_report()
        if not problem:  # botocore's validator checks no pattern, enum or maximum length
            problem = next(_broken_constraints(self.parameters, shape, ""), "")
        if problem:
            raise InputError(f"AWS would refuse {self.operation}: {' '.join(problem.split())}")


def accepted_fields(operation: str, reply: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a Describe reply that are set and that a Create `operation` accepts."""
    members = _service_model("sagemaker").operation_model(operation).input_shape.members
    return {name: value for name, value in reply.items() if name in members and value}


@cache
def _model_loader() -> Loader:
    """Return one shared botocore loader, because parsing SageMaker's API definition takes 0.5 s."""
    return botocore.session.get_session().get_component("data_loader")


@cache
def _service_model(service: str) -> ServiceModel:
    return ServiceModel(_model_loader().load_service_model(service, "service-2"), service)


def _broken_constraints(value: object, shape: Shape, name: str) -> Iterator[str]:
    """Yield a message for each value that breaks a pattern, enum or maximum length in `shape`."""
    limits = shape.metadata
    if isinstance(value, str | list | dict) and "max" in limits and len(value) > limits["max"]:
        yield f"{name} has a length of {len(value)}, and the limit is {limits['max']}. Shorten it."
    elif isinstance(value, dict):
        for key, member in value.items():
            if shape.type_name == "map":
                yield from _broken_constraints(key, shape.key, f"A name in {name}")
                yield from _broken_constraints(member, shape.value, key)
            else:
                yield from _broken_constraints(member, shape.members[key], key)
    elif isinstance(value, list):
        for member in value:
            yield from _broken_constraints(member, shape.member, name)
    elif isinstance(value, str):
        options = limits.get("enum")
        pattern = limits.get("pattern", ".*")
        # Python has no Unicode classes or surrogate pairs, so AWS has to check those patterns.
        is_checkable = r"\p" not in pattern and r"\uD800" not in pattern
        if options and value not in options:
            yield f"{name} {brief(value)} is unknown. {suggest(value, options)[:120]}"
        elif is_checkable and not re.fullmatch(pattern, value, re.DOTALL):
            yield f"{name} {brief(value)} must match {pattern}"


class Api:
    """Sends requests to AWS. Throttling and server errors are retried with backoff."""

    def __init__(self, region: str | None = None) -> None:
        self._region = region
        self._clients: dict[str, BaseClient] = {}  # by service

    def send(self, request: Request) -> dict[str, Any]:
        """Send a request, and return AWS's reply. Every failure is an AwsError."""
        try:
            method = getattr(self._client(request.service), xform_name(request.operation))
            return method(**request.parameters)
        except exceptions.NoRegionError:
            raise AwsError("No AWS region is set. Set aws.region or AWS_DEFAULT_REGION.") from None
        except exceptions.NoCredentialsError:
            raise AwsError("No AWS credentials were found. Check AWS_PROFILE.") from None
        except exceptions.BotoCoreError as error:
            message = f"{request.operation} failed: {first_line(error)}. Check your AWS settings."
            raise AwsError(message, uncertain=isinstance(error, _LOST_REPLIES)) from None
        except exceptions.ClientError as error:
            raise _refusal(request, error) from None

    def call(self, operation: str, service: str = "sagemaker", /, **fields: Any) -> dict[str, Any]:
        """Make a request from its fields, send it, and return AWS's reply."""
        return self.send(Request(operation, fields, service))

    def call_on(self, verb: str, kind: str, name: str) -> dict[str, Any]:
        """Send a request that only names a resource, such as ("Delete", "Model", name)."""
        return self.send(Request(verb + kind, {f"{kind}Name": name}))

    def find(self, kind: str, name: str) -> dict[str, Any]:
        """Return the description of a resource, such as a "Model", or {} if it does not exist."""
        try:
            return self.call_on("Describe", kind, name)
        except AwsError as error:
            if error.missing:
                return {}
            raise

    def stop_job(self, kind: str, name: str) -> None:
        """Stop a job, such as a "TransformJob", if it exists. A failure is only a warning."""
        try:
            self.call_on("Stop", kind, name)
        except AwsError as error:
            if not error.missing:
                log.warning("The job %s may still be running. %s", name, error)

    def create(self, request: Request) -> None:
        """Create a resource, and recover if the reply is lost. The resource's name must be unique.

        After a server error or a lost reply, AWS may have created the resource all the same. This
        method then looks the resource up, and succeeds if it exists. If the lookup itself fails,
        the AwsError that is raised has `uncertain` set.
        """
        try:
            self.send(request)
        except AwsError as error:
            if not error.uncertain:
                raise
            kind = request.operation.removeprefix("Create")
            try:
                self.call_on("Describe", kind, request.parameters[f"{kind}Name"])
            except AwsError as answer:
                error.uncertain = not answer.missing
                raise error from None

    def wait(self, kind: str, name: str, busy: Sequence[str], title: str) -> dict[str, Any]:
        """Poll a resource until its status is not in `busy`, and return its description.

        `kind` is the type of resource, such as "Endpoint". `title` begins each logged status line.
        """
        log_status = StatusLog(f"{title} {name}")
        while True:
            description = self.call_on("Describe", kind, name)
            log_status(description[f"{kind}Status"])
            if description[f"{kind}Status"] not in busy:
                return description
            time.sleep(POLL_SECONDS)

    def _client(self, service: str) -> BaseClient:
        if service not in self._clients:
            session = botocore.session.get_session()
            session.register_component("data_loader", _model_loader())
            self._clients[service] = session.create_client(
                service, self._region, config=_CLIENT_CONFIG
            )
        return self._clients[service]


def _refusal(request: Request, error: exceptions.ClientError) -> AwsError:
    details = error.response.get("Error", {})
    code = str(details.get("Code", ""))
    text = str(details.get("Message", ""))
    reason = without_quoted_secrets(text, request.parameters)[:400].rstrip(".")
    message = f"AWS refused {request.operation} ({code}): {reason}."
    if "AccessDenied" in code:
        message += " Allow that action in the IAM policy of your credentials."
    if "ExpiredToken" in code:
        message += " Renew the credentials."
    # SageMaker reports most missing resources as a ValidationException, so only the text tells.
    missing = "NotFound" in code or _NOT_FOUND.search(text) is not None
    reply = error.response.get("ResponseMetadata", {})
    was_repeated = reply.get("RetryAttempts", 0) > 0
    uncertain = was_repeated or reply.get("HTTPStatusCode", 0) >= 500 or code == "ResourceInUse"
    return AwsError(message, missing, code, uncertain)


def failure_reason(description: Mapping[str, Any]) -> str:
    """Return the FailureReason in a reply to a Describe request, cut to fit in a message."""
    return (description.get("FailureReason") or "no reason was given")[:_MAX_REASON_LENGTH]


def unique_name(stem: str) -> str:
    """Return a valid name for a job, model or config: `stem`, the time and a random suffix."""
    suffix = f"-{datetime.now(UTC):%Y%m%d-%H%M%S}-{token_hex(2)}"
    stem = re.sub(r"[^a-zA-Z0-9]", "-", stem)
    return stem[: _MAX_NAME_LENGTH - len(suffix)] + suffix


def is_unique_name(name: str) -> bool:
    """Return whether `unique_name` made this name."""
    return _UNIQUE_SUFFIX.search(name) is not None


def dry_run(result: Result, requests: Sequence[Request], uploads: Mapping[str, object]) -> Result:
    """Print what a run would upload and send, and return `result` with the requests added.

    `uploads` holds the local files by their S3 destination. Secrets are masked.
    """
    for destination, source in uploads.items():
        show_line(f"Would upload {source} to {destination}")
    for request in requests:
        show_line(f"Would send {request.operation}:", "bold")
        for line in json.dumps(masked(request.parameters), indent=2).splitlines():
            show_line(line)
    show_line("This was a dry run: nothing was sent.")
    result.details["requests"] = [
        {"operation": each.operation, "parameters": masked(each.parameters)} for each in requests
    ]
    return result.ended("ok", "A dry run: nothing was sent.")
