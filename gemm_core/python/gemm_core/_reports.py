"""What would run, and what did."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from gemm_core import _native
from gemm_core._constants import DTYPE_NAMES

# A back end, why it was skipped, its tuned kernel, and a note on tuning.
Choice = tuple[str, str | None, str | None, str | None]


@dataclass(frozen=True)
class Explanation:
    """The chosen back end, or None, and why each preferred one was skipped, best first.

    `tuned` names the kernel if a tuning file chose it, and `note` says why tuning data was ignored.
    """

    backend: str | None
    skipped: dict[str, str]
    tuned: str | None = None
    note: str | None = None

    def __str__(self) -> str:
        remarks = [f"tuned: {self.tuned}"] if self.tuned else []
        remarks += [f"{name}: {reason}" for name, reason in reversed(self.skipped.items())]
        if self.note:
            remarks.append(self.note)
        backend = self.backend or "none"
        return f"{backend} ({'; '.join(remarks)})" if remarks else backend


def to_explanation(choices: Sequence[Choice]) -> Explanation:
    skipped = {name: reason for name, reason, _, _ in choices if reason is not None}
    for name, reason, tuned, note in choices:
        if reason is None:
            return Explanation(name, skipped, tuned, note)
    return Explanation(None, skipped)


@dataclass(frozen=True)
class RecordedCall:
    """One `matmul` call that ran, and why each preferred back end was skipped."""

    backend: str
    skipped: dict[str, str]
    a_shape: tuple[int, ...]
    b_shape: tuple[int, ...]
    a_dtype: str
    out_dtype: str
    tuned: str | None = None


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


def record_call(
    choices: Sequence[Choice],
    a_shape: tuple[int, ...],
    b_shape: tuple[int, ...],
    a_dtype: int,
    out_dtype: int,
) -> None:
    """Add a finished call to every open `record` block."""
    problem = a_shape, b_shape, DTYPE_NAMES[a_dtype], DTYPE_NAMES[out_dtype]
    for calls in _recorders.get():
        choice = to_explanation(choices)
        calls.append(RecordedCall(choices[-1][0], choice.skipped, *problem, choice.tuned))
