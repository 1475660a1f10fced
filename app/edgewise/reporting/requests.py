"""What a dry run would have sent."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from edgewise.aws.api import Request
from edgewise.reporting.console import show_line


def show_requests(
    requests: Sequence[Request], uploads: Mapping[str, object]
) -> list[dict[str, Any]]:
    """Gives the same as plain values."""
    for destination, source in uploads.items():
        show_line(f"Would upload {source} to {destination}")
    for request in requests:
        show_line(f"Would send {request.operation}:", "bold")
        for line in json.dumps(request.parameters, indent=2).splitlines():
            show_line(line)
    show_line("This was a dry run: nothing was sent.")
    return [{"operation": each.operation, "parameters": each.parameters} for each in requests]
