"""Parses the sizes, types and flags common to all log formats. None means "not in the log"."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from gemm_core._dtypes import known_type
from gemm_core.logs.records import Problem, UnreadableError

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

ROCBLAS_GEMM = re.compile(
    r"(?:rocblas_)?(?P<precision>[hsdcz])?gemm"
    r"(?P<batched>(?P<strided>_strided)?_batched)?(?P<ex>_ex3?)?(?:_64)?"
)
_ACTIVATIONS = {"none", "relu", "gelu", "swish", "silu", "clamp", "sigmoid", "tanh"}
_SCALES = {"0": "none", "false": "none", "1": "scalar", "true": "scalar", "2": "vector"}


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
    """Translate a logged type, such as "f16_r", to "float16". A plausible unknown one is kept."""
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
    """Tell whether a logged beta is nonzero. None if it is not printed, as when on the GPU."""
    parts = re.split("[,;]", (text or "").strip("()"))
    try:
        return any(float(part) != 0 for part in parts)
    except ValueError:
        return None


def word(text: str | None) -> str | None:
    """Return the text if it is safe in a command or a spreadsheet, or else None."""
    return text if text and re.fullmatch(r"-?[0-9]{1,19}|\w[\w.-]{0,2000}", text) else None


def problem(**fields: Any) -> Problem:
    """Build a `Problem`, dropping fields with no effect so that all log formats give equal ones."""
    # Results cannot overlap, so a zero stride_d in a typed command asks for the default strides.
    if fields.get("batch", 1) == 1 or fields.get("stride_d") == 0:
        fields = {key: value for key, value in fields.items() if not key.startswith("stride_")}
    if not fields.get("bias"):
        fields["bias_type"] = None
    for of_c, of_d in (("c_type", "d_type"), ("ldc", "ldd"), ("stride_c", "stride_d")):
        if fields.get(of_d) is None:
            fields[of_d] = fields.get(of_c)
    return Problem(**fields)


def problem_of(arguments: Mapping[str, str], precision: str | None) -> Problem:
    """Build a `Problem` from logged values (lower-case keys). `precision` is the default type."""
    get = arguments.get

    def is_set(name: str) -> bool:
        if not re.fullmatch(r"\d|true|false", word := get(name, "0").lower()):
            raise UnreadableError(f"{name} is not a number, true or false")
        return word not in ("0", "false")

    def scale(name: str) -> str:
        word = get(name, "0").lower()
        if word not in _SCALES:
            size(word, name)
        return _SCALES.get(word, "block")

    types = {f"{x}_type": element_type(get(f"{x}_type")) or precision for x in "abcd"}
    if "c_type" not in arguments and "d_type" in arguments:
        types["c_type"] = types["d_type"]
    elif "c_type" in arguments and "d_type" not in arguments:
        types["d_type"] = types["c_type"]
    if (activation := get("activation_type", "none").lower()) not in _ACTIVATIONS:
        raise UnreadableError("the activation is unknown")
    numbers = {key: integer(get(key), key) for x in "abcd" for key in (f"ld{x}", f"stride_{x}")}
    is_gradient = is_set("gradient")
    has_bias = is_set("bias_vector") and not is_gradient
    source = get("bias_source", "d").lower() if is_gradient and is_set("bias_vector") else "none"
    if source not in ("a", "b", "d", "none"):
        raise UnreadableError("bias_source is not a, b or d")
    return problem(
        **{key: size(get(key), key) for key in "mnk"},
        **{f"trans_{x}": transpose(get(f"trans{x}"), f"trans{x.upper()}") for x in "ab"},
        **{f"scale_{x}": scale(f"scale{x}") for x in "ab"},
        **types,
        **numbers,
        batch=size(get("batch_count", "1"), "batch_count"),
        compute_type=compute_type(get("compute_type")) or precision,
        with_c=is_nonzero(get("beta")),
        bias=has_bias,
        bias_type=element_type(get("bias_type")) if has_bias else None,
        activation=activation,
        scale_c=is_set("scalec"),
        scale_d=is_set("scaled"),
        scale_alpha=is_set("scalealpha_vector"),
        aux=is_set("use_e"),
        gradient=is_gradient,
        bias_gradient=source,
    )


def solution_of(arguments: Mapping[str, str]) -> str | None:
    """Return the solution index, or None for the default: 0 in rocBLAS, -1 in hipblaslt-bench."""
    index = arguments.get("solution_index")
    is_default = index == "-1" or (index == "0" and "algo" in arguments)
    return None if is_default else word(index)


def lines_with(pattern: str) -> Callable[[str, str], str | None]:
    """Return a `Format.continuation` that treats lines with this regex as a record's next line."""
    search = re.compile(pattern).search
    return lambda text, line: line if search(line) else None
