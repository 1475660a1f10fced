"""A folder for each run."""

import itertools
import os
from datetime import datetime
from pathlib import Path

from edgewise.errors import InputError

OUTPUTS = Path("outputs")


def make_run_folder(named: str | None, kind: str) -> Path:
    """The named folder, or a new one under outputs/ that no other run can also get."""
    if named and "://" in named:
        raise InputError(f"output_dir={named} is not a local folder. Write locally, then upload.")
    folder = Path(named).expanduser() if named else OUTPUTS
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(0, "Permission denied")
        return folder if named else new_folder(folder, f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{kind}")
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Set another output_dir."
        ) from None


def new_folder(parent: Path, name: str) -> Path:
    for attempt in itertools.count(1):
        folder = parent / (name if attempt == 1 else f"{name}_{attempt}")
        try:
            folder.mkdir(parents=True)
            break
        except FileExistsError:
            continue
    return folder
