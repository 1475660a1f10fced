"""The service itself: it counts on a site's cameras, and stores, delivers and shows the results."""

import hashlib
import json
import shutil
import time
import uuid
from contextlib import ExitStack, closing, suppress
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

from ..video import Watcher
from ..video.steps import Notice, Seen, Step, Steps
from ..video.watched import Watched
from .database import DATABASE_FILE, Database, Event, period_of
from .health import DOWN_SECONDS, EXPLANATIONS, Health
from .problems import Problems
from .sinks import Delivery, Sink
from .sinks.mqtt import MqttSink
from .sinks.webhook import WebhookSink
from .site import Camera, Site
from .status import CameraStatus, Confidence, Status, health_page, metrics_page, status_page
from .storing import Storing

_TICK_SECONDS = 0.5
_STALL_SECONDS = 30  # the heartbeat stops if frames arrive but give no result for this long
_MIN_FREE_BYTES = 1e6
_DRAIN_SECONDS = 3  # how long the sinks may deliver at the end; the rest waits for the next start


class _Camera:
    """What the service keeps for one source, beside the watcher's own `Watched`."""

    def __init__(self, settings: Camera, watched: Watched, site: Site) -> None:
        self.name = settings.name
        self.watched = watched
        if site.state:  # every event that is kept needs its time, even one from a file
            watched.has_clock = True
        # A known view and a frame size only hold for the regions that were drawn on them.
        drawn = [settings.name, settings.lines, settings.zones, settings.ground]
        self.drawing = hashlib.sha256(json.dumps(drawn, sort_keys=True).encode()).hexdigest()[:12]
        self.view_file = site.state / "views" / f"{self.drawing}.bin" if site.state else None
        self.health = None
        if watched.source.is_live:
            self.health = Health(time.monotonic(), site.frozen_seconds, self.view_file)
        # A site counts each recording once. A run on watch.py's flags, whose cameras have no
        # `source`, counts its files from their start every time.
        self.recording = watched.source.fingerprint()[:16] if settings.source else ""
        self.next_frames: Dict[str, int] = {}  # where to go on in each recording, by fingerprint
        self.is_resumable = bool(self.health or self.recording)
        self.state = "starting"
        self.seen_at: Optional[float] = None
        self.unsaved_seconds = 0.0  # for which it has been watched since the last tick
        self.confidence = Confidence()

    def saved(self) -> Dict[str, Any]:
        """Return `Batch.cameras` for this camera, which is empty until it has had a frame."""
        counter = self.watched.counter
        record = {"counts": counter.counts(), "size": counter.size, "drawing": self.drawing}
        if self.next_frames:
            record["next_frames"] = dict(self.next_frames)
        return {self.name: record} if counter.size else {}

    def restore(self, record: Dict[str, Any]) -> None:
        """Go on from the record that `saved` gave in an earlier run."""
        self.watched.counter.restore(record["counts"])
        if record["drawing"] == self.drawing:
            self.watched.counter.place(tuple(record["size"]))
        self.next_frames = record.get("next_frames", {})
        self.watched.source.first_frame = self.next_frames.get(self.recording, 0)

    def explanation(self) -> str:
        if self.state == "down":
            return self.watched.source.problem or EXPLANATIONS["down"]
        if self.state == "moved" and self.view_file:
            return f"{EXPLANATIONS['moved']} To accept the new view, delete {self.view_file}."
        return EXPLANATIONS.get(self.state, "")


class Service:
    """Follows a watcher's steps. Pass them through `follow`, within a `with` block.

    Args:
        model: The first digits of the model's SHA-256, and the provider that runs it.
        heartbeat: Called twice a second with the cameras that are ok, while the counting works.

    Attributes:
        status: The latest Status, for any thread to read.
        is_resumed: Whether the cameras go on from the counts of an earlier run.
    """

    def __init__(
        self,
        site: Site,
        watcher: Watcher,
        model: Tuple[str, str],
        problems: Problems,
        heartbeat: Callable[[Sequence[str]], None],
    ) -> None:
        self._site, self._watcher, self._problems = site, watcher, problems
        self._model, self._provider = model
        self._heartbeat = heartbeat
        self._cameras = [_Camera(*pair, site) for pair in zip(site.cameras, watcher.watched)]
        self._sinks: List[Sink] = []
        if site.mqtt:
            self._sinks.append(MqttSink(site.mqtt, site.name, lambda: self.status.cameras))
        if site.webhook:
            self._sinks.append(WebhookSink(site.webhook))
        self._exits = ExitStack()
        self._ticked_at = self._working_at = time.monotonic()
        self.is_resumed = False

    def __enter__(self) -> "Service":
        state = self._site.state
        with ExitStack() as stack:
            self._database = Database(state / DATABASE_FILE if state else None)
            stack.enter_context(closing(self._database))
            self._restore()
            self._deliveries = [
                Delivery(sink, self._database, self._problems) for sink in self._sinks
            ]
            self._storing = Storing(
                self._database, self._site.keep, self._problems, self._wake_sinks
            )
            self._publish_status()
            for delivery in self._deliveries:
                delivery.start()
            stack.callback(self._finish)
            self._exits = stack.pop_all()
        return self

    def __exit__(self, *_: Any) -> None:
        self._exits.close()

    @property
    def unstored_events(self) -> int:
        """How many events are only in memory."""
        return self._storing.waiting

    def pages(self, status_path: str) -> Dict[str, Any]:
        """Return the service's pages by path, for `LiveView.pages`."""
        return {
            "/healthz": lambda _: health_page(self.status),
            "/metrics": lambda _: metrics_page(self.status, self._database),
            status_path: lambda pictures: status_page(self.status, self._database, pictures),
        }

    def follow(self, steps: Steps) -> Steps:
        """Store the events of each step and pass it on. A change of state is a step of its own."""
        with closing(steps):
            for step in steps:
                if step:
                    self._observe(step)
                if time.monotonic() - self._ticked_at >= _TICK_SECONDS:
                    yield from self._tick()
                yield step

    def _restore(self) -> None:
        stored = self._database.cameras()
        resumable = [camera for camera in self._cameras if camera.is_resumable]
        self.is_resumed = not self._database.is_new and bool(resumable)
        for camera in resumable:
            if camera.name in stored:
                camera.restore(stored[camera.name])
            if camera.watched.source.first_frame:
                self._problems.say(
                    f"{camera.name} skips the frames of its file that it has already counted. To "
                    "count them again, give the site a new state folder."
                )
        views = {camera.view_file for camera in self._cameras}
        for path in (self._site.state / "views").glob("*.bin") if self._site.state else ():
            if path not in views:
                path.unlink()

    def _observe(self, step: Step) -> None:
        camera, now = self._cameras[step.source], time.monotonic()
        if isinstance(step, Seen):
            found = step.detections
            if camera.health:
                camera.health.add(step.frame, now, has_objects=len(found) > 0)
            if camera.recording:  # this is stored in one transaction with the frame's events
                camera.next_frames[camera.recording] = step.number + self._watcher.stride
            gap = now - (camera.seen_at or now)
            if camera.state in ("ok", "starting") and gap <= DOWN_SECONDS:
                camera.unsaved_seconds += gap
            camera.seen_at = self._working_at = now
            if len(found):
                camera.confidence = camera.confidence.plus(float(found.scores.sum()), len(found))
        self._store(camera, step.events)

    def _store(self, camera: _Camera, events: List[Event]) -> None:
        if not events:
            return
        now = time.time()
        for event in events:
            event.update(
                id=uuid.uuid4().hex, site=self._site.name, camera=camera.name, model=self._model
            )
        self._storing.add([(now, event) for event in events], camera.saved())

    def _tick(self) -> Steps:
        """Judge the cameras, and yield a Notice for each one whose state has changed."""
        now = self._ticked_at = time.monotonic()
        for index, camera in enumerate(self._cameras):
            self._save_watched(camera)
            state = "ok" if camera.seen_at or camera.watched.source.first_frame else "starting"
            if camera.health:
                state = camera.health.judge(now, camera.watched.source.read_at)
            if state != camera.state:
                yield self._change_state(index, camera, state)
        self._check_disk()
        reads = [camera.watched.source.read_at for camera in self._cameras]
        if not any(read_at and now - read_at < DOWN_SECONDS for read_at in reads):
            self._working_at = now  # with no frames to work on, the model cannot be at fault
        if now - self._working_at < _STALL_SECONDS:
            self._publish_status()
            self._heartbeat([camera.name for camera in self._cameras if camera.state == "ok"])

    def _check_disk(self) -> None:
        """Report a full disk at once, although the database may still have room inside its file."""
        state = self._site.state
        with suppress(OSError):
            if state and shutil.disk_usage(str(state)).free < _MIN_FREE_BYTES:
                self._problems.report("disk", f"The disk of {state} is full. Make room on it.")
            else:
                self._problems.clear("disk")

    def _change_state(self, index: int, camera: _Camera, state: str) -> Notice:
        previous, camera.state = camera.state, state
        events = self._watcher.interrupt(index) if state == "down" else []
        explanation = camera.explanation()
        camera.watched.problem = f"The camera is {state}. {explanation}" if explanation else None
        if (previous, state) != ("starting", "ok"):
            self._problems.say(f"{camera.name} is {state}. {explanation}".strip())
            events += camera.watched.stamp(
                [{"event": "state", "state": state, "previous": previous}]
            )
        self._store(camera, events)
        return Notice(index, events)

    def _save_watched(self, camera: _Camera) -> None:
        seconds, camera.unsaved_seconds = camera.unsaved_seconds, 0.0
        if seconds:
            period = period_of(time.time())
            for region in camera.watched.counter.regions:
                self._storing.add_watched((period, camera.name, region.kind, region.name), seconds)
        self._storing.add([], camera.saved())

    def _publish_status(self) -> None:
        cameras = [
            CameraStatus(
                camera.name,
                camera.state,
                camera.explanation(),
                counts,
                bool(camera.watched.counter.size),
                camera.watched.skipped,
                camera.watched.delay_seconds,
                camera.confidence,
            )
            for camera, counts in zip(self._cameras, self._watcher.counts()["sources"])
        ]
        self.status = Status(
            self._site.name,
            self._model,
            self._provider,
            cameras,
            self._problems.current(),
            self._storing.lost,
            time.monotonic(),
        )

    def _wake_sinks(self) -> None:
        for delivery in self._deliveries:
            delivery.wake()

    def _finish(self) -> None:
        for camera in self._cameras:
            self._save_watched(camera)
        self._publish_status()
        self._storing.close()
        deadline = time.monotonic() + _DRAIN_SECONDS
        for delivery in self._deliveries:
            delivery.close()
        for delivery in self._deliveries:
            delivery.join(max(0, deadline - time.monotonic()))
        self._storing.store_once()  # which records how far the sinks have come
