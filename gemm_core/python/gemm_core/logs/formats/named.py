"""Arguments by name, which the bench lines, the profiles and rocBLAS's trace have in common."""

import re
from collections.abc import Mapping

from gemm_core.logs.formats import values
from gemm_core.logs.problem import Problem
from gemm_core.logs.records import UnreadableError

ROCBLAS_GEMM = re.compile(
    r"(?:rocblas_)?(?P<precision>[hsdcz])?gemm"
    r"(?P<batched>(?P<strided>_strided)?_batched)?(?P<ex>_ex3?)?(?:_64)?"
)
_ACTIVATIONS = {"none", "relu", "gelu", "swish", "silu", "clamp", "sigmoid", "tanh"}
_SCALES = {"0": "none", "false": "none", "1": "scalar", "true": "scalar", "2": "vector"}


def problem_of(arguments: Mapping[str, str], precision: str | None) -> Problem:
    """Build a problem from arguments with lower-case names. `precision` is the default type."""
    get = arguments.get

    def is_set(name: str) -> bool:
        if not re.fullmatch(r"\d|true|false", word := get(name, "0").lower()):
            raise UnreadableError(f"{name} is not a number, true or false")
        return word not in ("0", "false")

    def scale(name: str) -> str:
        word = get(name, "0").lower()
        if word not in _SCALES:
            values.size(word, name)
        return _SCALES.get(word, "block")

    types = {f"{x}_type": values.element_type(get(f"{x}_type")) or precision for x in "abcd"}
    if "c_type" not in arguments and "d_type" in arguments:
        types["c_type"] = types["d_type"]
    elif "c_type" in arguments and "d_type" not in arguments:
        types["d_type"] = types["c_type"]
    if (activation := get("activation_type", "none").lower()) not in _ACTIVATIONS:
        raise UnreadableError("the activation is unknown")
    numbers = {
        key: values.integer(get(key), key) for x in "abcd" for key in (f"ld{x}", f"stride_{x}")
    }
    is_gradient = is_set("gradient")
    has_bias = is_set("bias_vector") and not is_gradient
    source = get("bias_source", "d").lower() if is_gradient and is_set("bias_vector") else "none"
    if source not in ("a", "b", "d", "none"):
        raise UnreadableError("bias_source is not a, b or d")
    return values.problem(
        **{key: values.size(get(key), key) for key in "mnk"},
        **{f"trans_{x}": values.transpose(get(f"trans{x}"), f"trans{x.upper()}") for x in "ab"},
        **{f"scale_{x}": scale(f"scale{x}") for x in "ab"},
        **types,
        **numbers,
        batch=values.size(get("batch_count", "1"), "batch_count"),
        compute_type=values.compute_type(get("compute_type")) or precision,
        with_c=values.is_nonzero(get("beta")),
        bias=has_bias,
        bias_type=values.element_type(get("bias_type")) if has_bias else None,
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
    return None if is_default else values.word(index)
