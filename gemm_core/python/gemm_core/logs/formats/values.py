"""Single values of a record. Each function takes None for one that is not stated."""

import re
from typing import Any

from gemm_core._dtypes import known_type
from gemm_core.logs.problem import Problem
from gemm_core.logs.records import UnreadableError

PRECISIONS = {"h": "float16", "s": "float32", "d": "float64", "c": "complex64", "z": "complex128"}
_COMPUTE_TYPES = {
    name: spellings.split()
    for name, spellings in {
        "tf32": "xf32_r 32xf 32f_fast_tf32",
        "float32_fast_float16": "f32_f16_r f32_fast_f16_r 32f_16f 32f_fast_16f",
        "float32_fast_bfloat16": "f32_bf16_r f32_fast_bf16_r 32f_16bf 32f_fast_16bf",
    }.items()
}
_COMPUTE_NAMES = {word: name for name, words in _COMPUTE_TYPES.items() for word in words}
_INTEGER = re.compile(r"-?[0-9]{1,19}")


def integer(text: str | None, what: str) -> int | None:
    if text is None:
        return None
    if not _INTEGER.fullmatch(text):
        raise UnreadableError(f"{what} is not a number")
    return int(text)


def size(text: str | None, what: str) -> int:
    if (number := integer(text, what)) is None:
        raise UnreadableError(f"{what} is missing")
    if number < 0:
        raise UnreadableError(f"{what} is negative")
    return number


def transpose(text: str | None, what: str) -> str:
    letter = (text or "").upper().rpartition("OP_")[2]
    if letter not in ("N", "T", "C"):
        raise UnreadableError(f"{what} is not N, T or C")
    return letter


def element_type(text: str | None) -> str | None:
    """Return gemm-core's name for a type. An unknown but plausible one keeps the library's name."""
    if text is None:
        return None
    if name := known_type(text):
        return name
    if re.fullmatch(r"[a-z]{1,4}\d\w{0,16}_[rc]|(?:CUDA_)?[RC]_\d{1,2}[A-Z]\w{0,16}", text):
        return text.lower()
    raise UnreadableError("a type is unknown")


def compute_type(text: str | None) -> str | None:
    if text is None:
        return None
    word = re.sub(r"^(?:c_|(?:cublas_)?compute_)|_pedantic$", "", text.lower())
    if name := _COMPUTE_NAMES.get(word) or known_type(word) or known_type(f"r_{word}"):
        return name
    if re.fullmatch(r"\d\d[fi]_\w{3,32}|[a-z]{1,4}\d\w{0,32}(?:_r|_f32)", word):
        return word
    raise UnreadableError("the compute type is unknown")


def is_nonzero(text: str | None) -> bool | None:
    """Tell whether beta is nonzero. Return None if it was not printed, as when it is on the GPU."""
    parts = re.split("[,;]", (text or "").strip("()"))
    try:
        return any(float(part) != 0 for part in parts)
    except ValueError:
        return None


def word(text: str | None) -> str | None:
    """Return the text if it is safe in a command or a spreadsheet, or else None."""
    return text if text and re.fullmatch(r"-?[0-9]{1,19}|\w[\w.-]{0,2000}", text) else None


def problem(**fields: Any) -> Problem:
    """Build a problem without the fields that have no effect, so that all formats agree on it."""
    # Results cannot overlap, so a zero stride_d in a typed command asks for the default strides.
    if fields.get("batch", 1) == 1 or fields.get("stride_d") == 0:
        fields = {key: value for key, value in fields.items() if not key.startswith("stride_")}
    if not fields.get("bias"):
        fields["bias_type"] = None
    for of_c, of_d in (("c_type", "d_type"), ("ldc", "ldd"), ("stride_c", "stride_d")):
        if fields.get(of_d) is None:
            fields[of_d] = fields.get(of_c)
    return Problem(**fields)
