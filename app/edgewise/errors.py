"""The errors that are shown without a traceback, exit statuses, and helpers for messages."""

import errno
import reprlib
from pathlib import Path
from typing import Any

from edgewise.runner import InputError as InputError
from edgewise.runner.redaction import redact
from edgewise.runner.suggestions import first_line as first_line
from edgewise.runner.suggestions import nearest as nearest
from edgewise.runner.suggestions import some as some
from edgewise.runner.suggestions import suggest as suggest

EXIT_CRASH = 1
EXIT_BAD_INPUT = 2
EXIT_GATE = 3

_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "cannot allocate memory",
    "bad_alloc",
    "insufficient memory",
)
_FREE_SPACE = "Free some space, or set another output_dir."
_MAKE_WRITABLE = "Make its folder writable, or set another output_dir."
WRITE_REMEDIES: dict[int | None, str] = {
    errno.ENOSPC: _FREE_SPACE,
    errno.EDQUOT: _FREE_SPACE,
    errno.EACCES: _MAKE_WRITABLE,
    errno.EPERM: _MAKE_WRITABLE,
    errno.EROFS: _MAKE_WRITABLE,
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or set another output_dir.",
    errno.EIO: "Check the disk, or set another output_dir.",
    errno.ESTALE: "Mount the file system again, or set another output_dir.",
}

_SHORT = reprlib.Repr()  # unlike repr, it does not walk the whole of a huge value
_SHORT.maxstring = _SHORT.maxother = 200


class MisfitError(InputError):
    """The model needs a kind of label, such as masks or keypoints, that the data set lacks."""


class RunError(Exception):
    """The input was accepted, but the work could not be finished."""


class TrainingError(RunError):
    """Training could not go on."""


class GateError(RunError):
    """An accuracy or latency gate did not pass. `result` is what the call would have returned.

    This is a kind of `RunError`. On the command line, it gives exit status 3.
    """

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class Stopped(KeyboardInterrupt):
    """A signal asked the run to stop, and the run saved its state first."""


def counted(count: float, noun: str, plural: str | None = None) -> str:
    """Return a count with its noun, such as "1 box" or "1,200 boxes"."""
    number = f"{count:,.10g}"
    return f"{number} {noun}" if count == 1 else f"{number} {plural or noun + 's'}"


def brief(value: object, most: int = 60) -> str:
    """Return a value's repr, cut to `most` characters so that it fits in a message."""
    text = _SHORT.repr(redact(value) if isinstance(value, str) else value)
    return text if len(text) <= most else text[: most - 3] + "..."


def missing_extra(feature: str, extra: str) -> InputError:
    """Return the error for a feature whose optional dependencies are not installed."""
    remedy = f"Run: pip install 'edgewise[{extra}]'"  # pip reads the installed copy's extras
    if (Path(__file__).parents[2] / "pyproject.toml").is_file():
        remedy = f"In Edgewise's folder, run: pip install '.[{extra}]'"
    return InputError(f"{feature} needs the {extra} extra. {remedy}")


def explain(error: BaseException) -> str | None:
    """Return the message to show for an expected error, or None if it needs a traceback."""
    if isinstance(error, InputError | RunError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return str(error) or "Interrupted."
    if isinstance(error, OSError) and error.errno in WRITE_REMEDIES:  # from another library
        name = error.filename or "a file"
        return f"Cannot read or write {name}: {error.strerror}. {WRITE_REMEDIES[error.errno]}"
    if isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _OUT_OF_MEMORY):
        return (
            "Out of memory. Lower batch_size (raising train.accumulate to match) or image_size, "
            "or set loader.cache=none."
        )
    return None


def describe_failure(error: BaseException) -> tuple[str, int]:
    """Return the message and the exit status of a run that ended with `error`."""
    message = explain(error) or f"{type(error).__name__}: {first_line(error)}"
    return redact(message), EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_CRASH
