"""A hub model's folder: its JSON and safetensors files, and nothing that could be run."""

import logging
from pathlib import Path

from edgewise.errors import InputError, first_line

log = logging.getLogger(__name__)


def hub_folder(name: str, weights: bool = True) -> Path:
    """`name` is a local folder, or `owner/name` with an optional `@revision`."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import disable_progress_bars

        repository, _, revision = name.removeprefix("hf://").partition("@")
        log.info("Loading %s, which is downloaded once.", repository)
        patterns = ["config.json", "preprocessor_config.json", "model.safetensors.index.json"]
        try:
            disable_progress_bars()
            wanted = patterns + ["model*.safetensors"] * weights
            folder = Path(
                snapshot_download(repository, revision=revision or None, allow_patterns=wanted)
            )
        except Exception as error:  # the hub's client raises many unrelated types
            raise InputError(
                f"Cannot download {name} ({first_line(error)[:100]}). "
                "Check the name, or give a local folder of the model."
            ) from None
    if not (folder / "config.json").is_file() or (
        weights and not any(folder.glob("*.safetensors"))
    ):
        raise InputError(
            f"{name} lacks config.json or safetensors weights, and pickles are never opened. "
            "Save it again with save_pretrained."
        )
    return folder
