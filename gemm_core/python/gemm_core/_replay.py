"""`gemm-core replay`: runs the call that a bench line of the log describes, on random data."""

import argparse
import json
import random
import statistics
import struct
import time
from typing import Any, NamedTuple

import gemm_core
from gemm_core._constants import BACKEND_MEMORIES, DTYPE_SIZES, DTYPES
from gemm_core._device import Buffer, Device

_OPERANDS = ("a", "b", "c", "bias", "scale_a", "scale_b", "scale_out", "amax", "out")
_PATTERN_LENGTH = 4099  # a prime, so that rows differ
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


def _random_elements(dtype: str) -> bytes:
    """Finite values of about unit size: zeros would run faster than real data."""
    generator = random.Random(0)
    if dtype.startswith("int"):
        return generator.randbytes(_PATTERN_LENGTH * DTYPE_SIZES[dtype])
    if dtype.startswith("float8"):
        magnitudes = (generator.randrange(0x28, 0x44) for _ in range(_PATTERN_LENGTH))
        return bytes(magnitude | generator.choice([0, 0x80]) for magnitude in magnitudes)
    values = [generator.uniform(-1, 1) for _ in range(_PATTERN_LENGTH)]
    if dtype == "bfloat16":
        return b"".join(struct.pack("<f", value)[2:] for value in values)
    letter = {"float16": "e", "float32": "f", "float64": "d"}[dtype]
    return struct.pack(f"<{len(values)}{letter}", *values)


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
        raise ValueError("--iters must be at least 1")
    device = Device(BACKEND_MEMORIES[arguments.backend], arguments.device)
    options = ("backend", "alpha", "beta", "activation", "allow_tf32")
    call: dict[str, Any] = {name: getattr(arguments, name) for name in options}
    for name in _OPERANDS:
        if layout := getattr(arguments, name):
            call[name] = Buffer(device, *layout)
            call[name].fill(_random_elements(layout.dtype))
    if arguments.c_is_out:
        call["c"] = call["out"]

    def seconds_per_call(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            gemm_core.matmul(**call)
        device.synchronize()
        return (time.perf_counter() - start) / count

    seconds_per_call(1)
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
