"""torch's DataLoader: worker processes decode and transform whole batches."""

import math
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils import data

from edgewise.data.pixels import paint
from edgewise.errors import InputError
from edgewise.loaders.base import Batches, Loader
from edgewise.loaders.processes import CONTEXT, shared_bytes, start_worker, worker_died
from edgewise.loaders.samples import SampleReader, Work
from edgewise.pipelining import Stopwatch
from edgewise.structures import Targets


class TorchLoader(Loader):
    def _load(self, work: Iterator[Work]) -> Batches:
        with closing(in_workers(partial(_make_batch, self.reader), work, self)) as results:
            for done, (pixels, targets, seconds) in results:
                watch = Stopwatch()
                watch.add(seconds)
                targets = [_unpacked(*each) for each in targets]
                yield self._batch(done, pixels.to(self.device, non_blocking=True), targets, watch)


def _make_batch(reader: SampleReader, work: Work) -> Any:
    pixels = outgoing_bytes(math.prod(work.plan.shape)).view(work.plan.shape)
    watch, targets = Stopwatch(), []
    for sample, canvas in zip(work.samples, pixels.numpy(), strict=True):
        paint(reader.decode(sample, watch), sample.plan, canvas)
        watch.lap("transform")
        targets.append(_packed(reader.targets(sample.plan, work.plan.canvas, watch)))
    return pixels, targets, watch.seconds


def _packed(targets: Targets) -> tuple[Targets, tuple[int, ...]]:
    """Drawn masks are pickled as bits, an eighth of their size."""
    if targets.bitmaps is None:
        return targets, ()
    return replace(targets, bitmaps=np.packbits(targets.bitmaps)), targets.bitmaps.shape


def _unpacked(targets: Targets, shape: Sequence[int]) -> Targets:
    if targets.bitmaps is None:
        return targets
    return replace(
        targets, bitmaps=np.unpackbits(targets.bitmaps, count=math.prod(shape)).reshape(shape)
    )


def outgoing_bytes(size: int) -> torch.Tensor:
    """Memory for a result. In a worker it is shared from the start, which saves a copy."""
    return shared_bytes(size) if data.get_worker_info() else torch.empty(size, dtype=torch.uint8)


class _Jobs(data.Dataset[Any]):
    def __init__(self, job: Callable[[Work], Any]) -> None:
        self._job = job

    def __getitem__(self, work: Work) -> Any:
        try:
            return self._job(work)
        except InputError as error:  # raised here, it would be wrapped in a traceback
            return error


def _as_is(item: Any) -> Any:
    return item


def in_workers(
    job: Callable[[Work], Any], work: Iterator[Work], loader: Loader, pin: bool = True
) -> Generator[tuple[Work, Any], None, None]:
    """Each piece of work with the result of `job`, which runs in a DataLoader's workers."""
    sent: deque[Work] = deque()
    failures: list[Exception] = []

    def sending() -> Iterator[Work]:
        try:
            for each in work:
                sent.append(each)
                yield each
        except InputError as error:  # raised inside the DataLoader's start, it would strand workers
            failures.append(error)

    options: dict[str, Any] = {
        "num_workers": loader.workers,
        "pin_memory": pin and loader.device.type == "cuda",
    }
    if loader.workers:
        options |= {
            "prefetch_factor": loader.prefetch,
            "multiprocessing_context": CONTEXT,
            "worker_init_fn": start_worker,
        }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # its advice on how many workers to use
        # With a generator of its own, it leaves the model's random numbers alone.
        results: Any = iter(
            data.DataLoader(
                _Jobs(job),
                None,
                sampler=sending(),
                collate_fn=_as_is,
                generator=torch.Generator(),
                **options,
            )
        )
    try:
        while (result := _receive(results) if loader.workers else next(results, None)) is not None:
            if isinstance(result, InputError):
                raise result
            yield sent.popleft(), result
    except (RuntimeError, OSError, EOFError):
        _raise_if_a_worker_died(getattr(results, "_workers", []), patience=0.1)
        raise
    finally:
        if loader.workers:
            _stop(results)
    if failures:
        raise failures[0]


def _receive(results: Any) -> Any:
    """torch raises from a signal handler when a worker dies. Here that only happens in a wait."""
    try:
        _watch_workers(results, True)
        _raise_if_a_worker_died(results._workers, patience=0)
        return next(results, None)
    finally:
        _watch_workers(results, False)


def _watch_workers(results: Any, watch: bool) -> None:
    signals = data._utils.signal_handling
    if watch and not results._worker_pids_set:
        signals._set_worker_pids(id(results), tuple(each.pid for each in results._workers))
    elif results._worker_pids_set and not watch:
        signals._remove_worker_pids(id(results))
    results._worker_pids_set = watch


def _raise_if_a_worker_died(workers: list[Any], patience: float) -> None:
    for worker in workers:
        worker.join(patience)
        if worker.exitcode:
            raise worker_died(worker.pid, worker.exitcode) from None


def _stop(results: Any) -> None:
    """A DataLoader has no public way to stop, and waits 5 s for a worker that a dead one blocks."""
    if any(worker.exitcode for worker in results._workers):
        for worker in results._workers:
            worker.kill()
    results._shutdown_workers()
