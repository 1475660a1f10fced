"""Which of S3's faults are worth another try, and what to tell the user about the rest."""

from botocore import exceptions
from urllib3.exceptions import HTTPError

from edgewise.errors import InputError, first_line
from edgewise.storage.base import MissingKeyError

_ATTEMPTS, _CONNECTION_ATTEMPTS = 10, 4
_PASSING_CODES = {"SlowDown", "RequestTimeout", "Throttling", "ThrottlingException"}
_BAD_CREDENTIALS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}
_BROKEN_TRANSFERS = (
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
    HTTPError,
)


def status_of(error: Exception) -> int:
    response = error.response if isinstance(error, exceptions.ClientError) else {}
    return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def _code(error: Exception) -> str:
    response = error.response if isinstance(error, exceptions.ClientError) else {}
    return str(response.get("Error", {}).get("Code", ""))


def attempts_for(error: Exception) -> int:
    if isinstance(error, exceptions.ConnectionError | exceptions.ReadTimeoutError):
        return _CONNECTION_ATTEMPTS  # more likely a wrong address, and each try can be slow
    passing = status_of(error) in (429, 500, 502, 503, 504) or _code(error) in _PASSING_CODES
    return _ATTEMPTS if passing or isinstance(error, _BROKEN_TRANSFERS) else 1


def explain(error: Exception, key: str, action: str, attempts: int) -> InputError:
    code, status, bucket = _code(error), status_of(error), key.split("/")[2]
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return InputError(
            f"No AWS credentials were found for {key}. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID "
            "and AWS_SECRET_ACCESS_KEY."
        )
    if isinstance(error, exceptions.ParamValidationError):
        return InputError(f"{key} is not a valid S3 address. Write s3://bucket/prefix.")
    if code in _BAD_CREDENTIALS:
        return InputError(f"S3 refused the credentials for {key} ({code}). Check or renew them.")
    if code == "NoSuchBucket":
        return InputError(f"The bucket {bucket} does not exist. Check its name and the endpoint.")
    if status == 404:
        return MissingKeyError(f"{key} does not exist. Check the key.")
    if status == 403:
        return InputError(f"Access to {key} is denied. These credentials need {action} on it.")
    if isinstance(error, exceptions.ConnectionError):
        return InputError(f"Cannot reach S3 for {key}. Check the network and AWS_ENDPOINT_URL.")
    if attempts > 1:
        return InputError(
            f"S3 failed {attempts} times for {key}: {first_line(error)}. Try again later."
        )
    return InputError(f"S3 failed for {key}: {first_line(error)}. Check your AWS settings.")
