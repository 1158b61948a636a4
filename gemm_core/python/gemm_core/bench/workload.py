"""Times the problems of a log or a list on each back end, with no array library."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gemm_core as gc
from gemm_core._constants import DTYPE_SIZES, HOST
from gemm_core._device import Buffer, Device
from gemm_core.bench.results import Settings, UnavailableError
from gemm_core.shapes import Shape, operands
from gemm_core.shapes.spot_check import SpotCheck
from gemm_core.tune.stopwatch import Stopwatch

_ROTATED_BYTES = 256 << 20  # so that a GPU's cache does not hold the operands
_MAX_COPIES = 8
_MAX_CALLS = 16
_ROUND_US = 2e3
_SHAPE_US = 2e6


@dataclass
class Timing:
    shape: Shape
    chosen: str | None = None
    """The back end that `matmul` chooses by itself."""
    us: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    wrong: dict[str, str] = field(default_factory=dict)


def shrunk(shape: Shape, settings: Settings) -> Shape:
    if settings.shrink == 1:
        return shape
    changes: dict[str, Any] = {f"{kind}_{x}": None for kind in ("ld", "stride") for x in "abd"}
    changes |= {x: settings.size(getattr(shape, x)) for x in "mnk"}
    return replace(shape, **changes)


def _bytes_of(shape: Shape) -> int:
    total = 0
    for operand in "abdd" if shape.with_c else "abd":
        last = sum((length - 1) * step for length, step in zip(*shape.layout(operand), strict=True))
        total += (last + 1) * DTYPE_SIZES[getattr(shape, f"dtype_{operand}")]
    return total


def _copies(shape: Shape, device: Device) -> list[dict[str, Any]]:
    """Return enough copies of the operands that a GPU's cache cannot hold them."""
    size = _bytes_of(shape)
    # The result is read back to be checked, so the host needs the memory even for a GPU.
    if size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 3:
        raise UnavailableError(f"its operands take {size / 2**30:,.0f} GiB")
    count = 1 if device.memory == HOST else min(math.ceil(_ROTATED_BYTES / size), _MAX_COPIES)
    return [operands(shape, device) for _ in range(count)]


def _caller(plan: gc.Plan, copies: Sequence[dict[str, Any]]) -> Callable[[], None]:
    """Return a function that runs the plan, each time on the next copy of the operands."""
    arrays: Iterator[dict[str, Any]] = itertools.cycle(
        {name: value for name, value in copy.items() if isinstance(value, Buffer)}
        for copy in copies
    )
    return lambda: plan(**next(arrays))


def _medians(
    callers: dict[str, Callable[[], None]], device: Device, settings: Settings
) -> dict[str, float]:
    time_calls = Stopwatch(device).microseconds_per_call
    timers, round_us = {}, 0.0
    for backend, run in callers.items():
        us = time_calls(run, 1)
        calls = min(math.ceil(_ROUND_US / us), _MAX_CALLS)
        timers[backend] = functools.partial(time_calls, run, calls)
        round_us += us * calls
    rounds = min(settings.rounds, max(int(_SHAPE_US / round_us), 3))
    return replace(settings, rounds=rounds).medians(timers)


def _time_shape(shape: Shape, device: Device, backends: Sequence[str], settings: Settings) -> Timing:
    """Time a shape on each back end that computes it correctly."""
    timing, callers = Timing(shape), {}
    try:
        copies = _copies(shape, device)
        timing.chosen = gc.explain(**copies[0]).backend
    except (UnavailableError, gc.BackendError, ValueError, TypeError, MemoryError) as error:
        timing.skipped = dict.fromkeys(backends, str(error) or "out of memory")
        return timing
    check, out = SpotCheck(shape), copies[0]["out"]
    for backend in backends:
        out.fill(b"\xff")
        try:
            run = _caller(gc.plan(**copies[0], backend=backend), copies)
            run()
            device.synchronize()
        except gc.BackendError as error:
            timing.skipped[backend] = str(error)
            continue
        if mismatch := check.mismatch(out.read()):
            timing.wrong[backend] = mismatch
        else:
            callers[backend] = run
    if callers:
        timing.us = _medians(callers, device, settings)
    return timing
