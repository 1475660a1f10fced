"""Reading a site file. Every mistake gives an error with the file, the key and the remedy."""

import os
import re
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Sequence

from .. import RunnerError
from ..environment import install_command
from ..suggestions import suggest
from .secrets import VARIABLE, Secrets
from .site import Camera, Http, Keep, Mqtt, Site, Webhook, check_url

_MAX_BYTES = 1 << 20
_MAX_CAMERAS = 64
_NAME = re.compile(r"[^/+#\x00-\x1f\x7f]{1,64}")  # it is a level of an MQTT topic
_HEADER = re.compile(r"[\w-]+: [ -~]*", re.ASCII)


def read_site(path: Path, secrets: Optional[Secrets] = None) -> Site:
    """Read a site file. Without `secrets`, the variables in addresses and passwords stay unread."""
    top = _Section(_load(path), "", Site._fields, path, secrets)
    state = Path(top.text("state", is_secret=False)).expanduser()
    listed = top.section("cameras")
    if not 1 <= len(listed.values) <= _MAX_CAMERAS:
        raise top.mistake("cameras", "must name 1 to 64 cameras, as in {door: {source: 0}}")
    return Site(
        top.name("name", top.text("name", is_secret=False)),
        path.absolute().parent / state,
        [_camera(listed, name) for name in listed.values],
        blur=top.names("blur"),
        **top.given(
            collect=top.flag,
            skip_still=top.flag,
            frozen_seconds=lambda key: top.number(key, 1, 1e6),
            max_lost_seconds=lambda key: top.number(key, 0.01, 3600),
            stride=lambda key: top.whole(key, 1, 10_000),
            threads=lambda key: top.whole(key, 1, 1024),
            provider=top.text,
            http=lambda key: _http(top.section(key, Http._fields)),
            mqtt=lambda key: _mqtt(top.section(key, Mqtt._fields)),
            webhook=lambda key: _webhook(top.section(key, Webhook._fields)),
            keep=lambda key: _keep(top.section(key, Keep._fields)),
        ),
    )


def _load(path: Path) -> Any:
    """Return the file's values. Every plain value is text, so a camera may be called 007 or no."""
    try:
        import yaml
    except ImportError:
        raise RunnerError(f"A site file needs PyYAML. Run: {install_command('pyyaml')}") from None

    class Loader(yaml.BaseLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            seen = set()
            for key, _ in node.value:
                if str(key.value) in seen:
                    raise yaml.MarkedYAMLError(None, None, "a key is repeated", key.start_mark)
                seen.add(str(key.value))
            return super().construct_mapping(node, deep)

    try:
        if path.stat().st_size > _MAX_BYTES:
            raise RunnerError(
                f"{path} is over 1 MB, which is too large for a site file. Check the path."
            )
        return yaml.load(path.read_bytes(), Loader)
    except OSError as error:
        raise RunnerError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # the whole message may quote a password
        where = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", "it is not UTF-8 text, or is nested too deeply")
        raise RunnerError(
            f"{path}{where} is not valid YAML: {problem}. Indent with spaces, and put quotes "
            'around a "${VARIABLE}" that is inside braces.'
        ) from None


class _Section:
    """One mapping of the file, whose methods read a key as one kind of value."""

    def __init__(
        self,
        values: Any,
        prefix: str,
        keys: Optional[Sequence[str]],
        path: Path,
        secrets: Optional[Secrets],
    ) -> None:
        self._prefix, self._path, self._secrets = prefix, path, secrets
        if not isinstance(values, dict):
            subject = prefix.rstrip(".") or "the file"
            raise RunnerError(f"{path}: {subject} must hold keys with values, as in KEY: VALUE.")
        self.values = values
        for key in values:
            if keys is not None and key not in keys:
                raise self.mistake(key, f"is not a key. {suggest(key, keys).rstrip('.')}")

    def mistake(self, key: str, problem: str) -> RunnerError:
        return RunnerError(f"{self._path}: {self._prefix}{key} {problem}.")

    def has(self, key: str) -> bool:
        return self.values.get(key, "") not in ("", "null", "~")

    def given(self, **readers: Any) -> Dict[str, Any]:
        """Read each key that the section has with its reader, and leave out the others."""
        return {key: read(key) for key, read in readers.items() if self.has(key)}

    def section(self, key: str, keys: Optional[Sequence[str]] = None) -> "_Section":
        """Return the mapping under `key`, which may be absent. Only `keys` are allowed in it."""
        values = self.values[key] if self.has(key) else {}
        return _Section(values, f"{self._prefix}{key}.", keys, self._path, self._secrets)

    def by_name(self, key: str, read: Callable[["_Section", str], Any]) -> Dict[str, Any]:
        """Return the values of a mapping whose keys the user chooses, each read with `read`."""
        section = self.section(key)
        return {name: read(section, name) for name in section.values}

    def text(self, key: str, is_secret: bool = True) -> str:
        if not self.has(key) or not isinstance(self.values[key], str):
            raise self.mistake(key, "needs one value. Add it, in quotes if it has braces")
        try:
            if is_secret and not self._secrets:
                return self.values[key]
            return (self._secrets or Secrets()).expand(self.values[key], is_secret)
        except RunnerError as error:
            raise self.mistake(key, f"cannot be read. {str(error).rstrip('.')}") from None

    def name(self, key: str, name: str) -> str:
        if not _NAME.fullmatch(name):
            raise self.mistake(key, "is not a usable name. Give 1 to 64 letters, without / + or #")
        return name

    def names(self, key: str) -> List[str]:
        value = self.values[key] if self.has(key) else []
        listed = value if isinstance(value, list) else [value]
        if not all(isinstance(each, str) for each in listed):
            raise self.mistake(key, "must list class names, as in [person, car]")
        return listed

    def number(self, key: str, low: float, high: float) -> float:
        try:
            value = float(self.text(key, is_secret=False))
        except ValueError:
            value = low - 1
        if not low <= value <= high:
            raise self.mistake(key, f"must be a number from {low:,.10g} to {high:,.10g}")
        return value

    def whole(self, key: str, low: int, high: int) -> int:
        value = self.number(key, low, high)
        if not value.is_integer():
            raise self.mistake(key, "must be a whole number")
        return int(value)

    def flag(self, key: str) -> bool:
        word = self.text(key, is_secret=False).lower()
        if word not in ("true", "yes", "on", "false", "no", "off"):
            raise self.mistake(key, "must be true or false")
        return word in ("true", "yes", "on")

    def url(self, schemes: Sequence[str]) -> str:
        url = self.text("url")
        if not check_url(url, schemes) and (self._secrets or not VARIABLE.search(url)):
            forms = " or ".join(f"{scheme}://HOST:PORT" for scheme in schemes)
            raise self.mistake("url", f"must have the form {forms}. Escape / ? # in a password")
        return url

    def file(self, key: str) -> str:
        path = self._path.absolute().parent / Path(self.text(key, is_secret=False)).expanduser()
        if self._secrets and not os.access(str(path), os.R_OK):
            raise self.mistake(key, f"names {path}, which cannot be read. Check the path")
        return str(path)

    def source(self) -> str:
        """Return a camera's source. The path of a file may be relative to the site file."""
        text = self.text("source")
        beside = os.path.join(str(self._path.absolute().parent), text)
        return beside if not text.isdecimal() and os.path.exists(beside) else text

    def points(self, key: str) -> List[Any]:
        """Return coordinates as a flat list, from a list, a list of points or text with commas."""
        value = self.values[key]
        rows = value.split(",") if isinstance(value, str) else value
        try:
            if not isinstance(rows, list) or len(rows) > 4000:
                raise ValueError
            return [float(x) for row in rows for x in (row[:5] if isinstance(row, list) else [row])]
        except (TypeError, ValueError):
            raise self.mistake(key, "must be a list of numbers, as in [0.5, 0, 0.5, 1]") from None


def _camera(cameras: _Section, name: str) -> Camera:
    keys = cameras.section(cameras.name(name, name), Camera._fields[1:])
    if not cameras.has(name):
        raise cameras.mistake(name, "needs a source, as in {source: 0}")
    return Camera(
        name,
        keys.source(),
        keys.by_name("lines", _Section.points),
        keys.by_name("zones", _Section.points),
        keys.names("only"),
        keys.by_name("thresholds", lambda section, each: section.number(each, 0, 1)),
        **keys.given(
            threshold=lambda key: keys.number(key, 0, 1),
            agnostic_nms=keys.flag,
            anchor=keys.text,
            ground=keys.points,
        ),
    )


def _http(keys: _Section) -> Http:
    return Http(
        **keys.given(
            port=lambda key: keys.whole(key, 0, 65_535),
            host=lambda key: keys.text(key, is_secret=False),
            pictures=keys.flag,
        )
    )


def _mqtt(keys: _Section) -> Mqtt:
    files = dict.fromkeys(("ca", "certificate", "key"), keys.file)
    given = keys.given(username=keys.text, password=keys.text, home_assistant=keys.flag, **files)
    mqtt = Mqtt(keys.url(["mqtt", "mqtts"]), **given)
    if mqtt.url.startswith("mqtt:") and (mqtt.ca or mqtt.certificate):
        raise keys.mistake("url", "would send everything unencrypted. For TLS, write mqtts://")
    return mqtt


def _webhook(keys: _Section) -> Webhook:
    headers = keys.by_name("headers", _Section.text)
    for name, value in headers.items():
        if not _HEADER.fullmatch(f"{name}: {value}"):
            raise keys.mistake(f"headers.{name}", "must be one line of ASCII text")
    return Webhook(keys.url(["http", "https"]), headers, **keys.given(ca=keys.file))


def _keep(keys: _Section) -> Keep:
    return Keep(**keys.given(**dict.fromkeys(Keep._fields, lambda key: keys.number(key, 1, 1e7))))
