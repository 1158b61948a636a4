"""`gemm-core bench FILE...`."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import gemm_core as gc
from gemm_core._constants import MEMORIES
from gemm_core._device import Device
from gemm_core._errors import InputError
from gemm_core._terminal import counted, printable
from gemm_core.bench.results import Settings
from gemm_core.bench.workload import Timing, _time_shape, shrunk
from gemm_core.shapes import read_shapes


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
    """Time the problems in files. Return 1 if a result was wrong, or if nothing could be timed."""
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
