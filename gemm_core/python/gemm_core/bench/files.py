"""`gemm-core bench FILE`: times a file's problems on each back end, without an array library."""

import argparse
import functools
import itertools
import json
import math
import os
import random
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import gemm_core as gc
from gemm_core._constants import DTYPE_SIZES, HOST, MEMORIES
from gemm_core._device import Buffer, Device, Stopwatch
from gemm_core._dtypes import FLOAT8_FORMATS, float8_values
from gemm_core._errors import InputError
from gemm_core._terminal import counted, printable
from gemm_core.bench.comparison import Settings, UnavailableError
from gemm_core.shapes import Shape, operands, read_shapes
from gemm_core.shapes.random_operands import activated, patterns

_CHECKED_ELEMENTS = 12
_STRUCT_CODES = {"float16": "e", "float32": "f", "float64": "d", "int8": "b", "int32": "i"}
# The allowed error, relative to the terms of the sum. A wrong product is off by about 1.
_TOLERANCES = {"float64": 1e-10, "float32": 2e-4, "float16": 1e-2, "bfloat16": 3e-2, "int32": 0.0}
_LARGEST = {"float16": 65504.0} | {name: largest for name, (*_, largest) in FLOAT8_FORMATS.items()}

_ROTATED_BYTES = 256 << 20  # so that a GPU's cache does not hold the operands
_MAX_COPIES = 8
_MAX_CALLS = 16
_ROUND_US = 2e3
_SHAPE_US = 2e6


def _decode(data: bytes, dtype: str) -> list[float]:
    if dtype.startswith("float8"):
        return [float8_values(dtype)[byte] for byte in data]
    if dtype == "bfloat16":
        data, dtype = b"".join(b"\0\0" + data[i : i + 2] for i in range(0, len(data), 2)), "float32"
    return [number for (number,) in struct.iter_unpack(f"<{_STRUCT_CODES[dtype]}", data)]


def _tolerance(shape: Shape) -> float:
    if shape.dtype_d.startswith("float8"):
        return 0.2
    is_coarse = shape.allow_tf32 or shape.dtype_a.startswith("float8")
    # A library may round the product to its inputs' type before the epilogue.
    of_inputs = 3e-2 if is_coarse else _TOLERANCES.get(shape.dtype_a, 0)
    return max(_TOLERANCES[shape.dtype_d], of_inputs)


class SpotCheck:
    """Checks a GEMM's first, last and a few random output elements, in pure Python.

    The inputs must come from `operands`. The tuner checks every element, but needs NumPy.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape

        self._inputs = {
            name: _decode(pattern, "float32" if "scale" in name else shape.dtype_of(name))
            for name, pattern in patterns(shape).items()
        }
        lengths, generator = (shape.batch, shape.m, shape.n), random.Random(0)
        places = [[0, 0, 0], [length - 1 for length in lengths]]
        places += [list(map(generator.randrange, lengths)) for _ in range(_CHECKED_ELEMENTS - 2)]
        self._expected = [(place, *self._element(*place)) for place in places]

    def _offset(self, operand: str, *place: int) -> int:
        strides = self._shape.layout(operand)[1]
        return sum(index * step for index, step in zip(place[::-1], strides[::-1], strict=False))

    def _input(self, name: str, offset: int, absent: float = 0) -> float:
        numbers = self._inputs.get(name)
        return numbers[offset % len(numbers)] if numbers else absent

    def _element(self, batch: int, row: int, column: int) -> tuple[float, float]:
        """Return an output element's expected value, and the scale for its error tolerance."""
        shape = self._shape
        first_a, first_b = self._offset("a", batch, row, 0), self._offset("b", batch, 0, column)
        step_a, step_b = self._offset("a", 0, 0, 1), self._offset("b", 0, 1, 0)
        terms = [
            self._input("a", first_a + i * step_a) * self._input("b", first_b + i * step_b)
            for i in range(shape.k)
        ]
        scale = self._input("scale_a", row * (shape.scale_a == "vector"), 1)
        scale *= self._input("scale_b", column * (shape.scale_b == "vector"), 1)
        added = self._input("c", self._offset("d", batch, row, column)), self._input("bias", column)
        value = scale * sum(terms) + sum(added)
        if shape.dtype_d == "int32":
            value = (value + 2**31) % 2**32 - 2**31
        size = scale * math.hypot(*terms) + math.hypot(value, *added)
        return activated(value, shape.activation), size

    def mismatch(self, result: bytes) -> str | None:
        """Describe the first wrong element sampled from the output's bytes, or return None."""
        dtype = self._shape.dtype_d
        item, largest = DTYPE_SIZES[dtype], _LARGEST.get(dtype, math.inf)
        for place, expected, size in self._expected:
            offset = self._offset("d", *place) * item
            (found,) = _decode(result[offset : offset + item], dtype)
            error = min(max(found, -largest), largest) - min(max(expected, -largest), largest)
            if not abs(error) <= _tolerance(self._shape) * size:
                return f"element {place} is {found:.6g}, not {expected:.6g}"
        return None


@dataclass
class Timing:
    shape: Shape
    chosen: str | None = None
    """The back end that `matmul` chooses by itself."""
    us: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    wrong: dict[str, str] = field(default_factory=dict)


def shrunk(shape: Shape, settings: Settings) -> Shape:
    """Return the GEMM with m, n and k divided by --shrink, which also resets its strides."""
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


def _time_shape(
    shape: Shape, device: Device, backends: Sequence[str], settings: Settings
) -> Timing:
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


def _device(info: gc.Info, wanted: str | None) -> dict[str, Any]:
    """Return the device that --device names: by default the first usable GPU, or else the host."""
    served = {backend["memory"] for backend in info["backends"] if backend["available"]}
    devices = {
        f"{found['memory']}:{found['index']}": dict(found)
        for found in sorted(info["devices"], key=lambda found: found["memory"] == "host")
        if found["memory"] in served
    }
    for name, device in devices.items():
        if wanted in (None, name, device["memory"]):
            return device
    usable = ", ".join(devices) or "none; see `gemm-core info`"
    raise InputError(f"no back end serves {wanted or 'a device'}; the devices are {usable}")


def _row(timing: Timing, backends: Sequence[str], width: int) -> str:
    def cell(backend: str) -> str:
        if backend not in timing.us:
            return "WRONG " if backend in timing.wrong else "- "
        return f"{timing.us[backend]:,.1f}{'*' if backend == timing.chosen else ' '}"

    row = f"{timing.shape!s:<{width}} {timing.shape.calls:>9,}"
    row += "".join(f"{cell(backend):>13}" for backend in backends)
    if timing.chosen in timing.us:
        return f"{row} {timing.shape.flops / timing.us[timing.chosen] / 1e6:>8.3g}"
    return f"{row}  {printable(next(iter(timing.skipped.values()), ''))}".rstrip()


def _totals(timings: Sequence[Timing]) -> dict[str, float]:
    timed = [timing for timing in timings if timing.chosen in timing.us]
    return {
        "total_us": sum(timing.shape.calls * timing.us[str(timing.chosen)] for timing in timed),
        "best_total_us": sum(timing.shape.calls * min(timing.us.values()) for timing in timed),
    }


def time_files(arguments: argparse.Namespace, settings: Settings) -> int:
    """Benchmark the GEMMs listed in files. Return 1 if a result was wrong or none was timed."""
    shapes, notes = read_shapes(arguments.files, dtype_a=arguments.dtype or "float16")
    top = 20 if arguments.top is None else arguments.top or len(shapes)
    if len(shapes) > top:
        shapes.sort(key=lambda shape: -shape.flops * shape.calls)
        work = [shape.flops * shape.calls for shape in shapes]
        share = sum(work[top:]) / sum(work)
        rest = counted(len(shapes) - top, "more problem")
        notes.append(f"left out {rest} with {share:.1%} of the work; --top 0 times all")
    info = gc.info()
    described = _device(info, arguments.device)
    device = Device(MEMORIES[described["memory"]], described["index"])
    backends = [
        backend["name"]
        for backend in info["backends"]
        if backend["available"] and backend["memory"] == described["memory"]
    ]
    shapes = [shrunk(shape, settings).for_arch(described["arch"]) for shape in shapes[:top]]
    width = max(len(str(shape)) for shape in shapes)
    for note in notes:
        print(f"gemm-core: {printable(note)}", file=sys.stderr)
    if not arguments.json:
        print(f"Microseconds per call on {described['name']}; * marks matmul's own choice.\n")
        names = "".join(f"{backend:>12} " for backend in backends)
        print(f"{'M x N x K':<{width}} {'calls':>9}{names}  TFLOP/s", flush=True)
    timings, errors = [], {}
    for shape in shapes:
        timings.append(timing := _time_shape(shape, device, backends, settings))
        if not arguments.json:
            print(_row(timing, backends, width), flush=True)
        for backend, mismatch in timing.wrong.items():
            errors[f"{backend} on {shape}"] = mismatch
            print(f"gemm-core bench: {backend} is wrong on {shape}: {mismatch}", file=sys.stderr)
    totals = _totals(timings)
    if arguments.json:
        results = [{"case": str(timing.shape), **asdict(timing)} for timing in timings]
        report = {"device": described, "results": results, **totals, "notes": notes}
        print(json.dumps(report | {"errors": errors}, indent=2, default=str))
    elif totals["total_us"]:
        total, best = (f"{us / 1000:,.3f} ms" for us in totals.values())
        gain = f", or {best} with the fastest back end for each" if best != total else ""
        print(f"\nAll timed calls take {total}{gain}.")
    return 1 if errors or not totals["total_us"] else 0
