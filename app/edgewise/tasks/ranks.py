"""Running a task on several ranks: those that torchrun started, or `train.processes` of our own."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing import connection
from typing import Any

from edgewise.distributed import PeerLostError, World
from edgewise.errors import InputError, TrainingError
from edgewise.results import EXIT_BAD_INPUT, Result
from edgewise.tasks.components import choose_device
from edgewise.tasks.job import Job, execute

_HOST = "127.0.0.1"
_GRACE_SECONDS = 1
_stores: list[Any] = []  # in a helper process, its way into the group


def on_every_rank(job: Job, work: Callable[[Job], Result]) -> Result:
    count = job.config.train.processes
    if job.world.size == 1 and count == 1:
        return work(job)
    cuda = choose_device(job.config, job.world.local_rank).type == "cuda"
    if job.world.size > 1:
        with job.world.joined(cuda, *_stores):
            return work(job)
    # This process is the main rank, so the display, the log and the result stay where they are.
    with _helpers(job, count, cuda) as store, (world := World(0, count)).joined(cuda, store):
        job.world = world
        return work(job)


@contextmanager
def _helpers(job: Job, count: int, cuda: bool) -> Iterator[Any]:
    import torch

    os.environ["LOCAL_WORLD_SIZE"] = str(count)
    store = torch.distributed.TCPStore(_HOST, 0, is_master=True, wait_for_workers=False)
    theirs = replace(job, sources={})
    helpers = torch.multiprocessing.start_processes(
        _help, (theirs, count, store.port), count - 1, join=False
    ).processes
    try:
        while store.add("ready", 0) < count - 1:
            if any(each.exitcode is not None for each in helpers):
                raise PeerLostError("Another rank ended as it started.")
            time.sleep(0.05)
        if cuda:
            threading.Thread(target=_abort_on_death, args=(helpers,), daemon=True).start()
        yield store
    except PeerLostError as error:
        raise _cause(store, helpers) or error from None
    finally:
        del os.environ["LOCAL_WORLD_SIZE"]
        for helper in helpers:
            helper.join(3)
            helper.kill()
            helper.join()


def _abort_on_death(helpers: list[Any]) -> None:
    """Unlike gloo, NCCL would wait for a dead peer until its time is up."""
    import torch

    ended = connection.wait([each.sentinel for each in helpers])
    time.sleep(_GRACE_SECONDS)
    if any(each.exitcode for each in helpers if each.sentinel in ended):
        with suppress(RuntimeError, ValueError, AssertionError):  # it has ended by itself
            torch.distributed.distributed_c10d._abort_process_group()


def _cause(store: Any, helpers: list[Any]) -> Exception | None:
    """What a helper said as it failed, or the signal that killed one."""
    for rank, helper in enumerate(helpers, 1):
        helper.join(3)
        if (helper.exitcode or 0) < 0:
            return TrainingError(
                f"Rank {rank} was killed by signal {-helper.exitcode}. "
                "If memory ran out, lower batch_size."
            )
        if store.check([key := f"failure/{rank}"]) and not (
            said := store.get(key).decode()
        ).startswith("Another rank"):
            return (InputError if helper.exitcode == EXIT_BAD_INPUT else TrainingError)(
                f"Rank {rank}: {said}"
            )
    return None


def _help(index: int, job: Job, count: int, port: int) -> None:
    import torch

    _stores.append(store := torch.distributed.TCPStore(_HOST, port))
    job.world = World(index + 1, count, index + 1)
    store.add("ready", 1)
    with suppress(KeyboardInterrupt):
        result = execute(job, announce=False)
        if result.status == "error":
            with suppress(RuntimeError):  # the main rank has gone
                store.set(f"failure/{job.world.rank}", result.message)
            sys.exit(result.exit_code)
