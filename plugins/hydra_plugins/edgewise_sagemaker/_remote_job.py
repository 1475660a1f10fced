"""One training job: starting it, following it to its end, and bringing back what it made."""

import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from edgewise import migrations
from edgewise.atomic import scratch_folder, write_bytes, write_json
from edgewise.aws import api as aws
from edgewise.aws.account import Account
from edgewise.aws.container import UNFINISHED_TO
from edgewise.aws.instances import Instance
from edgewise.config.schema.root import Config
from edgewise.errors import EXIT_CRASH, EXIT_GATE, InputError, first_line
from edgewise.runner.redaction import redact
from edgewise.runs.folder import RunFolder
from edgewise.runs.outputs import set_aside_earlier_run
from edgewise.runs.progress import StatusLog
from edgewise.runs.record import RECORD_FILE as FILES_RECORD
from edgewise.runs.result import RESULT_FILE, Result, Status, read_result, write_result
from edgewise.storage import storage_for
from edgewise.storage.archives import unpack_archive
from hydra_plugins.edgewise_sagemaker import LauncherConfig
from hydra_plugins.edgewise_sagemaker._request import (
    check_job,
    code_files,
    split_secrets,
    training_request,
)

log = logging.getLogger("edgewise.launcher")  # only loggers under edgewise are shown

RECORD_FILE = "training_job.json"  # in a job's folder, for hydra.launcher.attach

_LOG_GROUP = {"logGroupName": "/aws/sagemaker/TrainingJobs"}
# This finds what `Container.report_failure` wrote inside SageMaker's FailureReason.
_REPORTED_FAILURE = re.compile(
    r"\[exit (?P<code>\d)\] (?P<message>.*?)(, exit code: \d+)?$", re.DOTALL
)


class JobRecord(NamedTuple):
    """What a job's folder stores about its training job, so that a later sweep can attach to it."""

    name: str
    arguments: list[str]  # with every secret masked
    was_created: bool  # False if the job was still queued, or if AWS did not answer


def read_record(folder: Path) -> JobRecord | None:
    """Return the record in a job's folder, or None if no job was requested from there."""
    path = folder / RECORD_FILE
    if not path.is_file():
        return None
    try:
        record = json.loads(path.read_bytes())
        migrations.TRAINING_JOB.check(record["format"], path)
        arguments = [redact(str(each)) for each in record["arguments"]]
        return JobRecord(str(record["name"]), arguments, bool(record["was_created"]))
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"Cannot read {path}: {first_line(error)}. Use hydra.launcher.attach=[JOB_NAME,...]."
        ) from None


class RemoteJob:
    """A SageMaker training job, and the local `folder` that gets its result.

    Constructing it checks the job, but writes nothing and starts no job.
    """

    def __init__(
        self,
        config: Config,
        overrides: Sequence[str],
        settings: LauncherConfig,
        folder: Path,
        option_folders: Sequence[Path],
    ) -> None:
        check_job(config, settings)
        account = Account(config.aws, settings.dry_run)
        local = ("output_dir=", "hydra")  # these overrides only concern this machine
        remote = [each for each in overrides if not each.lstrip("+").startswith(local)]
        self.arguments = list(map(redact, remote))
        sent, variables = split_secrets(remote)
        self.request = training_request(config, settings, account, int(folder.name), variables)
        self.name: str = self.request.parameters["TrainingJobName"]
        self.task = config.task.name
        self.folder = folder
        self.is_started = False  # whether the job may exist, and so may be costing money
        if config.device == "auto" and Instance(settings.instance_type).has_gpu:
            sent.append("++device=cuda")  # with an old driver, auto would leave a paid GPU idle
        self.uploads: dict[str, Path] = {}  # the local files, by their S3 destination
        self._code = code_files(config, sent, option_folders)
        for name in self._code:
            self.uploads[account.url(self.name, "code", name)] = folder / "code" / name
        self._config = config
        self._output = RunFolder(folder)
        self._api = account.api
        self._is_uploaded = False
        self._description = self.request.parameters  # which has the same fields as a Describe reply
        self._log_status = StatusLog(f"Job {folder.name}, {self.name}")
        self._log_tokens: dict[str, str] = {}  # where to go on reading, by log stream
        self._is_log_refused = False

    def prepare(self) -> None:
        """Move an earlier run's outputs aside, and write the job's code to its folder."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._output.require_free([RECORD_FILE])
        set_aside_earlier_run([self._config], self._output, kept=[RECORD_FILE])
        code = self._output.claim("code")
        for name, data in self._code.items():
            write_bytes(code / name, data)

    def attach(self, name: str) -> bool:
        """Follow an earlier job instead of starting one. Return False if there is no such job."""
        if not (description := self._api.find("TrainingJob", name)):
            return False
        self._description = description
        self.name = name
        self._log_status = StatusLog(f"Job {self.folder.name}, {name}")
        self.is_started = True
        self._write_record(was_created=True)
        return True

    def start(self) -> None:
        """Upload the code and create the job. If AWS refuses the job, this may be called again."""
        if not self._is_uploaded:
            for destination, path in self.uploads.items():
                storage_for(destination).write(destination, path.read_bytes())
            self._is_uploaded = True
        self._write_record(was_created=False)
        self.is_started = True  # first, in case Ctrl-C comes while it is being created
        try:
            self._api.create(self.request)
        except aws.AwsError as error:
            self.is_started = error.uncertain and error.code != aws.QUOTA_CODE
            raise
        self._write_record(was_created=True)

    def has_ended(self) -> bool:
        """Show the job's status and log. If the job has ended, save its result and return True."""
        try:
            reply = self._api.call_on("Describe", "TrainingJob", self.name)
        except aws.AwsError as error:
            if not error.missing:
                raise
            self.conclude(Result(self.task, "error", message=f"The job never started. {error}"))
            return True
        self._description = self._description | reply
        status = reply["TrainingJobStatus"]
        self._log_status(reply.get("SecondaryStatus") or status)
        if not self._is_log_refused:
            self._show_new_log_lines()
        if status in ("InProgress", "Stopping"):
            return False
        try:
            if status == "Completed":
                result = self._download(reply["ModelArtifacts"]["S3ModelArtifacts"])
            else:
                result = self._unfinished(reply)
        except (InputError, OSError) as error:
            result = Result(self.task, "error", message=str(error))
        self.conclude(result)
        return True

    def conclude(self, result: Result) -> None:
        """Write the job's result.json."""
        result.details["training_job"] = self.name
        self._output.own(RESULT_FILE)
        write_result(self.folder, result)
        self._output.settle()

    def stop(self) -> None:
        """Ask SageMaker to stop the job, and say how to resume it."""
        log.warning("Stopping %s. %s", self.name, self._resume_hint())
        self._api.stop_job("TrainingJob", self.name)

    def _show_new_log_lines(self) -> None:
        """Print the new lines in the CloudWatch log of the first host, which runs the main rank."""
        query = {**_LOG_GROUP, "logStreamNamePrefix": f"{self.name}/algo-1-"}
        try:
            streams = self._api.call("DescribeLogStreams", "logs", **query)["logStreams"]
            if not streams:
                return
            stream = streams[-1]["logStreamName"]  # each restart of a spot job begins a new stream
            query = {**_LOG_GROUP, "logStreamName": stream}
            if stream in self._log_tokens:
                query["nextToken"] = self._log_tokens[stream]
            reply = self._api.call("GetLogEvents", "logs", **query, startFromHead=True)
        except aws.AwsError as error:
            if not error.missing:
                self._is_log_refused = True
                log.warning("The job's log cannot be shown. %s", error)
            return
        self._log_tokens[stream] = reply["nextForwardToken"]
        for event in reply["events"]:
            log.info("[%s] %s", self.folder.name, event["message"])

    def _write_record(self, was_created: bool) -> None:
        record = JobRecord(self.name, self.arguments, was_created)._asdict()
        path = self._output.own(RECORD_FILE)
        write_json(path, {"format": migrations.TRAINING_JOB.version, **record})

    def _resume_hint(self) -> str:
        place = self._description.get("CheckpointConfig", {}).get("S3Uri")
        return f"Go on with train.resume={place}" if place else ""

    def _download(self, url: str) -> Result:
        """Unpack the job's output into its folder, and set aside the files that it replaces."""
        with scratch_folder(self.folder) as scratch:
            unpack_archive(storage_for(url).read(url), scratch, url)
            for path in list(scratch.iterdir()):
                if path.name not in (RESULT_FILE, FILES_RECORD):  # `conclude` writes those
                    path.rename(self._output.claim(path.name))
            result = read_result(scratch)
        result.details["archive"] = url
        return result

    def _unfinished(self, reply: dict[str, Any]) -> Result:
        """Return the result of a job that failed or was stopped, and download what it left."""
        failure = self._failure(reply)
        places = (
            self._description.get("Environment", {}).get(UNFINISHED_TO),
            reply.get("ModelArtifacts", {}).get("S3ModelArtifacts"),  # SageMaker's best effort
        )
        for url in filter(None, places):
            try:
                left = self._download(url)
            except InputError as error:
                log.debug("Nothing could be downloaded from %s. %s", url, error)
                continue
            if left.status in ("gate_failed", "inconclusive"):
                return left
            return left.ended(failure.status, failure.message, failure.exit_code)
        return failure

    def _failure(self, reply: dict[str, Any]) -> Result:
        reason = reply.get("FailureReason")
        if not reason:
            ending = reply.get("SecondaryStatus") or reply["TrainingJobStatus"]
            reason = f"The job ended as {ending}. {self._resume_hint()}"
        reported = _REPORTED_FAILURE.search(reason)
        if reported is None:
            return Result(self.task, "error", message=reason, exit_code=EXIT_CRASH)
        exit_code = int(reported["code"])
        status: Status = "gate_failed" if exit_code == EXIT_GATE else "error"
        return Result(self.task, status, message=reported["message"], exit_code=exit_code)
