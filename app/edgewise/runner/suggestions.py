"""Parts of error messages: the name that a user most likely meant, short lists and quotes."""

from difflib import get_close_matches
from typing import Iterable, Optional, Sequence

from .redaction import redact


def nearest(word: str, known: Iterable[str]) -> Optional[str]:
    """Return the known name that `word` most likely misspells, or None if none is close."""
    by_folded = {name.lower(): name for name in known}
    matches = get_close_matches(word.lower(), by_folded, n=1, cutoff=0.6)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """Return sentences that offer the nearest known name and list the options."""
    names = list(known)
    match = nearest(word, names)
    options = f"Options: {some(names, 20)}."
    return f"Did you mean {match}? {options}" if match else options


def some(items: Sequence[object], most: int = 5) -> str:
    """List the first few items and count the rest, so that a message stays short."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def first_line(error: BaseException) -> str:
    """Return the first line of another library's error, to quote in a message."""
    lines = redact(str(error)).strip().splitlines()  # a URL that is cut short cannot be masked
    return lines[0][:240].rstrip(".") if lines else type(error).__name__
