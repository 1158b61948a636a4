"""The many names of each element type."""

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
    # Logs state these, and gemm-core cannot run them.
    "uint8": "u8 u8_r r_8u",
    "complex32": "f16_c c_16f",
    "complex64": "f32_c c_32f c10::complex<float> cfloat",
    "complex128": "f64_c c_64f c10::complex<double> cdouble",
    "float6_e2m3fn": "f6_r r_6f_e2m3",
    "float6_e3m2fn": "bf6_r r_6f_e3m2",
    "float4_e2m1fn": "fp4 f4_r r_4f_e2m1 float4_e2m1fn_x2",
}
_NAMES = {word: name for name, words in _SPELLINGS.items() for word in (name, *words.split())}
_NAMESPACE = re.compile(r"(?:torch|numpy|np|jnp|tl|ml_dtypes)\.|cuda_|hip_|rocblas_datatype_")


def known_type(text: str) -> str | None:
    """Our name for a type, even for one that gemm-core lacks."""
    word = text.strip().lower()
    namespace = _NAMESPACE.match(word)
    return _NAMES.get(word[namespace.end() :] if namespace else word)


def parse_dtype(text: str) -> str:
    """gemm-core's name for a type as tune_gemm.py, NumPy, PyTorch or a GEMM library spells it."""
    name = known_type(text)
    if name is None or name not in DTYPES:
        problem = f"gemm-core has no {name}" if name else f"{text[:40]!r} is not a type"
        raise InputError(f"{problem}; the types are {', '.join(DTYPES)}")
    return name


def default_result_type(dtype: str) -> str:
    """What `matmul` returns for inputs of this type."""
    return "int32" if dtype == "int8" else "bfloat16" if dtype.startswith("float8") else dtype


def short_type(dtype: str) -> str:
    """A name for tables."""
    return re.sub(r"float8_|loat|nt(?=\d)|omplex|fn$", "", dtype)
