"""The faults that a running service has at present, other than those of its cameras."""

from typing import Callable, Dict


class Problems:
    """Logs each problem when it starts and ends, but not at every retry. Any thread may use it."""

    def __init__(self, say: Callable[[str], None], hide: Callable[[str], str]) -> None:
        self.say = say
        self._hide = hide
        self._current: Dict[str, str] = {}

    def report(self, part: str, message: str) -> None:
        """Record what is wrong with a part of the service, such as "database" or "webhook"."""
        if part not in self._current:
            self.say(message)
        self._current[part] = self._hide(message)

    def clear(self, part: str) -> None:
        if self._current.pop(part, None):
            self.say(f"The {part} works again.")

    def current(self) -> Dict[str, str]:
        """Return each problem's message, by part."""
        return dict(self._current)
