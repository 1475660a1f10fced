"""Snapshots, from which a run resumes exactly, and the places where they are kept.

A snapshot is one safetensors file, on disk or on S3. It holds no random state, because every
random draw is a function of the seed and the step.
"""

import json
import logging
import re
import zlib
from typing import Any, NamedTuple

import msgspec
import safetensors.torch
import torch

from edgewise import migrations
from edgewise.atomic import write_bytes
from edgewise.config.schema.root import TrainConfig
from edgewise.errors import InputError, first_line
from edgewise.models.checkpoint import checksum_chunks
from edgewise.runs.folder import RunFolder
from edgewise.runs.lease import require_lease
from edgewise.runs.names import (
    ARGUMENTS_PATH,
    BEST_FILE,
    HISTORY_FILE,
    PREDICTIONS_FILE,
    SNAPSHOTS_PATH,
    TRAINING_OUTPUTS,
)
from edgewise.runs.result import Metrics
from edgewise.storage import resolve, storage_for
from edgewise.training.hooks import TrainingState
from edgewise.training.optimiser import ModelEma, Optimiser

log = logging.getLogger(__name__)

LAST_FILE = "checkpoints/last.safetensors"  # relative to the run's folder
_COMPANION_FILES = (BEST_FILE, HISTORY_FILE)  # these are copied wherever the snapshots go
_KEPT_SNAPSHOTS = 2  # the older is a fallback, in case the newer is damaged
_SNAPSHOT_NAME = re.compile(r"step-(\d+)\.safetensors")


class StartingScores(msgspec.Struct):
    """How a fine-tuned model scored on the validation images before its first step."""

    metric: str  # the name of the main metric
    score: float  # over all the validation classes
    inherited_score: float  # over the classes that the starting weights knew
    new_score: float | None  # over the new classes and heads; None if they cannot be scored
    is_best: bool = True  # whether the starting weights are still the best checkpoint
    best_inherited_score: float = 0.0  # the best checkpoint's score over the same classes


class EvaluationState(msgspec.Struct):
    """The best scores so far, the early-stopping counter, and whether an evaluation is pending."""

    best_metrics: Metrics = msgspec.field(default_factory=dict)
    evaluations_without_gain: int = msgspec.field(default=0, name="stale")
    evaluation_due: bool = msgspec.field(default=False, name="owed")
    start: StartingScores | None = None  # None unless the run fine-tunes a model


class Identity(msgspec.Struct):
    """Identifies a run. To resume, `fixed` must match, while changed `settings` only warn."""

    fixed: dict[str, str]  # hashes of the classes, the data and the layers
    settings: dict[str, str]  # the config keys that affect the weights

    def check_matches(self, stored: "Identity") -> None:
        """Raise InputError, or warn, if this run differs from the `stored` run that it resumes."""
        if other := [name for name in self.fixed if stored.fixed.get(name) != self.fixed[name]]:
            raise InputError(
                f"The run in train.resume was trained with other {' and '.join(other)}. "
                "Resume it with its original settings and data, or start a new run."
            )
        earlier = migrations.upgrade_snapshot_settings(stored.settings)
        earlier.pop("image_size", None)  # `fixed` covers the input's size, however it was chosen
        changed = [key for key, value in self.settings.items() if earlier.get(key, value) != value]
        if changed:
            log.warning("This run differs from the run that it resumes in %s.", ", ".join(changed))


class Progress(msgspec.Struct):
    """The part of a snapshot that is stored as JSON."""

    state: TrainingState
    evaluation: EvaluationState = msgspec.field(name="standing")
    identity: Identity
    scaler: dict[str, Any] = msgspec.field(default_factory=dict)


class Snapshot(NamedTuple):
    """A run's progress, with the tensors of its model, its moving average and its optimiser."""

    progress: Progress
    tensors: dict[str, torch.Tensor]

    @classmethod
    def take(cls, progress: Progress, optimiser: Optimiser, average: ModelEma) -> "Snapshot":
        """Return a snapshot of `progress`, the loss scaler and CPU copies of the run's tensors."""
        moments, scaler = optimiser.state()
        weights = {"model": optimiser.model.state_dict(), "average": average.model.state_dict()}
        tensors = {
            f"{part}/{name}": value.to("cpu", copy=True, memory_format=torch.contiguous_format)
            for part, values in (weights | {"adam": moments}).items()
            for name, value in values.items()
        }
        return cls(msgspec.structs.replace(progress, scaler=scaler), tensors)

    def restore(self, optimiser: Optimiser, average: ModelEma) -> None:
        """Load the tensors into the model, its moving average and its optimiser."""
        parts: dict[str, dict[str, torch.Tensor]] = {"model": {}, "average": {}, "adam": {}}
        for key, tensor in self.tensors.items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor
        optimiser.model.load_state_dict(parts["model"])
        average.model.load_state_dict(parts["average"])
        optimiser.restore(parts["adam"], self.progress.scaler)

    def encode(self) -> bytes:
        """Return the contents of the snapshot's file."""
        progress = json.dumps(msgspec.to_builtins(self.progress, enc_hook=float))  # numpy's floats
        metadata = {"progress": progress, "crc32": _crc32(progress, self.tensors)}
        version = str(migrations.SNAPSHOT.version)
        return safetensors.torch.save(self.tensors, {"format": version, **metadata})

    @classmethod
    def decode(cls, data: bytes, source: str) -> "Snapshot":
        """Parse a snapshot's bytes, read from `source`. Raise ValueError if they are damaged."""
        try:
            tensors = safetensors.torch.load(data)
            header_length = int.from_bytes(data[:8], "little")
            metadata = json.loads(data[8 : 8 + header_length])["__metadata__"]
            if metadata["crc32"] != _crc32(metadata["progress"], tensors):
                raise ValueError("its checksum does not match")
            migrations.SNAPSHOT.check(int(metadata["format"]), source)
        except (safetensors.SafetensorError, KeyError) as error:
            raise ValueError(first_line(error)) from None
        return cls(msgspec.convert(json.loads(metadata["progress"]), Progress), tensors)


def _crc32(text: str, tensors: dict[str, torch.Tensor]) -> str:
    value = zlib.crc32(text.encode())
    for chunk in checksum_chunks(tensors, "{name}"):
        value = zlib.crc32(chunk, value)
    return str(value)


class SnapshotStore:
    """The two newest snapshots of the run whose folder is `place`, on disk or on S3."""

    def __init__(self, place: str) -> None:
        self.folder = f"{place}/{SNAPSHOTS_PATH}"
        self._storage = storage_for(self.folder)

    def keys(self) -> dict[int, str]:
        """Return each snapshot's storage key by its step, newest first."""
        matches = filter(None, map(_SNAPSHOT_NAME.fullmatch, self._storage.list(self.folder).files))
        keys = {int(match[1]): f"{self.folder}/{match[0]}" for match in matches}
        return dict(sorted(keys.items(), reverse=True))

    def save(self, snapshot: Snapshot) -> None:
        """Write a snapshot, keep the one before it, and delete any older snapshots."""
        step = snapshot.progress.state.step
        self._storage.write(f"{self.folder}/step-{step:09d}.safetensors", snapshot.encode())
        keys = [key for stored_step, key in self.keys().items() if stored_step <= step]
        for key in keys[_KEPT_SNAPSHOTS:]:
            self._storage.delete(key)

    def newest(self) -> Snapshot | None:
        """Return the newest snapshot that is not damaged, or None if the folder has none at all."""
        keys = self.keys()
        for key in keys.values():
            try:
                return Snapshot.decode(self._storage.read(key), key)
            except ValueError as error:
                log.warning("%s is damaged (%s), so the previous snapshot is tried.", key, error)
        if keys:
            raise InputError(
                f"Every snapshot in {self.folder} is damaged. Restore a copy, or start a new run."
            )
        return None


class RunStorage:
    """Where the main rank keeps snapshots: the run's folder, or `train.checkpoint_to`.

    Both places have the layout of a run's folder, so `train.resume` can name either. `runs.lease`
    has already made sure that `train.checkpoint_to` is this run's.
    """

    def __init__(self, folder: RunFolder, config: TrainConfig) -> None:
        self.folder = folder
        self._local = resolve(str(folder.path))
        self._source = resolve(config.resume) if config.resume else None
        self.place = resolve(config.checkpoint_to or self._local)
        self._store = SnapshotStore(self.place)
        self._sent_versions: dict[str, str] = {}

    def find(self) -> Snapshot | None:
        """Return the snapshot to resume from, or None to start afresh. Nothing is written."""
        resumes_itself = self._source in (self.place, self._local)
        if not self._source:
            return None
        stores = map(SnapshotStore, [self.place, self._local] if resumes_itself else [self._source])
        if snapshot := max(stores, key=lambda store: max(store.keys(), default=0)).newest():
            return snapshot
        if self._source == self._local and (self.folder.path / PREDICTIONS_FILE).is_file():
            raise InputError(
                f"The run {self._source} has finished and its snapshots are gone, so it cannot be "
                "resumed. To fine-tune its model in a new run, give it as checkpoint instead."
            )
        if not resumes_itself:
            raise InputError(
                f"train.resume={self._source} holds no checkpoint to resume. "
                "Give a training run's folder."
            )
        log.info("%s has no checkpoint yet, so training starts from the beginning.", self._source)
        return None

    def prepare(self, resumed: bool, arguments: bytes | None) -> None:
        """Move an earlier run's outputs aside, copy in a resumed run's files, and save settings."""
        require_lease(self.place, self.folder.lease)
        take = self.folder.extend if resumed and self._source == self._local else self.folder.claim
        for name in TRAINING_OUTPUTS:
            if name in self.folder.reserved or not self.folder.users_files(name):
                take(name)
        if resumed and self._source != self._local:
            for name in _COMPANION_FILES:
                key = f"{self._source}/{name}"
                if storage_for(key).stat(key):
                    write_bytes(self.folder.path / name, storage_for(key).read(key))
        for interrupted_write in self.folder.path.glob("checkpoints/**/.*.partial"):
            interrupted_write.unlink()
        if arguments is not None:
            for place in {self.place, self._local}:
                storage_for(place).write(f"{place}/{ARGUMENTS_PATH}", arguments)

    def save(self, snapshot: Snapshot) -> None:
        """Store a snapshot. If `train.checkpoint_to` fails, warn and use the run's own folder."""
        if self.place != self._local:
            try:
                require_lease(self.place, self.folder.lease)
                self._send_companion_files()
                return self._store.save(snapshot)
            except InputError as error:
                log.warning("%s The snapshot is kept in %s instead.", error, self._local)
        return SnapshotStore(self._local).save(snapshot)

    def _send_companion_files(self) -> None:
        local = storage_for(self._local)
        for name in _COMPANION_FILES:
            entry = local.stat(f"{self._local}/{name}")
            if entry and self._sent_versions.get(name) != entry.version:
                storage_for(self.place).write(f"{self.place}/{name}", local.read(entry.key))
                self._sent_versions[name] = entry.version
