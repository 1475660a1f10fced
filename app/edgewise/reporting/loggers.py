"""Hooks that record a run's figures: JSON Lines, TensorBoard and MLflow."""

import json
import logging
import os
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from edgewise.atomic import write_bytes
from edgewise.errors import InputError, first_line, missing_extra
from edgewise.runner.headers import read_header
from edgewise.training.hooks import Evaluated, Event, Hook, Pictured, Run, TrainingState

log = logging.getLogger(__name__)

HISTORY_FILE, HISTORY_FORMAT = "metrics.jsonl", 1


class ScalarLogger(Hook, ABC):
    """Losses are averaged over `every` steps."""

    def __init__(self, every: int = 10) -> None:
        self._every = every
        self._losses: dict[str, list[float]] = defaultdict(list)

    @abstractmethod
    def record(self, state: TrainingState, scalars: dict[str, float]) -> None: ...

    def after_step(self, state: TrainingState) -> None:
        for name, value in state.losses.items():
            self._losses[f"loss/{name}"].append(value)
        if state.step % self._every == 0 or state.progress >= 1:
            means = {name: sum(values) / len(values) for name, values in self._losses.items()}
            self._losses.clear()
            self.record(
                state,
                {
                    **means,
                    "train/rate": state.rate,
                    "train/images_per_second": state.images_per_second,
                },
            )

    def notice(self, event: Event) -> None:
        if isinstance(event, Evaluated):
            scores = {
                f"val/{name}": each
                for name, each in event.scores.metrics.items()
                if each is not None
            }
            self.record(event.state, {**scores, "val/seconds": event.seconds})


class JsonLinesLogger(ScalarLogger):
    def start(self, run: Run) -> None:
        """A resumed run drops the lines of the steps that it is about to do again."""
        kept = [row for row in read_history(run.folder) if row["step"] <= run.start.step]
        write_bytes(
            run.folder / HISTORY_FILE, "".join(json.dumps(row) + "\n" for row in kept).encode()
        )
        self._file = (run.folder / HISTORY_FILE).open("a", buffering=1)

    def record(self, state: TrainingState, scalars: dict[str, float]) -> None:
        row = {
            "format": HISTORY_FORMAT,
            "step": state.step,
            "epoch": state.epoch,
            "seconds": state.seconds,
        }
        self._file.write(json.dumps(row | scalars) + "\n")

    def close(self) -> None:
        self._file.close()


def read_history(folder: Path) -> list[dict[str, Any]]:
    """Up to any line that a crash cut short."""
    rows = []
    with suppress(OSError, ValueError), (folder / HISTORY_FILE).open() as file:
        for line in file:
            rows.append(json.loads(line))
    return rows


class TensorBoardLogger(ScalarLogger):
    def __init__(self, every: int = 10) -> None:
        super().__init__(every)
        self._events = _imported("tensorboard.compat.proto.event_pb2", "tensorboard")

    def start(self, run: Run) -> None:
        writers = import_module("tensorboard.summary.writer.event_file_writer")
        self._writer = writers.EventFileWriter(
            str((run.folder / "tensorboard").absolute()), flush_secs=10
        )
        # So that TensorBoard drops what an interrupted run wrote past its checkpoint.
        self._write(run.start.step + 1, session_log={"status": "START"})

    def record(self, state: TrainingState, scalars: dict[str, float]) -> None:
        self._write(
            state.step,
            summary={
                "value": [{"tag": tag, "simple_value": each} for tag, each in scalars.items()]
            },
        )

    def notice(self, event: Event) -> None:
        super().notice(event)
        if isinstance(event, Pictured):
            width, height = read_header(event.jpeg).size
            image = {
                "width": width,
                "height": height,
                "colorspace": 3,
                "encoded_image_string": event.jpeg,
            }
            self._write(event.step, summary={"value": [{"tag": event.name, "image": image}]})

    def close(self) -> None:
        self._writer.close()

    def _write(self, step: int, **content: Any) -> None:
        self._writer.add_event(self._events.Event(wall_time=time.time(), step=step, **content))


class MlflowLogger(ScalarLogger):
    def __init__(
        self, every: int = 50, uri: str | None = None, experiment: str = "edgewise"
    ) -> None:
        super().__init__(every)
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self._mlflow, self._experiment, self._status = (
            _imported("mlflow", "mlflow"),
            experiment,
            "KILLED",
        )
        self._uri = uri or os.environ.get("MLFLOW_TRACKING_URI")
        if not self._uri:
            raise InputError("hook=mlflow needs hooks.mlflow.uri or MLFLOW_TRACKING_URI.")

    def start(self, run: Run) -> None:
        marker = run.folder / "mlflow_run_id.txt"  # so that a resumed run goes on in the same one
        try:
            client = self._client = self._mlflow.MlflowClient(self._uri)
            if run.start.step and marker.is_file():
                self._id = marker.read_text()
                return
            found = client.get_experiment_by_name(self._experiment)
            experiment = (
                found.experiment_id if found else client.create_experiment(self._experiment)
            )
            self._id = client.create_run(experiment, run_name=run.folder.name).info.run_id
            parameter = self._mlflow.entities.Param
            client.log_batch(
                self._id,
                params=[parameter(key, value[:500]) for key, value in run.settings.items()],
            )
        except self._mlflow.MlflowException as error:
            raise InputError(
                f"Cannot use MLflow: {first_line(error)}. Check hooks.mlflow.uri."
            ) from None
        write_bytes(marker, self._id.encode())

    def record(self, state: TrainingState, scalars: dict[str, float]) -> None:
        metric, now = self._mlflow.entities.Metric, round(1000 * time.time())
        self._send(
            "log_batch", [metric(name, each, now, state.step) for name, each in scalars.items()]
        )

    def finish(self) -> None:
        self._status = "FINISHED"

    def close(self) -> None:
        self._send("set_terminated", self._status)

    def _send(self, method: str, value: Any) -> None:
        try:
            getattr(self._client, method)(self._id, value)
        except self._mlflow.MlflowException as error:  # metrics.jsonl still has it
            log.warning("MLflow failed: %s.", first_line(error))


def _imported(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra(f"hook={extra}", extra) from None
