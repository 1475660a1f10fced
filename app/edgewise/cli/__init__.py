"""The command line. Until a task starts, it imports nothing heavier than Hydra and rich."""

from edgewise.cli.command import main

__all__ = ["main"]
