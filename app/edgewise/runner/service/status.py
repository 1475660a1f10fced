"""A running service's status, as Prometheus metrics, as a health check and as a page."""

import html
import json
import time
from datetime import date
from pathlib import Path
from typing import Any, Dict, Iterator, List, Mapping, NamedTuple, Sequence, Tuple

from .database import Database
from .totals import midnight, totals

STATES = ("ok", "down", "frozen", "dark", "moved")
Page = Tuple[int, str, str]  # an HTTP status, a content type and a body

_STALE_SECONDS = 10  # a status that is older shows that the counting has stopped
_RECENT_DETECTIONS = 1000
_Sample = Tuple[str, Dict[str, str], float]  # a suffix for the metric's name, labels and a value
_METRICS = {
    "info": ("gauge", "The model that is running."),
    "healthy": ("gauge", "1 while /healthz answers 200."),
    "problem": ("gauge", "1 for each part of the service that is failing."),
    "lost_events_total": ("counter", "Events that were given up for lack of room."),
    "camera_state": ("gauge", "1 for the state that a camera is in."),
    "frames_total": ("counter", "Frames that were examined."),
    "dropped_frames_total": ("counter", "Frames that were replaced before the model was free."),
    "skipped_frames_total": ("counter", "Still frames on which the network was not run."),
    "reconnections_total": ("counter", "Times that a camera was opened again."),
    "latency_seconds": ("summary", "The time from reading a frame to its result."),
    "confidence": ("summary", "The confidence of tracked detections."),
    "mean_confidence": ("gauge", "The mean confidence of about the last 1,000 detections."),
    "crossings_total": ("counter", "Crossings of a line, which survive a restart."),
    "zone_visits_total": ("counter", "Finished visits to a zone, which survive a restart."),
    "zone_occupancy": ("gauge", "Objects in a zone. It is absent unless the camera is ok."),
    "undelivered_events": ("gauge", "Stored events that a sink has not accepted yet."),
}


class Confidence(NamedTuple):
    """The confidences of a camera's tracked detections."""

    total: float = 0.0
    number: int = 0
    recent_mean: float = 0.0

    def plus(self, total: float, number: int) -> "Confidence":
        """Return these figures with `number` more detections, whose confidences sum to `total`."""
        weight = min(1.0, number / min(self.number + number, _RECENT_DETECTIONS))
        mean = self.recent_mean + weight * (total / number - self.recent_mean)
        return Confidence(self.total + total, self.number + number, mean)


class CameraStatus(NamedTuple):
    """One camera at one moment. The numbers count from the start of the process."""

    name: str
    state: str
    explanation: str  # of any state but ok
    counts: Dict[str, Any]  # as in counts.json
    is_placed: bool  # whether its lines have been fitted to a frame
    skipped: int
    latency_seconds: float  # the sum over its frames
    confidence: Confidence


class Status(NamedTuple):
    """The whole service at one moment, which other threads can read without a lock."""

    site: str
    model: str
    provider: str
    cameras: Sequence[CameraStatus]
    problems: Mapping[str, str]  # by part
    lost_events: int
    taken_at: float  # by time.monotonic()

    def faults(self) -> List[str]:
        """Return why the site is not healthy. A sink that is down is no fault: its events wait."""
        faults = [f"{each.name} is {each.state}." for each in self.cameras if each.state != "ok"]
        faults += [text for part, text in self.problems.items() if not part.endswith("delivery")]
        if time.monotonic() - self.taken_at > _STALE_SECONDS:
            faults.append("The counting has stopped.")
        return faults


def health_page(status: Status) -> Page:
    faults = status.faults()
    cameras = {camera.name: camera.state for camera in status.cameras}
    body = {"healthy": not faults, "faults": faults, "cameras": cameras, "model": status.model}
    return 503 if faults else 200, "application/json", json.dumps(body) + "\n"


def metrics_page(status: Status, database: Database) -> Page:
    """Return the metrics in Prometheus's text format."""
    lines: Dict[str, List[str]] = {metric: [] for metric in _METRICS}
    for metric, (suffix, labels, value) in _samples(status, database.backlog()):
        pairs = ",".join(f'{name}="{_escaped(text)}"' for name, text in labels.items())
        lines[metric].append(f"edgewise_{metric}{suffix}{{{pairs}}} {value!r}\n")
    text = "".join(
        f"# HELP edgewise_{metric} {meaning}\n# TYPE edgewise_{metric} {kind}\n"
        + "".join(lines[metric])
        for metric, (kind, meaning) in _METRICS.items()
    )
    return 200, "text/plain; version=0.0.4; charset=utf-8", text


def _samples(status: Status, backlog: Mapping[str, Any]) -> Iterator[Tuple[str, _Sample]]:
    site = {"site": status.site}
    yield "info", ("", dict(site, model=status.model, provider=status.provider), 1)
    yield "healthy", ("", site, int(not status.faults()))
    yield "lost_events_total", ("", site, status.lost_events)
    for part in status.problems:
        yield "problem", ("", dict(site, part=part), 1)
    for camera in status.cameras:
        own, counts = dict(site, camera=camera.name), camera.counts
        for state in STATES:
            is_in = state == camera.state or (state, camera.state) == ("down", "starting")
            yield "camera_state", ("", dict(own, state=state), int(is_in))
        yield "frames_total", ("", own, counts["frames"])
        yield "dropped_frames_total", ("", own, counts["dropped"])
        yield "skipped_frames_total", ("", own, camera.skipped)
        yield "reconnections_total", ("", own, counts["reconnections"])
        yield "latency_seconds", ("_sum", own, camera.latency_seconds)
        yield "latency_seconds", ("_count", own, counts["frames"])
        yield "confidence", ("_sum", own, camera.confidence.total)
        yield "confidence", ("_count", own, camera.confidence.number)
        if camera.confidence.number:
            yield "mean_confidence", ("", own, camera.confidence.recent_mean)
        for name, crossings in counts["lines"].items():
            for direction, by_class in crossings.items():
                for category, count in by_class.items():
                    labels = dict(own, line=name, direction=direction, category=category)
                    yield "crossings_total", ("", labels, count)
        for name, zone in counts["zones"].items():
            if camera.state == "ok":
                yield "zone_occupancy", ("", dict(own, zone=name), sum(zone["occupancy"].values()))
            for category, dwell in zone["dwell"].items():
                labels = dict(own, zone=name, category=category)
                yield "zone_visits_total", ("", labels, dwell["visits"])
        for sink, by_camera in backlog.items():
            yield "undelivered_events", ("", dict(own, sink=sink), by_camera.get(camera.name, 0))


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def status_page(status: Status, database: Database, shows_pictures: bool) -> Page:
    """Return the page with each camera's state and today's counts."""
    regions = [
        (camera.name, kind, name)
        for camera in status.cameras
        for kind in ("line", "zone")
        for name in camera.counts[f"{kind}s"]
    ]
    escape, rows = html.escape, list(totals(database, "day", regions, midnight(date.today())))
    parts = [f"<h1>{escape(status.site)}</h1>"]
    notes = [*status.faults(), *status.problems.values()]
    parts += [f'<p class="fault">{escape(note)}</p>' for note in dict.fromkeys(notes)]
    for sink, by_camera in database.backlog().items():
        if by_camera:
            parts.append(f"<p>{sum(by_camera.values()):,} events wait for the {sink} delivery.</p>")
    for index, camera in enumerate(status.cameras):
        style = "ok" if camera.state == "ok" else "fault"
        parts.append(
            f'<section><h2>{escape(camera.name)} <span class="{style}">{camera.state}</span></h2>'
            f"<p>{escape(camera.explanation)}</p>"
        )
        if shows_pictures and camera.counts["frames"]:
            parts.append(f'<a href="/live"><img src="/{index}.jpg" alt="The last frame"></a>')
        parts.append("<table><tr><th>Where<th>Direction<th>Class<th>Today<th>Watched")
        for row in (row for row in rows if row.camera == camera.name):
            count = "unknown" if row.total is None else f"{row.total:,}"
            watched = "<1%" if 0 < row.watched < 0.01 else f"{row.watched:.0%}"
            cells = (row.name, row.direction, row.category, count, watched)
            parts.append("<tr>" + "".join(f"<td>{escape(cell)}" for cell in cells))
        parts.append("</table></section>")
    links = '<a href="/live">Live view</a> <a href="/edit">Draw lines and zones</a> '
    parts.append(
        f"<footer>{links * shows_pictures}<a href=/metrics>Metrics</a> Model {status.model} on "
        f"{escape(status.provider)}. Watched is the share of today in which the camera was ok."
        "</footer>"
    )
    frame = Path(__file__).with_name("status.html").read_text(encoding="utf-8")
    return 200, "text/html; charset=utf-8", frame + "\n".join(parts)
