"""A SageMaker training container, from the inside."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edgewise.errors import InputError, first_line

ROOT_VARIABLE = "EDGEWISE_ML_ROOT"  # for trying a job on a stand-in for /opt/ml
DATA_ORIGIN = "EDGEWISE_DATA_ORIGIN"  # the S3 prefix that the data channel is a copy of
CODE_CHANNEL, DATA_CHANNEL = "code", "data"
_FAILURE_CHARACTERS = 1024


@dataclass(frozen=True)
class Container:
    root: Path
    hosts: tuple[str, ...]
    host: str
    interface: str | None

    @classmethod
    def detect(cls) -> "Container | None":
        """None anywhere else, notebooks and endpoints included."""
        root = Path(os.environ.get(ROOT_VARIABLE, "/opt/ml"))
        path = root / "input/config/resourceconfig.json"
        if not os.path.isfile(path):
            return None
        try:
            found = json.loads(path.read_bytes())
            return cls(
                root,
                tuple(sorted(found["hosts"])),
                found["current_host"],
                found.get("network_interface_name"),
            )
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"Cannot read {path}: {first_line(error)}.") from None

    @property
    def model_folder(self) -> Path:
        return Path(os.environ.get("SM_MODEL_DIR") or self.root / "model")

    @property
    def checkpoint_folder(self) -> Path:
        """SageMaker keeps it in step with S3, where the job asks for that."""
        return self.root / "checkpoints"

    def channels(self) -> dict[str, Path]:
        found = {
            path.name: path for path in sorted(self.root.glob("input/data/*")) if path.is_dir()
        }
        # Only a container with AWS's training toolkit has these.
        named = {
            key.removeprefix("SM_CHANNEL_").lower(): Path(value)
            for key, value in os.environ.items()
            if key.startswith("SM_CHANNEL_")
        }
        return {name: path for name, path in (found | named).items() if name != CODE_CHANNEL}

    def data_root(self) -> Path | None:
        """The data channel; or, for channels named after splits, the folder that holds them."""
        channels = self.channels()
        if DATA_CHANNEL in channels or len(channels) == 1:
            return channels.get(DATA_CHANNEL) or next(iter(channels.values()))
        return Path(os.path.commonpath(list(channels.values()))) if channels else None

    def report_failure(self, exit_code: int, message: str) -> None:
        """It becomes the job's FailureReason."""
        if message.startswith("Another rank") and (self.root / "output/failure").exists():
            return  # which has said why
        with suppress(OSError):
            (self.root / "output").mkdir(exist_ok=True)
            text = f"[exit {exit_code}] {message}"[:_FAILURE_CHARACTERS]
            (self.root / "output/failure").write_text(text, errors="backslashreplace")
