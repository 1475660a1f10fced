"""Keeping `train.checkpoint_to` for one run, on a disk or on S3.

A run that uses the place keeps a hidden lease file there, and removes it at the end. A local folder
is also locked. S3 has no locks, so there the run rewrites its lease every few seconds, which tells
a live run from one that was killed. If two runs start at the same moment, the last to write the
lease keeps the place, and the other finds that out before it stores anything.
"""

import json
import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from edgewise import migrations
from edgewise.config.schema.root import Config
from edgewise.errors import InputError
from edgewise.pipelining import repeating
from edgewise.runs.folder import RunFolder, locked
from edgewise.runs.names import (
    ARGUMENTS_PATH,
    BEST_FILE,
    CONFIG_FILE,
    HISTORY_FILE,
    SNAPSHOTS_PATH,
)
from edgewise.runs.record import read_record
from edgewise.runs.result import RESULT_FILE
from edgewise.storage import MissingKeyError, resolve, storage_for

LEASE_FILE = ".edgewise-lease.json"

_SETTING = "train.checkpoint_to"
_RENEWAL_SECONDS = 15.0
_RENEWALS_TO_MISS = 3  # before a run on another machine is taken to have been killed


@contextmanager
def holding_snapshot_place(config: Config, folder: RunFolder) -> Iterator[None]:
    """Hold a training run's `train.checkpoint_to` during the block, and set `folder.lease`.

    Raises:
        InputError: The place belongs to another run, or holds files that this run would overwrite.
    """
    named = config.train.checkpoint_to if config.task.name == "train" else None
    if not named or resolve(named) == resolve(str(folder.path)):
        yield
        return
    place, local = resolve(named), resolve(str(folder.path))
    source = resolve(config.train.resume) if config.train.resume else None
    if source != local and any(f"{place}/".startswith(f"{local}/{n}/") for n in folder.reserved):
        raise InputError(
            f"{_SETTING}={named} is among this run's own outputs. Leave {_SETTING} out, or choose "
            "another place."
        )
    storage = storage_for(place)
    with ExitStack() as stack:
        if not storage.remote:
            with suppress(OSError):  # writing the lease fails too, and says why
                Path(place).mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(Path(place), _SETTING))
        earlier = _read_lease(place)
        if earlier and storage.remote and _is_live(place, earlier, local):
            raise _in_use(place)
        _require_no_other_run(place, local, source, was_killed=bool(earlier))
        folder.lease = secrets.token_hex(8)
        lease = {"token": folder.lease, "host": socket.gethostname(), "folder": local}
        _write_lease(place, lease)
        stack.callback(_release, place, folder.lease)
        if storage.remote:
            stack.enter_context(repeating(lambda: _renew(place, lease), _RENEWAL_SECONDS, "lease"))
        yield


def require_lease(place: str, token: str | None) -> None:
    """Raise InputError if another run has taken the lease on `place` from the holder of `token`."""
    if token and _read_lease(place).get("token", token) != token:
        raise _in_use(place)


def _require_no_other_run(place: str, local: str, source: str | None, was_killed: bool) -> None:
    """Raise InputError unless `place` is unused, or holds the run that is resumed from `source`."""
    storage = storage_for(place)
    names = read_record(place).names
    elsewhere = f"choose another {_SETTING}."
    if names & {CONFIG_FILE, RESULT_FILE}:
        raise InputError(
            f"{_SETTING}={place} is another run's folder. To continue that run, give only "
            f"train.resume={place}. Otherwise {elsewhere}"
        )
    files = [name for name in (BEST_FILE, HISTORY_FILE) if storage.stat(f"{place}/{name}")]
    has_snapshots = bool(storage.list(f"{place}/{SNAPSHOTS_PATH}").files)
    arguments = _read(f"{place}/{ARGUMENTS_PATH}")
    if "checkpoints" not in names and (files or arguments):
        raise InputError(
            f"{_SETTING}={place} holds {files[0] if files else ARGUMENTS_PATH}, which this run "
            f"would overwrite. Move that file, or {elsewhere}"
        )
    # A run writes the same arguments to its own folder and to the place.
    is_own = source == local and arguments in (None, _read(f"{local}/{ARGUMENTS_PATH}"))
    if has_snapshots and not (is_own or source == place):
        raise InputError(
            f"{place} holds another run's checkpoints. To continue that run, set "
            f"train.resume={place}. Otherwise {elsewhere}"
        )
    # The best weights are sent just before a snapshot, so a killed run may have left only them.
    goes_on = is_own or (source == place and was_killed)
    if BEST_FILE in files and not has_snapshots and not goes_on:
        raise InputError(
            f"{place} holds another run's best weights, and no snapshot to resume that run from. "
            f"To keep those weights, {elsewhere}"
        )


def _is_live(place: str, lease: dict[str, Any], local: str) -> bool:
    """Return whether the run that wrote a lease on S3 is still running."""
    folder = str(lease.get("folder"))
    if lease.get("host") == socket.gethostname() and os.path.isdir(folder):
        if folder == local:  # this run holds the lock that the other run held
            return False
        try:
            with locked(Path(folder)):
                return False
        except InputError:
            return True
    for _ in range(_RENEWALS_TO_MISS):
        time.sleep(_RENEWAL_SECONDS)
        if (now := _read_lease(place)) != lease:
            return bool(now)
    return False


def _renew(place: str, lease: dict[str, str]) -> None:
    with suppress(InputError):  # the next snapshot reports an outage or a lost lease
        require_lease(place, lease["token"])
        _write_lease(place, lease)


def _write_lease(place: str, lease: dict[str, str]) -> None:
    stored = {"format": migrations.SNAPSHOT_LEASE.version, **lease, "renewed": time.time()}
    storage_for(place).write(f"{place}/{LEASE_FILE}", json.dumps(stored).encode())


def _read_lease(place: str) -> dict[str, Any]:
    """Return the lease on a place, which is empty if there is none or it is damaged."""
    key = f"{place}/{LEASE_FILE}"
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        lease = dict(json.loads(_read(key) or b""))
        migrations.SNAPSHOT_LEASE.check(lease["format"], key)
        return lease
    return {}


def _release(place: str, token: str) -> None:
    with suppress(InputError):  # a lease that is left behind expires
        require_lease(place, token)
        storage_for(place).delete(f"{place}/{LEASE_FILE}")


def _read(key: str) -> bytes | None:
    with suppress(MissingKeyError):
        return storage_for(key).read(key)
    return None


def _in_use(place: str) -> InputError:
    return InputError(f"Another run is writing to {place}. Wait for it, or set another {_SETTING}.")
