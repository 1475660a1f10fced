"""Following training jobs to their end, and bringing back what they made."""

import logging
import re
import time
from pathlib import Path
from typing import Any

from edgewise.atomic import scratch_folder
from edgewise.aws import api as aws
from edgewise.aws.archives import unpack_archive
from edgewise.errors import InputError
from edgewise.reporting.progress import StatusLog
from edgewise.results import (
    EXIT_CRASH,
    EXIT_GATE,
    REPLACED,
    RESULT_FILE,
    Result,
    read_result,
    write_result,
)
from edgewise.storage import storage_for

log = logging.getLogger("edgewise.launcher")  # only loggers under edgewise are shown

_LOG_GROUP = "/aws/sagemaker/TrainingJobs"


class RemoteJob:
    def __init__(self, api: aws.Api, request: aws.Request, task: str, folder: Path) -> None:
        self.request, self.name = request, request.parameters["TrainingJobName"]
        self._api, self.task, self._folder = api, task, folder
        self._status = StatusLog(f"Job {folder.name}, {self.name}")
        self._log_token: dict[str, str] | None = {}  # None once the log has been refused

    def start(self) -> None:
        self._api.send(self.request)

    def has_ended(self) -> bool:
        """Show its news. When it has ended, its folder gets a result."""
        reply = self._api.send(aws.Request("DescribeTrainingJob", {"TrainingJobName": self.name}))
        self._status(reply.get("SecondaryStatus") or reply["TrainingJobStatus"])
        self._show_log()
        if reply["TrainingJobStatus"] in ("InProgress", "Stopping"):
            return False
        try:
            result = (
                self._download(reply)
                if reply["TrainingJobStatus"] == "Completed"
                else self._failure(reply)
            )
        except (InputError, OSError) as error:
            result = Result(self.task, "error", message=str(error))
        self.conclude(result)
        return True

    def conclude(self, result: Result) -> None:
        result.details["training_job"] = self.name
        write_result(self._folder, result)

    def stop(self) -> None:
        log.warning("Stopping %s. %s", self.name, self._way_on())
        try:
            self._api.send(aws.Request("StopTrainingJob", {"TrainingJobName": self.name}))
        except InputError as error:
            log.warning("It may still be billing. %s", error)

    def _way_on(self) -> str:
        return f"Go on with train.resume={self.request.parameters['CheckpointConfig']['S3Uri']}"

    def _download(self, reply: dict[str, Any]) -> Result:
        source = reply["ModelArtifacts"]["S3ModelArtifacts"]
        with scratch_folder(self._folder) as scratch:
            unpack_archive(storage_for(source).read(source), scratch, source)
            self._folder.mkdir(exist_ok=True)
            for path in scratch.iterdir():
                if (earlier := self._folder / path.name).exists():
                    (aside := self._folder / REPLACED / self.name).mkdir(
                        parents=True, exist_ok=True
                    )
                    earlier.rename(aside / path.name)
                if path.name != RESULT_FILE:
                    path.rename(earlier)
            return read_result(scratch)

    def _failure(self, reply: dict[str, Any]) -> Result:
        reason = (
            reply.get("FailureReason")
            or f"It ended as {reply.get('SecondaryStatus')}. {self._way_on()}"
        )
        told = re.search(r"\[exit (\d)\] (.*?)(, exit code: \d+)?$", reason, re.DOTALL)
        code = int(told[1]) if told else EXIT_CRASH
        return Result(
            self.task,
            "gate_failed" if code == EXIT_GATE else "error",
            message=told[2] if told else reason,
            exit_code=code,
        )

    def _show_log(self) -> None:
        """Of the first host, which has the main rank."""
        if self._log_token is None:
            return
        group = {"logGroupName": _LOG_GROUP}
        try:
            listing = aws.Request(
                "DescribeLogStreams",
                {**group, "logStreamNamePrefix": f"{self.name}/algo-1-"},
                "logs",
            )
            for stream in self._api.send(listing)["logStreams"][
                -1:
            ]:  # a spot restart begins another
                name = stream["logStreamName"]
                token = {"nextToken": self._log_token[name]} if name in self._log_token else {}
                reply = self._api.send(
                    aws.Request(
                        "GetLogEvents",
                        {**group, "logStreamName": name, "startFromHead": True, **token},
                        "logs",
                    )
                )
                self._log_token[name] = reply["nextForwardToken"]
                for event in reply["events"]:
                    log.info("[%s] %s", self._folder.name, event["message"])
        except aws.AwsError as error:
            if not error.missing:
                self._log_token = None
                log.warning("The log cannot be shown. %s", error)


def watch(running: list[RemoteJob]) -> None:
    """Each job leaves the list as it ends."""
    while running:
        for job in list(running):
            if job.has_ended():
                running.remove(job)
        time.sleep(aws.POLL_SECONDS if running else 0)
