"""Running a sweep: check all its jobs, start them or attach to them, and follow them."""

import logging
import re
import time
from collections.abc import Sequence
from pathlib import Path

from hydra.core.config_loader import ConfigLoader
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig, ListConfig

from edgewise.aws import api as aws
from edgewise.config.composer import to_config
from edgewise.errors import InputError, some
from edgewise.runs.console import logging_to
from edgewise.runs.progress import StatusLog
from edgewise.runs.result import Result
from edgewise.storage.s3_access import s3_access
from hydra_plugins.edgewise_sagemaker import LauncherConfig
from hydra_plugins.edgewise_sagemaker._remote_job import JobRecord, RemoteJob, read_record
from hydra_plugins.edgewise_sagemaker._request import SECONDS_AN_HOUR

log = logging.getLogger("edgewise.launcher")  # only loggers under edgewise are shown

_QUOTA = re.compile(r"is (?P<limit>\d+) .*utilization of (?P<used>\d+) .*delta of (?P<needed>\d+)")
_POLLS_FOR_A_RELEASE = 6  # an instance counts against the quota for a while after its job ends


def run_sweep(
    settings: LauncherConfig,
    loader: ConfigLoader,
    sweep: DictConfig,
    job_overrides: Sequence[Sequence[str]],
    first: int,
) -> list[JobReturn]:
    """Run a training job for each list of overrides. The jobs are numbered from `first`.

    Hydra is told that every job completed. The real outcome is in each job's result.json.
    """
    root = Path(sweep.hydra.sweep.dir)
    option_folders = [
        Path(source.path) for source in loader.get_sources() if source.provider == "extra"
    ]
    configs = [to_config(loader.load_sweep_config(sweep, list(each))) for each in job_overrides]
    with logging_to(root / "launcher.log"), s3_access(configs[0].aws):
        jobs = [
            RemoteJob(config, overrides, settings, root / str(first + index), option_folders)
            for index, (config, overrides) in enumerate(zip(configs, job_overrides, strict=True))
        ]
        for job in jobs:
            job.prepare()
        if settings.dry_run:
            for job in jobs:
                job.conclude(aws.dry_run(Result(job.task), [job.request], job.uploads))
        else:
            if settings.attach:
                _attach(jobs, settings.attach)
            JobQueue(jobs, SECONDS_AN_HOUR * settings.max_hours).run(root)
    return [JobReturn(list(overrides), status=JobStatus.COMPLETED) for overrides in job_overrides]


def _attach(jobs: list[RemoteJob], attach: object) -> None:
    """Attach the jobs to earlier ones, given as a list of names or as an earlier sweep's folder.

    A job that the earlier sweep never started is not attached, so this sweep will start it.
    """
    names = list(map(str, attach if isinstance(attach, list | ListConfig) else [attach]))
    earlier = Path(names[0]).expanduser()
    if len(names) == 1 and (earlier.is_dir() or "/" in names[0]):
        records = [read_record(earlier / job.folder.name) for job in jobs]
        if not any(records):
            raise InputError(f"hydra.launcher.attach={earlier} started no job. Check the folder.")
    elif len(names) == len(jobs):
        pairs = zip(names, jobs, strict=True)
        records = [JobRecord(name, job.arguments, was_created=True) for name, job in pairs]
    else:
        raise InputError(
            f"hydra.launcher.attach names {len(names)} jobs, and this sweep has {len(jobs)}. "
            "Give one name for each."
        )
    for job, record in zip(jobs, records, strict=True):
        if record and sorted(record.arguments) != sorted(job.arguments):
            raise InputError(
                f"Job {job.folder.name} of {earlier} has other settings: "
                f"{' '.join(record.arguments)}. Repeat that sweep's command."
            )
    for job, record in zip(jobs, records, strict=True):
        # Starting a job that was created but cannot be found might pay for it twice.
        if record and not job.attach(record.name) and record.was_created:
            raise InputError(
                f"There is no training job {record.name}. Check aws.region and AWS_PROFILE."
            )


class JobQueue:
    """Runs as many jobs at a time as the account's quota allows.

    Ctrl-C stops the jobs, but losing contact with AWS does not. `max_wait_seconds` is the longest
    time to wait for a quota that other people's jobs are using.
    """

    def __init__(self, jobs: list[RemoteJob], max_wait_seconds: float) -> None:
        self._running = [job for job in jobs if job.is_started]
        self._waiting = [job for job in jobs if not job.is_started]
        self._max_wait_seconds = max_wait_seconds
        self._status = StatusLog("Jobs queued for the quota")
        self._idle_polls = 0
        self._idle_since = time.monotonic()

    def run(self, root: Path) -> None:
        """Start and follow the jobs until each has a result. `root` is the sweep's folder."""
        again = f"To follow them again, add hydra.launcher.attach={root} to this command."
        log.info("The jobs outlive this process, unless it gets Ctrl-C or SIGTERM. %s", again)
        try:
            while self._waiting or self._running:
                self._start_what_fits()
                self._poll()
                if self._waiting or self._running:
                    time.sleep(aws.POLL_SECONDS)
        except KeyboardInterrupt:
            for job in self._running:
                job.stop()
            log.info("Add hydra.launcher.attach=%s to this command to fetch the jobs' files.", root)
            raise
        except InputError as error:
            names = some([job.name for job in self._running], 20)
            raise InputError(f"{error} These jobs are left running: {names}. {again}") from None

    def _start_what_fits(self) -> None:
        while self._waiting:
            job = self._waiting[0]
            try:
                job.start()
            except InputError as error:
                is_quota = isinstance(error, aws.AwsError) and error.code == aws.QUOTA_CODE
                if is_quota and self._is_worth_waiting(str(error)):
                    self._status(str(len(self._waiting)))
                    return
                if job.is_started:
                    log.warning("%s may have started. %s", job.name, error)
                else:
                    job.conclude(Result.of_error(job.task, error))
                    self._waiting.remove(job)
            finally:
                if job.is_started:
                    self._waiting.remove(job)
                    self._running.append(job)

    def _poll(self) -> None:
        if not self._running:
            self._idle_polls += 1
            return
        for job in list(self._running):
            if job.has_ended():
                self._running.remove(job)
        self._idle_polls = 0
        self._idle_since = time.monotonic()

    def _is_worth_waiting(self, refusal: str) -> bool:
        quota = _QUOTA.search(refusal)
        if quota and int(quota["needed"]) > int(quota["limit"]):
            return False
        if self._running or self._idle_polls < _POLLS_FOR_A_RELEASE:
            return True
        others_use_it = quota is not None and int(quota["used"]) > 0
        return others_use_it and time.monotonic() - self._idle_since < self._max_wait_seconds
