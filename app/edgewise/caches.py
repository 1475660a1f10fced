"""Where Edgewise keeps what it can make again."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """Below $EDGEWISE_CACHE, or else the user's cache folder. It may be deleted at any time."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("EDGEWISE_CACHE") or user_cache / "edgewise") / name
