"""Element types: their names in other tools and libraries, and the FP8 formats."""

import functools
import math
import re

from gemm_core._constants import DTYPES
from gemm_core._errors import InputError

_SPELLINGS = {
    "float64": "f64 fp64 double f64_r r_64f",
    "float32": "f32 fp32 float single f32_r r_32f",
    "float16": "f16 fp16 half f16_r r_16f",
    "bfloat16": "bf16 bf16_r r_16bf",
    "int8": "i8 s8 char i8_r r_8i",
    "int32": "i32 s32 int i32_r i_r32 r_32i",
    "float8_e4m3fn": "f8 fp8 float8 e4m3 e4m3fn fp8_e4m3 float8_e4m3 float8e4nv f8_r r_8f_e4m3",
    "float8_e5m2": "bf8 e5m2 fp8_e5m2 float8e5 bf8_r r_8f_e5m2",
    "float8_e4m3fnuz": "e4m3fnuz fp8_fnuz float8e4b8 f8_fnuz_r r_8f_e4m3_fnuz",
    "float8_e5m2fnuz": "e5m2fnuz bf8_fnuz float8e5b16 bf8_fnuz_r r_8f_e5m2_fnuz",
    # Logs have these types too, but gemm-core cannot run them.
    "uint8": "u8 u8_r r_8u",
    "complex32": "f16_c c_16f",
    "complex64": "f32_c c_32f c10::complex<float> cfloat",
    "complex128": "f64_c c_64f c10::complex<double> cdouble",
    "float6_e2m3fn": "f6_r r_6f_e2m3",
    "float6_e3m2fn": "bf6_r r_6f_e3m2",
    "float4_e2m1fn": "fp4 f4_r r_4f_e2m1 float4_e2m1fn_x2",
}
# The names in hipblaslt-bench, rocblas-bench and those libraries' override files.
BENCH_TYPES = {
    "float16": "f16_r",
    "bfloat16": "bf16_r",
    "float32": "f32_r",
    "float64": "f64_r",
    "int8": "i8_r",
    "int32": "i32_r",
    "complex64": "f32_c",
    "complex128": "f64_c",
    "float8_e4m3fn": "f8_r",
    "float8_e5m2": "bf8_r",
    "float8_e4m3fnuz": "f8_fnuz_r",
    "float8_e5m2fnuz": "bf8_fnuz_r",
    "tf32": "xf32_r",
    "float32_fast_float16": "f32_f16_r",
    "float32_fast_bfloat16": "f32_bf16_r",
}
# The bits of the mantissa, the bias of the exponent, and the largest finite value.
FLOAT8_FORMATS = {
    "float8_e4m3fn": (3, 7, 448.0),
    "float8_e4m3fnuz": (3, 8, 240.0),
    "float8_e5m2": (2, 15, 57344.0),
    "float8_e5m2fnuz": (2, 16, 57344.0),
}
_NAMES = {word: name for name, words in _SPELLINGS.items() for word in (name, *words.split())}
_NAMESPACE = re.compile(r"(?:torch|numpy|np|jnp|tl|ml_dtypes)\.|cuda_|hip_|rocblas_datatype_")


def known_type(text: str) -> str | None:
    """Translate "fp16" to "float16" and so on, even for unsupported types. None if unknown."""
    word = text.strip().lower()
    namespace = _NAMESPACE.match(word)
    return _NAMES.get(word[namespace.end() :] if namespace else word)


def parse_dtype(text: str) -> str:
    """Translate "fp16", "torch.half" and so on to a supported type's name, or raise InputError."""
    name = known_type(text)
    if name is None or name not in DTYPES:
        problem = f"gemm-core has no {name}" if name else f"{text[:40]!r} is not a type"
        raise InputError(f"{problem}; the types are {', '.join(DTYPES)}")
    return name


def default_result_type(dtype: str) -> str:
    """Return the type of `matmul`'s result for inputs of this type."""
    if dtype.startswith("float8"):
        return "bfloat16"
    return "int32" if dtype == "int8" else dtype


def accumulator_type(dtype: str | None) -> str:
    """Return the type in which products of this type are summed."""
    if dtype in ("float64", "complex64", "complex128"):
        return dtype
    return "int32" if dtype == "int8" else "float32"


def short_type(dtype: str) -> str:
    """Abbreviate a type for tables, such as "bf16" for "bfloat16"."""
    return re.sub(r"float8_|loat|nt(?=\d)|omplex|fn$", "", dtype)


@functools.cache
def float8_values(dtype: str) -> tuple[float, ...]:
    """Return the value of each of an FP8 type's 256 bit patterns, with NaN for the infinities."""
    mantissa_bits, bias, largest = FLOAT8_FORMATS[dtype]
    magnitudes = []
    for bits in range(128):
        exponent, mantissa = divmod(bits, 1 << mantissa_bits)
        if exponent:
            mantissa += 1 << mantissa_bits
        magnitude = math.ldexp(mantissa, max(exponent, 1) - bias - mantissa_bits)
        magnitudes.append(magnitude if magnitude <= largest else math.nan)
    negative_zero = math.nan if dtype.endswith("fnuz") else -0.0
    return (*magnitudes, negative_zero, *(-magnitude for magnitude in magnitudes[1:]))
