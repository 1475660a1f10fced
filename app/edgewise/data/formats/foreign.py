"""Labelling tools' own formats, which are not read: each is named, with the way to convert it."""

from edgewise.data.textfiles import read_start
from edgewise.errors import InputError

_SIGNS = {
    (b'"shapes"', b'"points"'): "labelme's own format. Convert it with labelme2coco",
    (b'"shape_attributes"',): "VIA's own format. Use its Export Annotations (COCO format)",
    (b'"from_name"', b'"to_name"'): "Label Studio's own format. Export it as COCO",
    (b"<annotations>", b"<meta>"): "CVAT's own format. Export it as COCO 1.0",
    (b'"segments_info"',): "COCO's panoptic format. Use the instances file",
    (b'[{"image_id"', b'"score"'): "a list of results. Pass it as task.predictions",
}


def refuse_foreign(key: str) -> None:
    start = b"".join(read_start(key).split())
    for signs, verdict in _SIGNS.items():
        if all(sign in start for sign in signs):
            raise InputError(f"{key} is {verdict}.")
