"""result.json: what every task leaves for people and scripts to read."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from edgewise.atomic import write_json
from edgewise.errors import InputError, check_format, first_line

RESULT_FILE = "result.json"
RESULT_FORMAT = 1
REPLACED = "replaced"  # within a run's folder, for what a later run there would have overwritten

Metrics = dict[str, float | None]
Status = Literal["ok", "gate_failed", "inconclusive", "error"]

EXIT_CRASH, EXIT_BAD_INPUT, EXIT_GATE = 1, 2, 3


@dataclass
class Result:
    """Metrics are flat and unrounded, None where undefined. Artifacts are relative to the run."""

    task: str
    status: Status = "ok"
    metrics: Metrics = field(default_factory=dict)
    artifacts: dict[str, str] = field(default_factory=dict)
    message: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    exit_code: int = -1  # by default it follows from the status

    def __post_init__(self) -> None:
        if self.exit_code < 0:
            self.exit_code = {"ok": 0, "error": EXIT_CRASH}.get(self.status, EXIT_GATE)

    def ended(self, status: Status, message: str, exit_code: int = -1) -> "Result":
        return replace(self, status=status, message=message, exit_code=exit_code)


def write_result(folder: Path, result: Result) -> None:
    write_json(folder / RESULT_FILE, {"format": RESULT_FORMAT, **asdict(result)})


def read_result(folder: Path) -> Result:
    path = folder / RESULT_FILE
    try:
        stored = dict(json.loads(path.read_bytes()))
        check_format(stored.pop("format", None), RESULT_FORMAT, path)
        return Result(**{key: stored[key] for key in Result.__annotations__ if key in stored})
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}. Run the task again.") from None
