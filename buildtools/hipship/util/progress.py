"""Progress events: library code reports steps and notes, and the command line shows them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from hipship.util.secrets import mask_secrets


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
    """Receives progress events, from any thread. This base class ignores them."""

    def started(self, step: Step) -> None: ...

    def advanced(self, step: Step) -> None: ...

    def ended(self, step: Step) -> None: ...

    def noted(self, message: str) -> None: ...


_listener = Listener()
_label = ContextVar("label", default="")


def listen(listener: Listener) -> None:
    global _listener
    _listener = listener


def note(message: str) -> None:
    _listener.noted(mask_secrets(message))


def current_label() -> str:
    """Return the name of the progress step that this thread is in, or "" outside one."""
    return _label.get()


@contextmanager
def step(label: str, total_bytes: int | None = None) -> Iterator[Step]:
    """Show the block as a named task in the progress display, marked failed if it raises."""
    current = Step(mask_secrets(label), total_bytes)
    _listener.started(current)
    outer = _label.set(current.label)
    try:
        yield current
    except BaseException:
        current.failed = True
        raise
    finally:
        _label.reset(outer)
        _listener.ended(current)
