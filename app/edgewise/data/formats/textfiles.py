"""Reading users' text, JSON and XML files, with errors that say where a file is broken."""

import codecs
import json
import re
from typing import Any, TypeAlias, TypeVar

import msgspec
from lxml import etree

from edgewise.errors import InputError, first_line
from edgewise.storage import MissingKeyError, storage_for

T = TypeVar("T")
Element: TypeAlias = etree._Element

_MAX_TEXT_BYTES = 8 * 1024**3
_START_BYTES = 64 * 1024
_STRING_OR_NON_FINITE = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(NaN|-?Infinity)')
_WIDE_DECLARATION = re.compile(rb"(?i)\A\s*<\?xml[^>]*utf-?(16|32)[^>]*>")


def read_utf8(key: str, max_bytes: int = _MAX_TEXT_BYTES) -> bytes:
    """Read a UTF-8, UTF-16 or UTF-32 file, and return it as UTF-8 with no byte-order mark."""
    storage = storage_for(key)
    entry = storage.stat(key)
    if entry is None:
        raise MissingKeyError(f"There is no file {key}. Check the path.")
    if entry.size > max_bytes:
        raise InputError(
            f"{key} has {entry.size:,} bytes, and the limit is {max_bytes:,}. Split the file."
        )
    try:
        return _to_utf8(storage.read(key), errors="strict")
    except UnicodeDecodeError as error:
        raise InputError(f"{key} is not valid {error.encoding}. Save it as UTF-8.") from None


def read_start(key: str) -> bytes:
    """Read the first 64 KiB of a file as UTF-8, which is enough to recognise its format."""
    return _to_utf8(storage_for(key).read(key, 0, _START_BYTES), errors="ignore")


def _to_utf8(data: bytes, errors: str) -> bytes:
    encoding = json.detect_encoding(data)
    if encoding.startswith("utf-8"):  # decoding a large file would double the memory it takes
        return data.removeprefix(codecs.BOM_UTF8)
    return data.decode(encoding, errors).encode()


def read_text(key: str, max_bytes: int = _MAX_TEXT_BYTES) -> str:
    """Read a UTF-8, UTF-16 or UTF-32 file as a string."""
    data = read_utf8(key, max_bytes)
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise _not_utf8(key, data, error.start) from None


def parse_json(data: bytes, shape: type[T], key: str, expected: str, start_line: int = 1) -> T:
    """Decode UTF-8 JSON, or raise an InputError that says where it is broken.

    Args:
        data: The JSON. Any NaN or Infinity in it is read as a string.
        shape: The type for msgspec to decode it into.
        key: The file, for messages.
        expected: The type in words, for messages, such as "a list of tasks".
        start_line: The line of the file that `data` starts on.
    """
    try:
        return msgspec.json.decode(data, type=shape)
    except RecursionError:
        raise InputError(f"{key} nests lists or objects hundreds deep. Export it again.") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{key} is not {expected}: {error}. Check the file.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        found = re.search(r"(?:JSON is malformed: )?(.*) \(byte (\d+)\)", str(error))
    cause, offset = (found[1], int(found[2])) if found else ("it ends early", len(data))

    nearby = data[max(offset - 1, 0) : offset + len("-Infinity")]
    if b"NaN" in nearby or b"Infinity" in nearby:
        # Python writes these words, although JSON lacks them. Once they are quoted, the file
        # parses, and a later check can name the annotation that holds them.
        quoted = _STRING_OR_NON_FINITE.sub(lambda hit: b'"%s"' % hit[1] if hit[1] else hit[0], data)
        if len(quoted) > len(data):
            return parse_json(quoted, shape, key, expected, start_line)
    try:
        data.decode()
    except UnicodeDecodeError as error:
        if error.start <= offset:
            raise _not_utf8(key, data, error.start) from None
    if not data.strip():
        raise InputError(f"{key} is empty. Export it again.")
    place = _line_and_column(data, offset, start_line)
    raise InputError(f"{key} is broken JSON at {place}: {cause}. Correct it or export it again.")


def read_json_lines(key: str) -> dict[int, dict[str, Any]]:
    """Parse a file with a JSON object on each line, and return the objects by line number."""
    return {
        number: parse_json(text, dict[str, Any], key, "a file of JSON lines", number)
        for number, text in enumerate(read_utf8(key).splitlines(), 1)
        if text.strip()
    }


def _not_utf8(key: str, data: bytes, offset: int) -> InputError:
    return InputError(f"{key} is not UTF-8 at {_line_and_column(data, offset)}. Save it as UTF-8.")


def _line_and_column(data: bytes, offset: int, start_line: int = 1) -> str:
    line = start_line + data.count(b"\n", 0, offset)
    line_start = data.rfind(b"\n", 0, offset) + 1
    column = len(data[line_start:offset].decode(errors="replace")) + 1
    return f"line {line}, column {column}"


def read_xml(key: str, max_bytes: int) -> Element:
    """Parse an XML file, and return its root element with all namespaces removed."""
    data = read_utf8(key, max_bytes)
    if b"<!ENTITY" in data:  # a few entities can expand to fill the memory
        raise InputError(f"{key} declares entities with <!ENTITY>, which is unsafe. Remove them.")
    if not data.strip():
        raise InputError(f"{key} is empty. Save it again.")
    # The data is not UTF-16 or UTF-32 at this point, and lxml refuses a declaration that it is.
    data = _WIDE_DECLARATION.sub(b"", data)
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(data.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"{key}: {first_line(error.msg)}. Correct the XML.") from None
    for element in root.iter(etree.Element):
        if element.tag.startswith("{"):
            element.tag = element.tag.rpartition("}")[2]
    return root


def text_of(element: Element, path: str) -> str | None:
    """Return the stripped text of the first element at `path`, or None if there is no text."""
    return element.findtext(path, default="").strip() or None
