"""What the Triton kernel is compiled from: a config, a target GPU, and a shape's constants."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gemm_core._constants import DTYPE_SIZES
from gemm_core._errors import InputError
from gemm_core.shapes import Shape
from gemm_core.tune.candidates import Candidate, Status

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


class Config(NamedTuple):
    """The tunable parameters of the Triton kernel, under tune_gemm.py's names."""

    BLOCK_SIZE_M: int
    BLOCK_SIZE_N: int
    BLOCK_SIZE_K: int
    GROUP_SIZE_M: int = 1
    SPLIT_K: int = 1
    num_warps: int = 4
    num_stages: int = 2
    waves_per_eu: int = 0
    matrix_instr_nonkdim: int = 16
    kpack: int = 1

    @property
    def name(self) -> str:
        return ",".join(map(str, self))

    @property
    def compiled_part(self) -> "Config":
        """The config with GROUP_SIZE_M and SPLIT_K reset to 1: changing them needs no recompile."""
        return self._replace(GROUP_SIZE_M=1, SPLIT_K=1)


_RANGES = dict(zip(
    Config._fields,
    [(16, 1024)] * 3 + [(1, 1024), (1, 64), (1, 16), (0, 16), (0, 32), (0, 32), (1, 2)],
    strict=True,
))  # fmt: skip


def parse_config(name: str) -> Config:
    """Parse a Triton config stored as comma-separated numbers, such as "128,64,32,8,1"."""
    if not re.fullmatch(r"\d{1,9}(,\d{1,9}){2,9}", name):
        raise InputError(f"{name[:80]!r} is not a Triton config")
    return Config(*map(int, name.split(",")))


def config_from_yaml(values: Mapping[str, Any]) -> Config | None:
    """Return the Triton parameters in an entry of tune_gemm.py's YAML, or None if it has none."""
    stated = {key.strip().lower(): value for key, value in values.items()}
    parameters = {name: stated[name.lower()] for name in Config._fields if name.lower() in stated}
    if not parameters:
        return None
    if missing := [name for name in Config._fields[:3] if name not in parameters]:
        raise InputError(f"the config lacks {' and '.join(missing)}")
    for name, value in parameters.items():
        lowest, highest = _RANGES[name]
        if not (re.fullmatch(r"\d{1,19}", str(value).strip()) and lowest <= int(value) <= highest):
            raise InputError(f"{name} must be from {lowest} to {highest}, not {str(value)[:40]!r}")
        parameters[name] = value = int(value)
        if (name.startswith("BLOCK") or name == "num_warps") and value.bit_count() != 1:
            raise InputError(f"{name} must be a power of two, not {value}")
    config = Config(**parameters)
    # In older releases of Triton for ROCm, 0 stages meant what 2 means now.
    return config._replace(num_stages=config.num_stages or 2)


@dataclass(frozen=True)
class Kernel:
    """A compiled Triton kernel with its register and memory use, or why it did not compile."""

    status: Status
    detail: str = ""
    threads: int = 0
    shared_bytes: int = 0
    registers: int = 0
    spilled_bytes: int = 0
    occupancy: int = 0
    """Waves that one SIMD holds at once, as far as registers and shared memory allow."""
    code: bytes = field(default=b"", repr=False)

    def name(self, config: Config) -> str:
        parameters = f"{'x'.join(map(str, config[:3]))}-w{config.num_warps}-s{config.num_stages}"
        return f"{parameters}-{hashlib.sha256(self.code).hexdigest()[:12]}"

    def candidate(self, config: Config, backend: str) -> Candidate:
        settings = (
            f"triton={self.name(config)} rows={config.BLOCK_SIZE_M} columns={config.BLOCK_SIZE_N} "
            f"threads={self.threads} shared={self.shared_bytes} "
            f"group={config.GROUP_SIZE_M} parts={config.SPLIT_K}"
        )
        return Candidate(backend, settings, self.code)


@dataclass(frozen=True)
class Target:
    """A GPU's limits and speeds for the Triton search. Speeds only rank configs, so are rough."""

    arch: str
    lanes: int
    shared_bytes: int
    registers_per_thread: int
    registers_per_unit: int
    threads_per_unit: int
    units: int
    products_per_microsecond: float  # of 16-bit numbers, in one unit
    bytes_per_microsecond: float  # from memory, for the whole GPU

    @property
    def is_amd(self) -> bool:
        return self.arch.startswith("gfx")

    @property
    def has_mfma(self) -> bool:
        return self.arch.startswith("gfx9")


# The first matching pattern applies. A unit is an SM or a CU, and on RDNA a pair of CUs.
_TARGETS = (
    Target("gfx95.", 64, 160 << 10, 512, 131072, 2048, 256, 7e6, 6e6),
    Target("gfx94.", 64, 64 << 10, 512, 131072, 2048, 304, 3e6, 4e6),
    Target("gfx90a", 64, 64 << 10, 512, 131072, 2048, 104, 8e5, 1.4e6),
    Target("gfx908", 64, 64 << 10, 512, 131072, 2560, 120, 7e5, 1e6),
    Target("gfx1[12]..", 32, 64 << 10, 256, 196608, 2048, 48, 1.2e6, 8e5),
    Target("gfx103.", 32, 64 << 10, 256, 131072, 2048, 40, 5e5, 5e5),
    Target("sm_(90|10.|11.)", 32, 227 << 10, 255, 65536, 2048, 132, 3e6, 3.2e6),
    Target("sm_8[07]", 32, 163 << 10, 255, 65536, 2048, 108, 1.4e6, 1.6e6),
    Target("sm_(8[69]|12.)", 32, 99 << 10, 255, 65536, 1536, 84, 7e5, 8e5),
)


def target_for(arch: str, device: str = "") -> Target:
    """Return a GPU architecture's limits. A `device` ending in "104 units)" sets the CU count."""
    name = re.sub(r"^sm_?(\d+)a?$", r"sm_\1", arch.strip().lower().partition(":")[0])
    for known in _TARGETS:
        if re.fullmatch(known.arch.replace(".", "[0-9a-f]"), name):
            units = re.search(r"(\d+) units\)$", device)
            return replace(known, arch=name, units=int(units[1]) if units else known.units)
    raise InputError(
        f"the Triton kernel does not support {arch[:40]!r}; it takes gfx908, gfx90a, gfx942, "
        "gfx950, gfx1030 to gfx12xx, and sm_80 or later"
    )


class Specialization(NamedTuple):
    """The types, constants and alignments compiled into a Triton kernel. Shapes may share them."""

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
    """Return the scratch bytes for the partial sums of split-K, or 0 if SPLIT_K is 1."""
    return 4 * config.SPLIT_K * shape.batch * shape.m * shape.n if config.SPLIT_K > 1 else 0


def launch_numbers(shape: Shape) -> dict[str, int]:
    """Return the Triton kernel's sizes, leading dimensions and batch strides, by argument name."""
    numbers = {"m": shape.m, "n": shape.n, "k": shape.k}
    numbers |= {f"ld{operand}": max(shape.layout(operand)[1][-2:]) for operand in "abd"}
    if shape.col_a and not _reads_a_by_column(shape):
        numbers["lda"] = shape.k
    for operand in "abd":
        numbers[f"stride_{operand}"] = shape.layout(operand)[1][0] if shape.batch > 1 else 0
    return numbers


def _reads_a_by_column(shape: Shape) -> bool:
    """Tell whether the Triton kernel reads matrix a column-major. One dense row is row-major."""
    return shape.col_a and (shape.m > 1 or shape.ld_a is not None)


def _divisor(*numbers: int) -> int:
    """Return the largest power of two, up to 16, that divides all the numbers."""
    return min(number & -number or 16 for number in (*numbers, 16))


def specialize(shape: Shape, config: Config, target: Target) -> Specialization:
    """Return the argument types, constants and alignments to compile a GEMM's Triton kernel."""
    pointers = {
        **{operand: shape.dtype_of(operand) for operand in ("a", "b", "c", "bias")},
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


def check_configs(shapes: list[Shape]) -> None:
    """Raise InputError if a shape from a file has a bad Triton config."""
    for shape in shapes:
        try:
            config_from_yaml(shape.config)
        except InputError as error:
            raise InputError(f"{shape}: {error}") from None
