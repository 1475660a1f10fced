"""Delivering stored events, at least once and in order. Each destination is one Sink."""

import threading
from abc import ABC, abstractmethod
from typing import List

from ..database import Database
from ..problems import Problems

_MAX_BATCH = 100
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.5, 10.0  # the wait doubles after each failure
_TEND_SECONDS = 1.0


class SinkError(Exception):
    """A destination did not take the events. The message holds no address or password."""


class Sink(ABC):
    """A destination for events. Only its own thread calls it, so any method may block."""

    name = ""  # the site file's key, under which the database records the sink's progress

    @abstractmethod
    def deliver(self, events: List[str]) -> None:
        """Send events, each as JSON, and return once the destination has accepted all of them."""

    def tend(self) -> None:  # noqa: B027
        """Do any work that is not about an event. It is called about once a second."""

    def close(self) -> None:  # noqa: B027
        """Close any connection. It is called once, when the service stops."""


class Delivery(threading.Thread):
    """The thread that feeds one sink from the database, and retries for ever."""

    def __init__(self, sink: Sink, database: Database, problems: Problems) -> None:
        super().__init__(name=sink.name, daemon=True)
        self.sink = sink
        self._database = database
        self._problems = problems
        self._woken = threading.Event()
        self._closing = threading.Event()
        database.add_sink(sink.name)

    def wake(self) -> None:
        """Tell the thread that there are new events."""
        self._woken.set()

    def close(self) -> None:
        """Ask the thread to deliver what is left and stop. `join` waits for that."""
        self._closing.set()
        self._woken.set()

    def run(self) -> None:
        name, wait, size = self.sink.name, _FIRST_WAIT_SECONDS, _MAX_BATCH
        while True:
            is_last = self._closing.is_set()
            self._woken.clear()
            try:
                self.sink.tend()
                rows = self._database.undelivered(name, size)
                if rows:
                    self.sink.deliver([text for _, text in rows])
                    self._database.mark_delivered(name, rows[-1][0])
            except Exception as error:  # nothing may end the delivery for good
                cause = str(error) if isinstance(error, SinkError) else type(error).__name__
                message = f"The {name} delivery fails ({cause}). Events are kept until it works."
                self._problems.report(f"{name} delivery", message)
                if is_last:
                    break
                self._closing.wait(wait)
                wait = min(2 * wait, _LONGEST_WAIT_SECONDS)
                size = max(1, size // 2)  # the batch may have been too large
                continue
            self._problems.clear(f"{name} delivery")
            wait, size = _FIRST_WAIT_SECONDS, min(_MAX_BATCH, size + 1 + size // 4)
            if not rows and is_last:
                break
            if not rows:
                self._woken.wait(_TEND_SECONDS)
        self.sink.close()


def cause_of(error: BaseException) -> str:
    """Return why a connection failed, in words that quote no address."""
    return str(getattr(error, "strerror", None) or type(error).__name__)
