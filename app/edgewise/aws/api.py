"""Calls to AWS, checked against its service model before anything is sent."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from secrets import token_hex
from typing import Any

import boto3
import botocore.session
from botocore import exceptions, validate, xform_name
from botocore.config import Config

from edgewise.errors import InputError, brief, first_line, suggest

POLL_SECONDS = 10.0
_CONFIG = Config(retries={"mode": "standard", "total_max_attempts": 8}, read_timeout=70)


class AwsError(InputError):
    def __init__(self, message: str, missing: bool = False) -> None:
        super().__init__(message)
        self.missing = missing  # whether what was asked about does not exist


@dataclass(frozen=True)
class Request:
    """Making one checks it."""

    operation: str  # such as CreateModel
    parameters: dict[str, Any]
    service: str = "sagemaker"

    def __post_init__(self) -> None:
        shape = _service_model(self.service).operation_model(self.operation).input_shape
        report = validate.ParamValidator().validate(self.parameters, shape)
        problem = report.generate_report() or next(_unmatched(self.parameters, shape, ""), "")
        if problem:
            raise InputError(f"AWS would refuse {self.operation}: {' '.join(problem.split())}")


@cache
def _service_model(service: str) -> Any:
    return botocore.session.get_session().get_service_model(service)


def _unmatched(value: Any, shape: Any, name: str) -> Iterator[str]:
    """botocore itself checks no pattern, option or greatest length."""
    limits = shape.metadata
    if isinstance(value, str | list | dict) and len(value) > limits.get("max", len(value)):
        yield f"{name} has a length of {len(value)}, and the limit is {limits['max']}. Shorten it."
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from _unmatched(
                each, shape.value if shape.type_name == "map" else shape.members[key], key
            )
    elif isinstance(value, list):
        for each in value:
            yield from _unmatched(each, shape.member, name)
    elif isinstance(value, str):
        pattern = limits.get("pattern", r"\p")  # Python has no \p, so those go unchecked
        if limits.get("enum") and value not in limits["enum"]:
            yield f"{name} {brief(value)} is unknown. {suggest(value, limits['enum'])[:120]}"
        elif r"\p" not in pattern and not re.fullmatch(pattern, value, re.DOTALL):
            yield f"{name} {brief(value)} must match {pattern}"


class Api:
    """Throttling and server errors are retried with backoff. Every fault is an AwsError."""

    def __init__(self, region: str | None = None) -> None:
        self._region = region
        self._clients: dict[str, Any] = {}

    def send(self, request: Request) -> Any:
        operation = request.operation
        try:
            if request.service not in self._clients:
                session = boto3.Session(region_name=self._region)
                self._clients[request.service] = session.client(request.service, config=_CONFIG)
            return getattr(self._clients[request.service], xform_name(operation))(
                **request.parameters
            )
        except exceptions.NoRegionError:
            raise AwsError("No AWS region is set. Set aws.region or AWS_DEFAULT_REGION.") from None
        except exceptions.NoCredentialsError:
            raise AwsError("No AWS credentials were found. Set AWS_PROFILE, or its keys.") from None
        except exceptions.BotoCoreError as error:
            raise AwsError(
                f"{operation} failed: {first_line(error)}. Check your AWS settings."
            ) from None
        except exceptions.ClientError as error:
            code, text = (
                str(error.response.get("Error", {}).get(key, "")) for key in ("Code", "Message")
            )
            missing = "NotFound" in code or bool(re.search("(?i)not (be )?(find|found)", text))
            hint = " Give these credentials that right." * ("AccessDenied" in code)
            raise AwsError(
                f"AWS refused {operation} ({code}): {text[:400]}{hint}", missing
            ) from None

    def wait(
        self, request: Request, field: str, busy: tuple[str, ...], report: Callable[[str], None]
    ) -> Any:
        """Ask until `field` of the reply is not one of `busy`. `report` hears it each time."""
        while True:
            reply = self.send(request)
            report(reply[field])
            if reply[field] not in busy:
                return reply
            time.sleep(POLL_SECONDS)


def unique_name(stem: str) -> str:
    """One that SageMaker accepts for a job, a model or a config."""
    ending = f"-{datetime.now(UTC):%Y%m%d-%H%M%S}-{token_hex(2)}"
    return re.sub(r"[^a-zA-Z0-9]", "-", stem)[: 63 - len(ending)] + ending
