"""One row of a table, or one entry of a YAML or JSON list, as a shape."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from gemm_core._dtypes import default_result_type, known_type, parse_dtype
from gemm_core._errors import InputError
from gemm_core.shapes.shape import Shape, UnsupportedError


class ListEntry(NamedTuple):
    """One row of a table, or one item of a YAML or JSON list. `place` is usually a line number."""

    place: str
    values: Mapping[str, Any]
    has_config: bool = False
    """Whether unknown keys configure a kernel, as in tune_gemm.py. If not, they are ignored."""


class DefaultTypes(NamedTuple):
    a: str
    b: str | None
    d: str | None


_ALIASES = {
    "batch": "batch_count batch_size batches",
    "calls": "call_count count",
    "dtype": "type data_type precision input_type",
    "dtype_a": "a_type a_dtype",
    "dtype_b": "b_type b_dtype",
    "dtype_c": "c_type c_dtype",
    "dtype_d": "d_dtype out_type out_dtype output_type dtype_out",
    "dtype_bias": "bias_type bias_dtype",
    "bias": "bias_vector",
    "activation": "activation_type",
    "trans_a": "transpose_a",
    "trans_b": "transpose_b",
    **dict.fromkeys(["m", "n", "k", "col_a", "col_b", "row_major_a", "row_major_b", "trans"], ""),
    **dict.fromkeys(["with_c", "beta", "scale_a", "scale_b", "allow_tf32", "compute_type"], ""),
    **dict.fromkeys(["ld_a", "ld_b", "ld_c", "ld_d", "stride_a", "stride_b", "stride_d"], ""),
    "gradient": "",
}
_KEYS = {
    word.replace("_", ""): key for key, words in _ALIASES.items() for word in (key, *words.split())
}
_YES = {"true", "yes", "y", "1", "1.0", "on", "x", "wahr", "vrai", "verdadero"}
_NO = {"false", "no", "n", "0", "0.0", "off", "none", "-", "falsch", "faux", "falso"}


def key_for(heading: object) -> str | None:
    """Return the key that a column heading stands for, or None.

    Case, spaces and a remark in brackets are ignored, so "M (tokens)" is "m".
    """
    word = str(heading)[:80].strip().lower().removeprefix("[0]:")
    if re.fullmatch("d[-_ ]type", word):  # the type of d, not "dtype"
        return "dtype_d"
    return _KEYS.get(re.sub(r"[(\[].*|[\W_]", "", word))


def _whole_number(text: str) -> int:
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise InputError(f"is {text}, which may or may not mean thousands: write it with no point")
    if re.fullmatch(r"\d{1,3}(?:[,.' _\xa0\u202f\u2019]\d{3})+", text):
        text = re.sub(r"\D", "", text)
    if re.fullmatch(r"\+?\d{1,19}(?:[.,]\d{1,19})?(?:[eE]\+?\d\d?)?", text):
        number = Decimal(text.replace(",", "."))
        if number == int(number):
            return int(number)
    raise InputError(f"must be a whole number, not {text[:40]!r}")


def _boolean(text: str) -> bool:
    if text.lower() not in _YES | _NO:
        raise InputError(f"must be true or false, not {text[:40]!r}")
    return text.lower() in _YES


def _is_transposed(text: str) -> bool:
    return text.upper() in ("T", "C") or _boolean(text)


def _nonzero(text: str) -> bool:
    if not re.fullmatch(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?", text):
        raise InputError(f"must be a number, not {text[:40]!r}")
    return bool(re.match(r"[-+0.,]*[1-9]", text))


def _word(text: str) -> str | None:
    return None if text.lower() in _NO else re.sub(r"\W", "?", text.lower()[:40])


def _scale(text: str) -> str | None:
    word = _word(text)
    kinds = {"1": "scalar", "true": "scalar", "tensor": "scalar", "2": "vector"}
    return word and kinds.get(word, word)


def _type(text: str) -> str:
    if text.lower() == "tf32":
        return "tf32"
    return known_type(text) or parse_dtype(text)


def _other_operand(key: str) -> str:
    """Swap m with n, or a with b, in a key. That converts between column- and row-major."""
    swaps = {"m": "n", "n": "m", "a": "b", "b": "a"}
    return re.sub(r"^[mn]$|(?<=_)[ab]$", lambda found: swaps[found[0]], key)


def is_column_major(values: Mapping[str, Any]) -> bool:
    """Tell whether an entry has BLAS's column-major sizes, which it shows by naming transposes."""
    return any(key_for(key) in ("trans_a", "trans_b") for key in values)


def shape_of(entry: ListEntry, defaults: DefaultTypes) -> Shape:
    """Convert an entry to a shape. Raises InputError for a bad value."""
    given: dict[str, tuple[str, str]] = {}
    config = {}
    in_blas_terms = is_column_major(entry.values)
    for heading, value in entry.values.items():
        if (key := key_for(heading)) is None:
            if isinstance(value, str | int | float):
                config[str(heading)] = value
        elif isinstance(value, list | dict | set):
            raise InputError(f"{heading} must be a single value")
        elif value is not None and (text := str(value).strip().removeprefix("'")):
            key = _other_operand(key) if in_blas_terms else key
            if given.setdefault(key, (heading, text))[1] != text:
                raise InputError(f"{given[key][0]} and {heading} disagree")

    def get(key: str, convert: Callable[[str], Any], default: Any = None) -> Any:
        try:
            return convert(given[key][1]) if key in given else default
        except InputError as error:
            raise InputError(f"{given[key][0]}: {error}") from None

    if missing := [key for key in "mnk" if key not in given]:
        names = map(_other_operand, missing) if in_blas_terms else missing
        raise InputError(f"{' and '.join(names).upper()} must be given")
    if get("gradient", _boolean):
        raise UnsupportedError("gemm-core has no gradient epilogues")
    fields = {
        key: get(key, _whole_number) for key in given if re.fullmatch(r"[mnk]|batch|calls", key)
    }
    fields |= {key: get(key, _whole_number) for key in given if key.startswith(("ld_", "stride_"))}
    fields.setdefault("ld_d", fields.pop("ld_c", None))

    # tune_gemm.py writes T for row-major, and its `trans` is rowMajorA followed by rowMajorB.
    orders = get("trans", str.upper, "TT")
    if not re.fullmatch("[TN]{2}", orders):
        raise InputError(f"trans must be TN, TT, NN or NT, not {orders[:40]!r}")
    for operand, order in zip("ab", orders, strict=True):
        by_row = get(f"row_major_{operand}", _is_transposed, order == "T")
        by_column = get(f"trans_{operand}", _is_transposed, not by_row)
        fields[f"col_{operand}"] = get(f"col_{operand}", _boolean, by_column)
        fields[f"scale_{operand}"] = get(f"scale_{operand}", _scale)

    common = get("dtype", _type)
    a, b = get("dtype_a", _type, common), get("dtype_b", _type, common)
    d = get("dtype_d", _type, get("dtype_c", _type))
    if a is None and b is None:
        a, b, d = defaults.a, defaults.b, d or defaults.d
    is_tf32 = "tf32" in (a, get("compute_type", str.lower))
    a, b, d = ("float32" if name == "tf32" else name for name in (a or b, b or a, d))
    bias = get("bias", _boolean, False)
    return Shape(
        **fields,
        dtype_a=a,
        dtype_b=b,
        dtype_d=d or default_result_type(a),
        dtype_c=get("dtype_c", _type),
        bias=bias,
        dtype_bias=get("dtype_bias", _type) if bias else None,
        activation=get("activation", _word),
        with_c=get("with_c", _boolean, get("beta", _nonzero, False)),
        allow_tf32=get("allow_tf32", _boolean, is_tf32),
        config=config if entry.has_config else {},
    )
