"""The settings of a site, with their defaults. They come from a site file or watch.py's flags."""

from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Sequence
from urllib.parse import urlsplit

from .. import RunnerError
from ..defaults import DEFAULT_ANCHOR, MAX_LOST_SECONDS
from ..suggestions import some, suggest


class Camera(NamedTuple):
    """The keys of one camera. docs/sites.md describes these and the other sections."""

    name: str
    source: str
    lines: Dict[str, Any]
    zones: Dict[str, Any]
    only: Sequence[str] = ()
    thresholds: Optional[Dict[str, float]] = None
    threshold: Optional[float] = None
    agnostic_nms: bool = False
    anchor: str = DEFAULT_ANCHOR
    ground: Any = None


class Http(NamedTuple):
    port: int = 8080
    host: str = "127.0.0.1"
    pictures: bool = False  # whether other machines may see the cameras' pictures


class Mqtt(NamedTuple):
    url: str
    username: Optional[str] = None
    password: Optional[str] = None
    ca: Optional[str] = None
    certificate: Optional[str] = None
    key: Optional[str] = None
    home_assistant: bool = True


class Webhook(NamedTuple):
    url: str
    headers: Optional[Dict[str, str]] = None
    ca: Optional[str] = None


class Keep(NamedTuple):
    days: float = 90  # for events and collected frames
    megabytes: float = 500
    total_days: float = 1100


class Site(NamedTuple):
    name: str
    state: Optional[Path]  # None keeps the database in memory
    cameras: List[Camera]
    http: Optional[Http] = None
    mqtt: Optional[Mqtt] = None
    webhook: Optional[Webhook] = None
    keep: Keep = Keep()
    blur: Sequence[str] = ()
    collect: bool = False
    skip_still: bool = True
    frozen_seconds: float = 20
    max_lost_seconds: float = MAX_LOST_SECONDS
    stride: int = 1
    provider: Optional[str] = None
    threads: Optional[int] = None

    def classes_by_key(self) -> Dict[str, Sequence[str]]:
        """Return the class names that each key of the file uses."""
        used = {"blur": self.blur}
        for camera in self.cameras:
            used[f"cameras.{camera.name}.only"] = camera.only
            used[f"cameras.{camera.name}.thresholds"] = list(camera.thresholds or ())
        return used

    def check_classes(self, names: Sequence[str], model: str) -> None:
        """Raise RunnerError if the site uses a class that is not among a model's `names`."""
        used = self.classes_by_key()
        for name in (each for classes in used.values() for each in classes if each not in names):
            keys = some([key for key, classes in used.items() if name in classes])
            raise RunnerError(
                f"The site file uses the class {name}, which {model} lacks. Change or remove it "
                f"in {keys}. {suggest(name, names)}"
            )


def check_url(url: str, schemes: Sequence[str]) -> bool:
    """Return whether a URL has one of the schemes, a host, and a port that is a number."""
    try:
        parts = urlsplit(url)
        return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
