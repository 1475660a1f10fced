"""The .tar.gz files that SageMaker takes and gives."""

import io
import tarfile
from collections.abc import Mapping
from pathlib import Path

from edgewise.errors import InputError, first_line


def make_archive(files: Mapping[str, bytes]) -> bytes:
    """Scripts, told by their first line, can be run."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=3) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755 if data.startswith(b"#!") else 0o644
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def unpack_archive(data: bytes, folder: Path, source: str) -> None:
    """No member can be written outside the folder."""
    try:
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            archive.extractall(folder, filter="data")
    except (tarfile.TarError, EOFError) as error:
        raise InputError(f"Cannot unpack {source}: {first_line(error)}. Fetch it again.") from None
