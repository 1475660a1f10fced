"""Run the bundle on videos, cameras and streams: detect, track and count.

With --site, it runs unattended, as README.md describes. Otherwise each detection is printed as a
line of JSON, or with --line or --zone each event is. ${NAME} in a source is read from the
environment, which keeps a password off the command line.
"""

import argparse
import os
import shutil
import signal
import sys
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Sequence

import cv2

from .. import InputError, RunnerError
from ..bundle import Bundle
from ..manifest import MODEL_FILE
from ..postprocess.detections import Selection
from ..service.lines import LineWriter
from ..service.problems import Problems
from ..service.secrets import Secrets
from ..service.site import Camera, Site
from ..service.site_file import read_site
from ..service.state import WATCH_LOCK, locked, remember_provider
from ..service.supervisor import Supervisor, heartbeat_sender
from ..service.systemd import notify
from ..service.watching import Service
from ..thresholds import decode_argument
from ..tracking import Counter
from ..video import Watcher
from ..video.collector import Collector
from ..video.editor import DEFAULT_PORT, serve_editor
from ..video.hardware import reserved_stdout
from ..video.live_view import LiveView
from ..video.recorder import recorded, summarise
from ..video.sources import Source
from ..video.watched import Setup, name_apart
from ..video.writer import can_write_mp4
from .predict import choose_detections, open_bundle
from .watch_flags import check_outputs, given_ground, given_regions, parse_arguments, site_of_flags

_LOGGED_STATUS_SECONDS, _SITE_STATUS_SECONDS = 30, 600  # between the status lines in a log
_LOCK_SECONDS = 2  # a process that was just killed may hold its lock for a moment
_EXIT_BAD_INPUT = 2
_EXIT_RESTART = 75  # a reader hangs, and only a new process can open its camera again
_FRAMES_SHARE = 0.5  # of keep.megabytes, for collected frames
_MAX_DESCRIPTOR = 4096


class _Run:
    """One run of the service in this process, on a site file or on the flags."""

    def __init__(self, folder: Path, arguments: argparse.Namespace, secrets: Secrets) -> None:
        self._folder, self._arguments, self._secrets = folder, arguments, secrets
        self._stopping = _catch_signals()
        self._problems = Problems(self._say, secrets.hide)

    def start(self) -> int:
        """Do what the command line asks for, and return the exit status."""
        return self._start_site() if self._arguments.site else self._start_on_flags()

    def _start_on_flags(self) -> int:
        arguments = self._arguments
        self._sources = [self._source(text, "") for text in arguments.sources]
        name_apart(self._sources)
        regions = given_regions(arguments)
        if arguments.edit:
            port = DEFAULT_PORT if arguments.view is None else arguments.view
            serve_editor(
                self._sources, regions, arguments.view_host, port, self._stopping, self._say
            )
            return 0
        if arguments.line or arguments.zone:
            arguments.counts = arguments.counts or Path("counts.json")
        check_outputs(arguments, self._sources)
        site = site_of_flags(arguments, self._sources, self._secrets)
        collector = None
        if arguments.collect:
            collector = Collector(arguments.collect, arguments.collect_mb, self._say)
        with locked(site.state, WATCH_LOCK, _LOCK_SECONDS) if site.state else ExitStack():
            bundle = open_bundle(self._folder, arguments, shares_cpu=True)
            status = self._serve(
                site,
                bundle,
                regions,
                lambda cameras: notify("READY=1\nWATCHDOG=1"),
                track=arguments.track or bool(arguments.mot),
                ground=given_ground(arguments),
                selection=choose_detections(bundle, arguments),
                collector=collector,
                **regions,
            )
        if collector:
            self._say(f"{collector.saved:,} uncertain frames were saved in {collector.folder}.")
        return status

    def _start_site(self) -> int:
        arguments = self._arguments
        site = read_site(arguments.site, self._secrets)
        assert site.state
        heartbeat = heartbeat_sender()
        if not heartbeat:
            with locked(site.state, WATCH_LOCK, _LOCK_SECONDS) as lock:
                given = sys.argv[1:]
                return Supervisor(
                    self._folder, site.state, given, lock, self._stopping, self._say
                ).run()

        self._sources = [self._source(camera.source, camera.name) for camera in site.cameras]
        check_outputs(arguments, self._sources)
        arguments.provider = arguments.provider or site.provider
        arguments.threads = arguments.threads or site.threads
        if arguments.webhook:
            raise RunnerError(f"Put the URL of --events in {arguments.site}, as webhook.url.")
        bundle = open_bundle(self._folder, arguments, shares_cpu=True)
        remember_provider(site.state, bundle.provider)
        site.check_classes(bundle.names, "the model")
        collector = None
        if site.collect:
            megabytes = _FRAMES_SHARE * site.keep.megabytes
            collector = Collector(site.state / "frames", megabytes, self._say, site.keep.days)
            site = site._replace(keep=site.keep._replace(megabytes=site.keep.megabytes - megabytes))
        setups = [_setup(camera, bundle, arguments.site) for camera in site.cameras]
        options = {"track": True, "setups": setups, "collector": collector}
        return self._serve(site, bundle, _regions_for_editor(site), heartbeat, **options)

    def _source(self, text: str, name: str) -> Source:
        """Return a checked source. Checking comes first, as the model can take minutes to start."""
        expanded = text if name else self._secrets.expand(text)
        source = Source(expanded, name or (decode_argument(text) if expanded != text else ""))
        source.name = self._secrets.hide(source.name)
        source.has_password = source.has_password or self._secrets.hide(expanded) != expanded
        source.check()
        return source

    def _serve(
        self,
        site: Site,
        bundle: Bundle,
        regions: Dict[str, Any],
        heartbeat: Callable[[Sequence[str]], None],
        **options: Any,
    ) -> int:
        """Count until the end. `regions` are for the editor, and `options` are for the Watcher."""
        arguments, sources = self._arguments, self._sources
        watcher = Watcher(
            bundle,
            sources,
            fps=arguments.fps,
            stride=site.stride,
            max_lost_seconds=site.max_lost_seconds,
            blur=site.blur,
            # An object that needs tiles to be seen is too small for the test of motion.
            skip_still=site.skip_still and not bundle.manifest["preprocessing"].get("tile"),
            unattended=True,
            say=self._say,
            **options,
        )
        model = (bundle.manifest["files"][MODEL_FILE][:12], bundle.provider)
        with ExitStack() as stack:
            service = stack.enter_context(Service(site, watcher, model, self._problems, heartbeat))
            outputs = self._open_outputs(stack, keeps_counts=service.is_resumed)
            if site.http:
                pages = service.pages("/" if arguments.site else "/status")
                names, (port, host, pictures) = [each.name for each in sources], site.http
                view = LiveView(names, host, port, regions, pages=pages, shares_pictures=pictures)
                outputs["view"] = stack.enter_context(closing(view))
                self._say(
                    f"The {'status page' if arguments.site else 'live view'} is at {view.url}"
                )

            def must_restart() -> bool:
                return any(each.needs_restart for each in sources) and not service.unstored_events

            steps = watcher.steps(lambda: self._stopping() or must_restart(), arguments.max_seconds)
            for _ in recorded(watcher, service.follow(steps), **outputs):
                pass

        for line in [*summarise(watcher), *watcher.errors]:
            self._say(line)
        if service.unstored_events:
            self._say(f"{service.unstored_events:,} events could not be stored, and are lost.")
        if self._stopping():
            return _EXIT_BAD_INPUT if watcher.errors else 0
        if must_restart():
            self._say("A camera's reader hangs, so the process starts again.")
            return _EXIT_RESTART
        silent = [each.name for each in sources if each.is_live and not each.frames_read]
        if silent:
            self._say(f"There was never a frame from {', '.join(silent)}. Check the source.")
        return _EXIT_BAD_INPUT if watcher.errors or len(silent) == len(sources) else 0

    def _open_outputs(self, stack: ExitStack, keeps_counts: bool) -> Dict[str, Any]:
        """Return the arguments of `recorded`. With a live source, no output can stop the run."""
        arguments, count = self._arguments, len(self._sources)
        is_live = any(source.is_live for source in self._sources)
        outputs: Dict[str, Any] = {
            "counts": arguments.counts,
            "mot_paths": _file_for_each_source(arguments.mot, count),
            "video_paths": _file_for_each_source(arguments.video, count),
            "on_failure": self._note_failure if is_live else None,
            "report": _overwrite_status,
        }
        if not sys.stderr.isatty():
            seconds = _SITE_STATUS_SECONDS if arguments.site else _LOGGED_STATUS_SECONDS
            outputs.update(report=self._say, report_seconds=seconds)
        if arguments.video and arguments.video.suffix.lower() == ".mp4" and not can_write_mp4():
            self._say(f"{arguments.video} will hold WebM, which browsers play. MP4 needs PyAV.")
        replaced = [None if keeps_counts else arguments.counts, *outputs["mot_paths"]]
        for path in filter(None, replaced + outputs["video_paths"]):
            self._set_aside(path)

        uses_gstreamer = any(source.uses_gstreamer for source in self._sources)
        stdout = stack.enter_context(reserved_stdout()) if uses_gstreamer else None
        printed = "events" if arguments.line or arguments.zone else "predictions"
        for name in ("events", "predictions"):
            path = getattr(arguments, name)
            if path or (name == printed and not arguments.site and not arguments.webhook):
                descriptor = stdout or sys.stdout.fileno()
                if path:
                    descriptor = stack.enter_context(path.open("ab")).fileno()
                problems = self._problems if is_live else None
                writer = LineWriter(descriptor, str(path or "stdout"), problems, self._stopping)
                outputs[name] = stack.enter_context(closing(writer))
        return outputs

    def _note_failure(self, output: str, error: Optional[Exception]) -> None:
        if error is None:
            self._problems.clear(output)
        else:
            cause = getattr(error, "strerror", None) or error
            self._problems.report(output, f"The {output} cannot be written: {cause}")

    def _set_aside(self, path: Path) -> None:
        """Rename an existing output file to a free NAME.N.EXT, so a restart cannot overwrite it."""
        number = 1
        while path.is_file():
            earlier = path.with_name(f"{path.stem}.{number}{path.suffix}")
            if not earlier.exists():
                path.rename(earlier)
                self._say(f"The earlier {path} was renamed to {earlier}.")
            number += 1

    def _say(self, line: str) -> None:
        _say(self._secrets.hide(line))


def _setup(camera: Camera, bundle: Bundle, site_file: Path) -> Setup:
    thresholds = Selection(bundle.names, bundle.thresholds, camera.threshold).thresholds.tolist()
    try:
        return Setup(
            Selection(
                bundle.names, thresholds, camera.thresholds, camera.only, camera.agnostic_nms
            ),
            Counter(bundle.names, camera.lines, camera.zones, camera.anchor, camera.ground),
        )
    except RunnerError as error:
        raise RunnerError(f"{site_file}: in cameras.{camera.name}: {error}") from None


def _regions_for_editor(site: Site) -> Dict[str, Any]:
    regions: Dict[str, Any] = {"is_site": True, "anchor": site.cameras[0].anchor}
    for kind in ("lines", "zones"):
        regions[kind] = {
            f"{name}@{index}": points
            for index, camera in enumerate(site.cameras)
            for name, points in getattr(camera, kind).items()
        }
    return regions


def _say(line: str) -> None:
    """Write a line to stderr, escaping control characters and erasing any status line."""
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
    with suppress(OSError):  # the log may be a file on a full disk
        sys.stderr.write(("\x1b[K" if sys.stderr.isatty() else "") + text + "\n")
        sys.stderr.flush()  # before Python 3.9, stderr is only line-buffered on a terminal


def _overwrite_status(line: str) -> None:
    sys.stderr.write(f"\x1b[K{line[: shutil.get_terminal_size().columns - 1]}\r")
    sys.stderr.flush()


def _catch_signals() -> Callable[[], bool]:
    """Return a function that says whether Ctrl-C or SIGTERM has arrived."""
    received: List[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: received.append(number))
    return lambda: bool(received)


def _file_for_each_source(path: Optional[Path], sources: int) -> List[Path]:
    """Return an output file for each source, numbered from 0 if there are several sources."""
    if path is None or sources == 1:
        return [path] if path else []
    return [path.with_name(f"{path.stem}-{index}{path.suffix}") for index in range(sources)]


def main(folder: Path) -> int:
    """Run watch.py. Return exit status 2 if the bundle, a source or an output file is bad."""
    arguments = parse_arguments(__doc__)
    cv2.setNumThreads(1)  # each stage has its own thread, and OpenCV's pool would busy-wait
    secrets, status = Secrets(), _EXIT_BAD_INPUT
    try:
        status = _Run(folder, arguments, secrets).start()
    except BrokenPipeError:  # the reader has gone, as with `| head`; the counts are already saved
        status = 0
    except InputError as error:
        _say(secrets.hide(str(error)))
    except OSError as error:
        name = error.filename or "the results"
        _say(f"Cannot write {name}: {error.strerror}. Check the path and the free space.")
    with suppress(OSError):
        sys.stderr.flush()
    if status == _EXIT_RESTART and not arguments.site:  # a site's supervisor does this instead
        os.closerange(3, _MAX_DESCRIPTOR)
        os.execv(sys.executable, [sys.executable, *sys.argv])
    if any(thread.name in ("capture", "_read", "_run_stage") for thread in threading.enumerate()):
        os._exit(status)  # a thread that is still inside a library can crash Python's own exit
    return status
