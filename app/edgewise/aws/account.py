"""The region, role and bucket to use. The sagemaker extra finds those that are not given."""

import logging
import re
from functools import cached_property
from importlib import import_module
from typing import Any

import boto3
from botocore import exceptions

from edgewise.aws.api import Api, Request
from edgewise.errors import InputError, first_line, missing_extra

_NO_TELEMETRY = {
    "SchemaVersion": "1.0",
    "SageMaker": {"PythonSDK": {"Modules": {"TelemetryOptOut": True}}},
}
_FAULTS = (exceptions.BotoCoreError, exceptions.ClientError, ValueError)


class Account:
    """In a dry run nothing is looked up, and what was not given is a placeholder."""

    def __init__(
        self,
        region: str | None,
        role: str | None,
        bucket: str | None,
        prefix: str,
        dry_run: bool = False,
    ) -> None:
        self._region, self._role, self._prefix, self._dry_run = (
            region,
            role,
            prefix.strip("/"),
            dry_run,
        )
        self._bucket = bucket and bucket.removeprefix("s3://").strip("/")
        if self._bucket and not re.fullmatch(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", self._bucket):
            raise InputError(
                f"aws.bucket={bucket} is not a bucket's name. Put folders in aws.prefix."
            )
        self.api = Api(region)

    @cached_property
    def region(self) -> str:
        try:
            found = self._region or boto3.Session().region_name or self._dry_run * "us-east-1"
        except exceptions.ProfileNotFound as error:
            raise InputError(f"{error}. Check AWS_PROFILE.") from None
        if not found:
            raise InputError("No AWS region is set. Set aws.region or AWS_DEFAULT_REGION.")
        return found

    @cached_property
    def role(self) -> str:
        if self._role and self._role.startswith("arn:"):
            return self._role
        if self._dry_run:
            return f"arn:aws:iam::000000000000:role/{self._role or 'YOUR-ROLE'}"
        if self._role:
            return self.api.send(Request("GetRole", {"RoleName": self._role}, "iam"))["Role"]["Arn"]
        try:
            return _sdk("helper.session_helper", "aws.role").get_execution_role(
                self._session("aws.role")
            )
        except _FAULTS as error:
            raise InputError(
                f"No role was found ({first_line(error)[:100]}). Set aws.role=ARN."
            ) from None

    @cached_property
    def bucket(self) -> str:
        if self._bucket or self._dry_run:
            return self._bucket or f"sagemaker-{self.region}-000000000000"
        try:
            # Asked here, since the SDK would ignore AWS_ENDPOINT_URL for it.
            number = self.api.send(Request("GetCallerIdentity", {}, "sts"))["Account"]
            session = self._session("aws.bucket")
            session.generate_default_sagemaker_bucket_name = lambda _: (
                f"sagemaker-{self.region}-{number}"
            )
            session.account_id = lambda: number
            return session.default_bucket()  # which creates it, or checks that it is ours
        except _FAULTS as error:
            raise InputError(
                f"No bucket was found ({first_line(error)[:100]}). Set aws.bucket."
            ) from None

    def place(self, *parts: str) -> str:
        return "/".join([f"s3://{self.bucket}", *filter(None, (self._prefix, *parts))])

    def image(self, scope: str, version: str, instance_type: str, setting: str) -> str:
        """AWS's PyTorch container for `training` or `inference`. It needs no network."""
        scope += "_graviton" * bool(re.match(r"ml\.[cmr]\dg", instance_type))
        try:
            return _sdk("image_uris", setting).retrieve(
                "pytorch", self.region, version, instance_type=instance_type, image_scope=scope
            )
        except ValueError as error:
            raise InputError(
                f"No container was found ({first_line(error)[:120]}). Set {setting}."
            ) from None

    def _session(self, setting: str) -> Any:
        session = boto3.Session(region_name=self.region)
        return _sdk("helper.session_helper", setting).Session(
            session, sagemaker_config=_NO_TELEMETRY
        )


def _sdk(module: str, setting: str) -> Any:
    """Importing it would otherwise take over the log."""
    root = logging.getLogger()
    level, handlers = root.level, root.handlers[:]
    logging.disable(logging.WARNING)
    try:
        return import_module(f"sagemaker.core.{module}")
    except ImportError:
        raise missing_extra(f"Doing without {setting}", "sagemaker") from None
    finally:
        logging.disable(logging.NOTSET)
        root.setLevel(level)
        root.handlers[:] = handlers
        for name in ("sagemaker", "sagemaker.config"):
            logging.getLogger(name).setLevel(logging.ERROR)
