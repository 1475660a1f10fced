"""Users' text and JSON files, in whatever encoding their tools wrote them."""

import codecs
import re
from typing import Any

import msgspec

from edgewise.errors import InputError
from edgewise.storage import MissingKeyError, storage_for

MAX_TEXT_BYTES = 8 << 30

_STRING_OR_NON_FINITE = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(NaN|-?Infinity)')
_WIDE_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_utf8(key: str, most: int = MAX_TEXT_BYTES) -> bytes:
    """A file's text as UTF-8 with no byte-order mark."""
    storage = storage_for(key)
    entry = storage.stat(key)
    if entry is None:
        raise MissingKeyError(f"There is no file {key}. Check the path.")
    if entry.size > most:
        raise InputError(f"{key} has {entry.size:,} bytes, and the limit is {most:,}. Split it.")
    return to_utf8(storage.read(key), key)


def read_start(key: str) -> bytes:
    """Enough of a file, as UTF-8, to tell its format."""
    return to_utf8(storage_for(key).read(key, 0, 1 << 16), key, errors="ignore")


def to_utf8(data: bytes, key: str, errors: str = "strict") -> bytes:
    encoding = next((name for mark, name in _WIDE_MARKS.items() if data.startswith(mark)), None)
    if encoding is None and data[:2].count(0) == 1:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    if encoding is None:
        return data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode(encoding, errors).encode()
    except UnicodeError:
        raise InputError(f"{key} is not valid {encoding.upper()}. Save it as UTF-8.") from None


def read_text(key: str, most: int = MAX_TEXT_BYTES) -> str:
    data = read_utf8(key, most)
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise _not_utf8(key, data, error.start) from None


def parse_json(data: bytes, shape: Any, key: str, expected: str, first_line: int = 1) -> Any:
    """Decode UTF-8 JSON into `shape`, a msgspec type that `expected` describes in words."""
    try:
        return msgspec.json.decode(data, type=shape)
    except RecursionError:
        raise InputError(f"{key} nests lists or objects hundreds deep. Export it again.") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{key} is not {expected}: {error}. Check the file.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        message = str(error)
    found = re.search(r"\(byte (\d+)\)", message)
    at = int(found[1]) if found else len(data)
    if re.search(rb"NaN|Infinity", data[max(at - 1, 0) : at + 9]):
        # Python writes these although JSON has none. As text, they can be named by item later.
        quoted = _STRING_OR_NON_FINITE.sub(lambda m: b'"%s"' % m[1] if m[1] else m[0], data)
        if len(quoted) > len(data):
            return parse_json(quoted, shape, key, expected, first_line)
    try:
        data.decode()
    except UnicodeDecodeError as error:
        if error.start <= at:
            raise _not_utf8(key, data, error.start) from None
    if not data.strip():
        raise InputError(f"{key} is empty. Export it again.")
    cause = (
        message.removeprefix("JSON is malformed: ").split(" (byte")[0] if found else "it ends early"
    )
    place = _place(data, at, first_line)
    raise InputError(f"{key} is broken JSON at {place}: {cause}. Mend it or export it again.")


def _not_utf8(key: str, data: bytes, at: int) -> InputError:
    return InputError(f"{key} is not UTF-8 at {_place(data, at, 1)}. Save it as UTF-8.")


def _place(data: bytes, at: int, first_line: int) -> str:
    line = first_line + data.count(b"\n", 0, at)
    column = len(data[data.rfind(b"\n", 0, at) + 1 : at].decode(errors="replace")) + 1
    return f"line {line}, column {column}"
