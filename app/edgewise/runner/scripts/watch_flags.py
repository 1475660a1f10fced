"""watch.py's flags, and the site that they describe when there is no site file."""

import argparse
import os
import socket
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence, Union

from .. import RunnerError
from ..defaults import DEFAULT_ANCHOR, MAX_LOST_SECONDS
from ..redaction import redact
from ..service.secrets import Secrets
from ..service.site import Camera, Http, Keep, Site, Webhook, check_url
from ..thresholds import decode_argument
from ..tracking.trail import ANCHORS
from ..video.editor import DEFAULT_PORT
from ..video.sources import Source
from ..video.watched import named_grounds, regions_of
from ..video.writer import VIDEO_SUFFIXES
from .predict import add_model_arguments, parse_count

OUTPUTS = ("counts", "events", "predictions", "mot", "video")
_WITH_A_SITE = {"site", "max_seconds", "provider", "threads", "fps", *OUTPUTS}
_MEGABYTES = 100  # of the database that keeps the totals of a run with no site file


class _Parser(argparse.ArgumentParser):
    """Hides passwords in usage errors, which quote the arguments."""

    def error(self, message: str) -> None:  # type: ignore[override]
        super().error(redact(message))


def parse_arguments(description: Optional[str]) -> argparse.Namespace:
    """Parse the command line. A URL after --events becomes `webhook`."""
    parser = _Parser(description=description)
    add = parser.add_argument
    add(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="a video, a folder of frames, a camera's number, a URL, csi://0 or a pipeline",
    )
    add("--site", type=Path, metavar="FILE", help="run unattended, as this site file describes")
    add("--track", action="store_true", help="give each object an id")
    add("--line", action="append", metavar="NAME=X1,Y1,X2,Y2", help="count crossings of a line")
    add("--zone", action="append", metavar="NAME=X,Y,X,Y...", help="watch a rectangle or polygon")
    add("--anchor", choices=list(ANCHORS), default=DEFAULT_ANCHOR, help="the point that counts")
    add("--ground", action="append", metavar="x,y,X,Y...", help="4+ points to metres, for speed")
    add("--edit", action="store_true", help="only serve the page for drawing lines and zones")
    add("--fps", type=float, help="the frame rate of a source that has no timestamps (25)")
    add(
        "--max-lost",
        type=_seconds,
        default=MAX_LOST_SECONDS,
        metavar="SECONDS",
        help="how long a hidden object keeps its id (%(default)g)",
    )
    add("--stride", type=parse_count, default=1, help="use only every n-th frame")
    add("--max-seconds", type=_seconds, metavar="SECONDS", help="stop after this long")
    add_model_arguments(parser)
    add("--counts", type=Path, metavar="FILE", help="save the counts here (counts.json)")
    add("--events", metavar="FILE", help="append events here, or POST them to an http:// URL")
    add("--predictions", type=Path, metavar="FILE", help="append the detections here")
    add("--mot", type=Path, metavar="FILE", help="save the tracks in MOT format")
    add("--video", type=Path, metavar="FILE.mp4", help="save the drawn video")
    add("--collect", type=Path, metavar="FOLDER", help="save uncertain frames here, to label")
    add("--collect-mb", type=float, default=500, metavar="MB", help="--collect's disk quota (500)")
    add("--view", type=int, nargs="?", const=DEFAULT_PORT, metavar="PORT", help="serve a live view")
    add("--view-host", default="127.0.0.1", metavar="HOST", help="0.0.0.0 lets anyone see the view")
    arguments = parser.parse_args()
    if not arguments.site and not arguments.sources:
        parser.error("give a SOURCE, or --site FILE")
    for name, value in vars(arguments).items() if arguments.site else ():
        if name not in _WITH_A_SITE and value not in ([], parser.get_default(name)):
            flag = "a SOURCE" if name == "sources" else "--" + name.replace("_", "-")
            parser.error(f"{flag} cannot be given with --site. Put that setting in the site file")
    is_url = "://" in (arguments.events or "") or (arguments.events or "").startswith("${")
    arguments.webhook = arguments.events if is_url else None
    arguments.events = Path(arguments.events) if arguments.events and not is_url else None
    return arguments


def given_regions(arguments: argparse.Namespace) -> Dict[str, Any]:
    """Return the `lines`, `zones` and `anchor` that the flags give."""
    return {
        "lines": _regions("line", arguments.line),
        "zones": _regions("zone", arguments.zone),
        "anchor": arguments.anchor,
    }


def site_of_flags(
    arguments: argparse.Namespace, sources: Sequence[Source], secrets: Secrets
) -> Site:
    """Return the site that a run with no site file stands for.

    Its state is beside the counts file, if there is anything to keep over a restart: the totals of
    a live source, or events for a webhook.
    """
    webhook = Webhook(secrets.expand(arguments.webhook)) if arguments.webhook else None
    if webhook and not check_url(webhook.url, ["http", "https"]):
        raise RunnerError("--events takes a file or an http(s):// URL. For MQTT, use --site FILE.")
    counts, state = arguments.counts, None
    must_last = webhook or any(source.is_live for source in sources)
    if must_last and counts and (counts.is_file() or not counts.exists()):
        state = counts.with_name(f"{counts.stem}.state")
    regions = given_regions(arguments)
    given = (regions["lines"], regions["zones"], named_grounds(given_ground(arguments)))
    cameras = []
    for index, source in enumerate(sources):
        lines, zones, ground = (dict(regions_of(index, len(sources), each)) for each in given)
        cameras.append(Camera(source.name, "", lines, zones, ground=ground.get("ground")))
    http = None if arguments.view is None else Http(arguments.view, arguments.view_host, True)
    return Site(
        socket.gethostname(),
        state,
        cameras,
        http,
        webhook=webhook,
        keep=Keep(megabytes=_MEGABYTES),
        skip_still=bool(arguments.line or arguments.zone),
        max_lost_seconds=arguments.max_lost,
        stride=arguments.stride,
    )


def check_outputs(arguments: argparse.Namespace, sources: Sequence[Source]) -> None:
    """Create the outputs' folders, or raise RunnerError for an output that would destroy a file."""
    if arguments.video and arguments.video.suffix.lower() not in VIDEO_SUFFIXES:
        raise RunnerError(f"--video {arguments.video} must end in .mp4 or .webm.")
    inputs = [arguments.site, *(source.path for source in sources)]
    taken = {os.path.realpath(path) for path in inputs if path}
    for flag in OUTPUTS:
        path = getattr(arguments, flag)
        if path is None or path.is_char_device():
            continue
        if path.is_dir():
            raise RunnerError(f"--{flag} {path} is a folder. Give the name of a file.")
        if path.parts[0].endswith(":"):
            raise RunnerError(f"--{flag} takes a file, and not a URL. Only --events takes a URL.")
        if os.path.realpath(path) in taken:
            raise RunnerError(f"--{flag} {path} is a source or another output. Use a new path.")
        taken.add(os.path.realpath(path))
        path.parent.mkdir(parents=True, exist_ok=True)


def given_ground(arguments: argparse.Namespace) -> Union[List[str], Dict[str, List[str]], None]:
    """Return the points of all --ground flags, by source if they start with "@N="."""
    by_source: Dict[str, List[str]] = {}
    for setting in arguments.ground or ():
        source, _, coordinates = setting.rpartition("=")
        by_source.setdefault(source, []).extend(_numbers(coordinates))
    if "" in by_source and len(by_source) > 1:
        raise RunnerError("Start every --ground with a source's position, as in @0=, or none.")
    return by_source.get("", by_source or None)


def _seconds(text: str) -> float:
    seconds = float(text)
    if not 0 < seconds < 1e9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return seconds


def _regions(kind: str, settings: Optional[Sequence[str]]) -> Dict[str, List[str]]:
    """Return the coordinates of each --line or --zone by name. The default name is like "line1"."""
    regions: Dict[str, List[str]] = {}
    for number, setting in enumerate(settings or (), 1):
        name, _, coordinates = decode_argument(setting).rpartition("=")
        name = name or f"{kind}{number}"
        if name in regions:
            raise RunnerError(f"Two {kind}s are named {name}. Give each --{kind} its own name.")
        regions[name] = _numbers(coordinates)
    return regions


def _numbers(text: str) -> List[str]:
    return text.translate(str.maketrans("[](),;", " " * 6)).split()
