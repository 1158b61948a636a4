"""What the Triton kernel is compiled for, of a shape. Shapes that agree in this share kernels."""

from typing import Any, NamedTuple

from gemm_core._constants import DTYPE_SIZES
from gemm_core.shapes import Shape
from gemm_core.tune.configs import Config
from gemm_core.tune.targets import Target

SUMS_PER_THREAD = 4
SCRATCH_BYTES = 24 << 20  # the library's scratch memory for the partial sums of a split k

_TRITON_TYPES = {
    "float32": "fp32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    "float8_e4m3fnuz": "fp8e4b8",
    "float8_e5m2fnuz": "fp8e5b16",
}


class Specialization(NamedTuple):
    """The facts about a shape that are compiled in. Shapes that agree in them share kernels."""

    signature: dict[str, str]
    constants: dict[str, Any]
    divisors: dict[str, int]


def why_unsupported(shape: Shape) -> str | None:
    """Return why the Triton kernel cannot run a shape, or None if it can."""
    others = (shape.dtype_d, shape.dtype_of("c"), shape.dtype_of("bias"))
    has_types = {shape.dtype_a, shape.dtype_b, *others} <= set(_TRITON_TYPES)
    if not has_types or not all(DTYPE_SIZES[dtype] > 1 for dtype in others):
        return "the Triton kernel has no float64, no integers and no FP8 results"
    if shape.n == 1 or shape.k == 1:
        return "the Triton kernel needs an n and a k above 1"
    for operand, dtype in zip("abdd", (shape.dtype_a, shape.dtype_b, *others[:2]), strict=True):
        lengths, strides = shape.layout(operand)
        span = sum(length * stride for length, stride in zip(lengths, strides, strict=True))
        if span * DTYPE_SIZES[dtype] >= 2**31 or shape.batch > 65535:
            return "the Triton kernel takes no operand of 2 GiB, and no batch above 65,535"
    return None


def workspace_bytes(shape: Shape, config: Config) -> int:
    """Return the memory that the partial sums of a split k need."""
    return 4 * config.SPLIT_K * shape.batch * shape.m * shape.n if config.SPLIT_K > 1 else 0


def launch_numbers(shape: Shape) -> dict[str, int]:
    """Return the kernel's arguments from `m` to `stride_d`."""
    numbers = {"m": shape.m, "n": shape.n, "k": shape.k}
    numbers |= {f"ld{operand}": max(shape.layout(operand)[1][-2:]) for operand in "abd"}
    if shape.col_a and not _reads_a_by_column(shape):
        numbers["lda"] = shape.k
    for operand in "abd":
        numbers[f"stride_{operand}"] = shape.layout(operand)[1][0] if shape.batch > 1 else 0
    return numbers


def _reads_a_by_column(shape: Shape) -> bool:
    """Tell whether the kernel gets a column-major a. The library treats one dense row as a row."""
    return shape.col_a and (shape.m > 1 or shape.ld_a is not None)


def _divisor(*numbers: int) -> int:
    """Return the largest power of two, up to 16, that divides all the numbers."""
    return min(number & -number or 16 for number in (*numbers, 16))


def specialize(shape: Shape, config: Config, target: Target) -> Specialization:
    pointers = {
        "a": shape.dtype_a,
        "b": shape.dtype_b,
        "c": shape.dtype_of("c"),
        "bias": shape.dtype_of("bias"),
        **dict.fromkeys(["scale_a", "scale_b"], "float32"),
        "d": shape.dtype_d,
        "scratch": "float32",
    }
    numbers = launch_numbers(shape)
    signature = {name: f"*{_TRITON_TYPES[dtype]}" for name, dtype in pointers.items()}
    signature |= {name: "i64" if name.startswith("stride") else "i32" for name in numbers}
    signature |= {"alpha": "fp32", "beta": "fp32"}
    signature |= dict.fromkeys(["group", "parts", "adds_parts"], "i32")

    divisors = dict.fromkeys(pointers, 16) | {name: _divisor(numbers[name]) for name in numbers}
    if not _reads_a_by_column(shape):
        del divisors["m"]  # it gains nothing, and the number of tokens varies most
    if shape.m == 1:  # the library may stack the batch into rows
        for operand in "ad":
            strides = numbers[f"ld{operand}"], numbers[f"stride_{operand}"]
            divisors[f"ld{operand}"] = _divisor(*strides)

    has_tf32 = not target.is_amd or target.arch.startswith("gfx94")
    scale_a = "scalar" if shape.scale_a and shape.m == 1 else shape.scale_a
    constants = {
        "ROWS": config.BLOCK_SIZE_M,
        "COLUMNS": config.BLOCK_SIZE_N,
        "DEPTH": config.BLOCK_SIZE_K,
        "SUMS": SUMS_PER_THREAD * config.num_warps * target.lanes,
        "EVEN_K": shape.k % config.BLOCK_SIZE_K == 0,
        "COL_A": _reads_a_by_column(shape),
        "COL_B": shape.col_b,
        "PRECISION": "tf32" if shape.allow_tf32 and has_tf32 else "ieee",
        "WITH_C": shape.with_c,
        "BIAS": shape.bias,
        "ACTIVATION": shape.activation or "",
        "SCALE_A": scale_a or "",
        "SCALE_B": shape.scale_b or "",
    }
    return Specialization(signature, constants, divisors)
