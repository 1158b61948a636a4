"""Progress events. Library code announces them; the command line decides how they look."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hipship.util.secrets import redact


@dataclass(eq=False)
class Step:
    label: str
    total_bytes: int | None = None
    done_bytes: int = 0
    failed: bool = False
    started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def advance_to(self, done_bytes: int) -> None:
        self.done_bytes = done_bytes
        _listener.advanced(self)


class Listener:
    """Ignores every event. Its methods are called from any thread."""

    def started(self, step: Step) -> None: ...

    def advanced(self, step: Step) -> None: ...

    def ended(self, step: Step) -> None: ...

    def noted(self, message: str) -> None: ...


_listener = Listener()


def listen(listener: Listener) -> None:
    global _listener
    _listener = listener


def note(message: str) -> None:
    _listener.noted(redact(message))


@contextmanager
def step(label: str, total_bytes: int | None = None) -> Iterator[Step]:
    current = Step(redact(label), total_bytes)
    _listener.started(current)
    try:
        yield current
    except BaseException:
        current.failed = True
        raise
    finally:
        _listener.ended(current)
