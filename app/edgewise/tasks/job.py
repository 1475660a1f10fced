"""One run of one task: its config, its folder, and how it ended."""

import errno
import logging
import os
import traceback
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml
from hydra.utils import get_method

from edgewise.atomic import write_bytes
from edgewise.distributed import World
from edgewise.errors import InputError, TrainingError, first_line
from edgewise.reporting.console import logging_to, show_error, silenced
from edgewise.results import EXIT_BAD_INPUT, REPLACED, RESULT_FILE, Result, write_result
from edgewise.schema.root import Config
from edgewise.tasks.folders import new_folder

log = logging.getLogger(__name__)

CONFIG_FILE, LOG_FILE = "config.yaml", "run.log"
_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "cannot allocate memory",
    "bad_alloc",
    "insufficient memory",
)


@dataclass
class Job:
    config: Config
    folder: Path
    choices: dict[str, str]  # the option of each group
    named: frozenset[str]  # the keys and groups that the command line set
    sweep: Path | None = None
    sources: dict[str, Any] = field(default_factory=dict)  # opened once, by their config
    arguments: tuple[str, ...] = ()  # as Hydra was given them
    world: World = field(default_factory=World)
    _replaced: Path | None = field(default=None, init=False)

    def claim(self, name: str) -> Path:
        """A free path in the run's folder. Whatever was there moves to replaced/."""
        path = self.folder / name
        if os.path.lexists(path):
            stamp = f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
            self._replaced = self._replaced or new_folder(self.folder / REPLACED, stamp)
            path.rename(self._replaced / name)
        return path

    def relative(self, path: Path) -> str:
        return Path(os.path.relpath(path.resolve(), self.folder.resolve())).as_posix()

    def save_config(self) -> None:
        if not self.world.is_main:
            return
        resolved = asdict(replace(self.config, output_dir=str(self.folder)))
        text = yaml.safe_dump(
            resolved, sort_keys=False, allow_unicode=True, default_flow_style=None
        )
        write_bytes(self.folder / CONFIG_FILE, text.encode())


def execute(job: Job, announce: bool = True) -> Result:
    """Run the task and write result.json, however it ends. Only an interrupt is raised."""
    if not job.world.is_main:
        with silenced():
            result = attempt(job)
        if result.status == "error" and announce:
            show_error(result.message, f"Rank {job.world.rank}")
        return result
    result = Result(job.config.task.name, "error", message="Interrupted.")
    job.claim(CONFIG_FILE)
    job.save_config()
    with logging_to(job.claim(LOG_FILE)):
        if job.sweep:
            log.info("Job %s of the sweep:", job.folder.name)
        # A run that reads its own folder needs the old result to find its checkpoint.
        if not (
            job.config.checkpoint and Path(job.config.checkpoint).resolve() == job.folder.resolve()
        ):
            job.claim(RESULT_FILE)
        try:
            result = attempt(job)
        except KeyboardInterrupt as interrupt:
            result.message = str(interrupt) or result.message
            raise
        finally:
            # On a full disk, the message about that matters more than this file.
            with suppress(*[OSError] * (result.status == "error")):
                job.claim(RESULT_FILE)
                write_result(job.folder, result)
        if result.status != "ok":
            log.error("%s", result.message)
        if announce and result.status == "ok":
            log.info("Done. The results are in %s", job.folder)
        elif announce:
            label = (
                "Error"
                if result.status == "error"
                else "Gate failed"
                if result.exit_code
                else "Inconclusive"
            )
            show_error(result.message, label)
    return result


def attempt(job: Job) -> Result:
    name = job.config.task.name
    try:
        result: Result = get_method(job.config.task._target_)(job)
        return result
    except InputError as error:
        return Result(name, "error", message=str(error), exit_code=EXIT_BAD_INPUT)
    except TrainingError as error:
        return Result(name, "error", message=str(error))
    except (Exception, SystemExit) as error:
        log.exception("The task crashed.")
        if not (message := _shortage(error)):
            traceback.print_exc()
        return Result(
            name, "error", message=message or f"{type(error).__name__}: {first_line(error)}"
        )


def _shortage(error: BaseException) -> str | None:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk is full. Free some space or set output_dir."
    if isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _OUT_OF_MEMORY):
        return (
            "Out of memory. Lower batch_size (raising train.accumulate to match) or image_size, "
            "or set loader.cache=none."
        )
    return None
