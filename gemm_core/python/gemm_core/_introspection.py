"""What is installed (`info`), what would run (`explain`), and what did run (`record`)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypedDict

from gemm_core import _native
from gemm_core._constants import DTYPE_NAMES, MEMORY_NAMES
from gemm_core._wheels import register_wheel_directories

# A back end, why it was skipped, its tuned kernel, and a note on tuning.
Choice = tuple[str, str | None, str | None, str | None]


@dataclass(frozen=True)
class Explanation:
    """Which back end would run a GEMM (None if none can), and why better ones were skipped.

    `skipped` is in order of preference. `tuned` names the kernel if a tuning file chose it, and
    `note` says why tuning data was ignored.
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
    """Append a finished `matmul` call to the list of every active `with record()` block."""
    problem = a_shape, b_shape, DTYPE_NAMES[a_dtype], DTYPE_NAMES[out_dtype]
    for calls in _recorders.get():
        choice = to_explanation(choices)
        calls.append(RecordedCall(choices[-1][0], choice.skipped, *problem, choice.tuned))


class BackendInfo(TypedDict):
    name: str
    memory: str
    path: str | None
    loaded: bool
    available: bool
    reason: str | None


class RuntimeInfo(TypedDict):
    memory: str
    path: str
    soname: str
    origin: str
    release: str


class DeviceInfo(TypedDict):
    memory: str
    index: int
    name: str
    arch: str


class Info(TypedDict):
    version: str
    backends: list[BackendInfo]
    runtimes: list[RuntimeInfo]
    devices: list[DeviceInfo]


def info() -> Info:
    """Open every plugin, and describe the back ends, GPU runtimes and devices.

    A back end has a `path` if it was built, is `loaded` if its libraries are compatible, and is
    `available` if it also has kernels for a device here. Otherwise `reason` says why not.
    """
    register_wheel_directories()
    return Info(
        version=_native.version(),
        backends=[
            BackendInfo(
                name=name,
                memory=MEMORY_NAMES[memory],
                path=path,
                loaded=bool(loaded),
                available=reason is None,
                reason=reason,
            )
            for name, memory, loaded, path, reason in _native.backends()
        ],
        runtimes=[
            RuntimeInfo(
                memory=MEMORY_NAMES[memory],
                path=path,
                soname=soname,
                origin=origin,
                release=release,
            )
            for memory, path, soname, origin, release in _native.runtimes()
        ],
        devices=[
            DeviceInfo(memory=MEMORY_NAMES[memory], index=index, name=name, arch=arch)
            for memory, index, name, arch in _native.devices()
        ],
    )


def explain_arch(arch: str) -> Explanation:
    """Return the first back end with kernels for an AMD target such as "gfx942". Needs no GPU."""
    register_wheel_directories()
    return to_explanation(_native.explain_arch(arch.lower()))
