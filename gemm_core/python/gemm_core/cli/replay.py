"""`gemm-core replay`: times the call in a bench line of gemm-core's log, on random data."""

import argparse
import json
import statistics
import time
from typing import Any, NamedTuple

import gemm_core
from gemm_core._constants import BACKEND_MEMORIES, DTYPES
from gemm_core._device import Buffer, Device
from gemm_core._errors import InputError
from gemm_core.shapes.random_operands import random_elements

_OPERANDS = ("a", "b", "c", "bias", "scale_a", "scale_b", "scale_out", "amax", "out")
_ROUNDS = 5


class _Layout(NamedTuple):
    dtype: str
    shape: list[int]
    strides: list[int]
    alignment: int


def _layout(text: str) -> _Layout:
    try:
        dtype, shape, strides, alignment = text.split(":")
        layout = _Layout(
            dtype,
            [int(length) for length in shape.split("x") if shape],
            [int(stride) for stride in strides.split(",") if strides],
            int(alignment),
        )
        if dtype in DTYPES and len(layout.shape) == len(layout.strides):
            return layout
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(
        f"must be TYPE:SHAPE:STRIDES:ALIGNMENT, such as float16:64x32:32,1:256, not {text!r}"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", required=True, choices=BACKEND_MEMORIES)
    parser.add_argument("--device", type=int, default=0)
    for name in _OPERANDS:
        parser.add_argument(
            "--" + name.replace("_", "-"),
            type=_layout,
            required=name in ("a", "b", "out"),
            metavar="LAYOUT",
            help="TYPE:SHAPE:STRIDES:ALIGNMENT, as for the other arrays" if name == "a" else None,
        )
    parser.add_argument("--c-is-out", action="store_true")
    parser.add_argument("--alpha", type=float, default=1.0)
    parser.add_argument("--beta", type=float, default=0.0)
    parser.add_argument("--activation", choices=["relu", "gelu"])
    parser.add_argument("--allow-tf32", action="store_true")
    parser.add_argument("--iters", type=int, default=10, help=f"calls in each of {_ROUNDS} rounds")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    if arguments.iters < 1:
        raise InputError("--iters must be at least 1")
    device = Device(BACKEND_MEMORIES[arguments.backend], arguments.device)
    options = ("backend", "alpha", "beta", "activation", "allow_tf32")
    call: dict[str, Any] = {name: getattr(arguments, name) for name in options}
    for name in _OPERANDS:
        if layout := getattr(arguments, name):
            try:
                call[name] = Buffer(device, *layout)
            except (MemoryError, OverflowError):
                raise InputError(f"there is not enough memory for {name}") from None
            call[name].fill(random_elements(layout.dtype))
    if arguments.c_is_out:
        call["c"] = call["out"]

    def seconds_per_call(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            gemm_core.matmul(**call)
        device.synchronize()
        return (time.perf_counter() - start) / count

    try:
        gemm_core.matmul(**call)  # checks the arguments, and loads the kernel
    except ValueError as error:
        raise InputError(str(error)) from None
    device.synchronize()
    seconds = statistics.median(seconds_per_call(arguments.iters) for _ in range(_ROUNDS))
    operations = 2.0 * arguments.a.shape[-1]
    for length in arguments.out.shape:
        operations *= length
    microseconds, gflops = seconds * 1e6, operations / seconds / 1e9
    if arguments.json:
        print(json.dumps({"backend": arguments.backend, "us": microseconds, "gflops": gflops}))
    else:
        print(f"{arguments.backend}: {microseconds:.1f} us per call, {gflops:.4g} GFLOP/s")
    return 0
