"""What would run, and what did."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from gemm_core import _native
from gemm_core._constants import DTYPE_NAMES


@dataclass(frozen=True)
class Explanation:
    """The chosen back end, or None, and the reason against each better one, best first."""

    backend: str | None
    skipped: dict[str, str]

    def __str__(self) -> str:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in reversed(self.skipped.items()))
        return (self.backend or "none") + (f" ({reasons})" if reasons else "")


def to_explanation(choices: Iterable[tuple[str, str | None]]) -> Explanation:
    reasons = dict(choices)
    chosen = next((name for name, reason in reasons.items() if reason is None), None)
    return Explanation(chosen, {name: why for name, why in reasons.items() if why is not None})


@dataclass(frozen=True)
class RecordedCall:
    """One `matmul` that ran, and the reason against each better back end."""

    backend: str
    skipped: dict[str, str]
    a_shape: tuple[int, ...]
    b_shape: tuple[int, ...]
    a_dtype: str
    out_dtype: str


_recorders: ContextVar[tuple[list[RecordedCall], ...]] = ContextVar("recorders", default=())


@contextmanager
def record() -> Iterator[list[RecordedCall]]:
    """Collect the `matmul` calls that this thread or task makes inside the block."""
    calls: list[RecordedCall] = []
    token = _recorders.set((*_recorders.get(), calls))
    _native.add_recorders(1)
    try:
        yield calls
    finally:
        _native.add_recorders(-1)
        _recorders.reset(token)


def note_call(
    choices: Sequence[tuple[str, str | None]],
    a_shape: tuple[int, ...],
    b_shape: tuple[int, ...],
    a_dtype: int,
    out_dtype: int,
) -> None:
    problem = a_shape, b_shape, DTYPE_NAMES[a_dtype], DTYPE_NAMES[out_dtype]
    for calls in _recorders.get():
        calls.append(RecordedCall(choices[-1][0], to_explanation(choices).skipped, *problem))
