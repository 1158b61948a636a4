"""Parses gemm-core's own log, whose sizes are those of a[m, k] @ b[k, n]."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gemm_core._constants import BACKEND_MEMORIES
from gemm_core._dtypes import accumulator_type
from gemm_core.logs.formats import values
from gemm_core.logs.records import Call, Format, Hint, Item, Record, UnreadableError

_KEYS = re.compile(
    r"(backend|[mnk]|batch|(?:a|b|c|out|bias)_(?:type|order)|activation|scale_(?:a|b|out)|amax"
    r"|allow_tf32|memory|device|alpha|beta)="
)
_SCALES = {"none": "none", "tensor": "scalar", "vector": "vector"}
_ARRAY = re.compile(r"--(a|b|c|bias|out|scale-(?:a|b|out)) ?([a-z]\w+):([\dx]*):([-\d,]*):\d")


def _optional_type(name: str | None) -> str | None:
    return None if name == "none" else values.element_type(name)


def items(format_name: str, pairs: Mapping[str, str], skipped: str, calls: int) -> Iterator[Item]:
    """Yield the GEMM call in the key-value pairs of a gemm-core log line, and any skip reason."""
    if "allow_tf32" not in pairs or pairs.get("backend") not in BACKEND_MEMORIES:
        raise UnreadableError("it is incomplete")
    by_column = {name: pairs.get(f"{name}_order") == "column" for name in ("a", "b", "out")}
    a_type, d_type = (values.element_type(pairs.get(key)) for key in ("a_type", "out_type"))
    c_type, bias_type = (_optional_type(pairs.get(key)) for key in ("c_type", "bias_type"))
    is_tf32 = a_type == "float32" and pairs["allow_tf32"] == "1"
    problem = values.problem(
        **{key: values.size(pairs.get(key), key) for key in ("m", "n", "k", "batch")},
        **{f"trans_{x}": "N" if by_column[x] == by_column["out"] else "T" for x in "ab"},
        **{f"scale_{x}": _SCALES.get(pairs.get(f"scale_{x}", "")) for x in "ab"},
        a_type=a_type,
        b_type=values.element_type(pairs.get("b_type")),
        c_type=c_type or d_type,
        d_type=d_type,
        compute_type="tf32" if is_tf32 else accumulator_type(a_type),
        with_c=c_type is not None,
        bias=bias_type is not None,
        bias_type=bias_type,
        activation=values.word(pairs.get("activation")) or "none",
        scale_d=pairs.get("scale_out") == "1",
        backend=pairs["backend"],
    )
    yield Call(
        "gemm-core", format_name, problem if by_column["out"] else problem.exchanged(), calls
    )
    if skipped:
        yield Hint("backend-skipped", skipped[:300])


def without_skipped(record: Record) -> tuple[str, str]:
    """Return a log record's text without spaces or its `skipped="..."`, and that quoted text."""
    found = re.search(r'skipped[=:] ?"(.{0,2000})"', record.text[:4096])
    if not found:
        return record.without_spaces.partition("skipped=")[0], ""
    return record.text.replace(found[0], "").replace(" ", ""), found[1]


def trace(record: Record) -> Iterator[Item]:
    """Parse a [Trace] line of gemm-core's log, which records one `matmul` call."""
    text, skipped = without_skipped(record)
    parts = _KEYS.split(text)
    yield from items("trace", dict(zip(parts[1::2], parts[2::2], strict=True)), skipped, 1)


class _Array(NamedTuple):
    dtype: str
    shape: list[int]
    strides: list[int]

    def with_axis(self, index: int) -> "_Array":
        """Insert an axis of length 1, to make a vector a matrix. The index counts from the end."""
        at = len(self.shape) + 1 + index
        shape, strides = self.shape.copy(), self.strides.copy()
        shape.insert(at, 1)
        strides.insert(at, 0)
        return _Array(self.dtype, shape, strides)

    def order(self) -> str:
        (rows, columns), (row_step, column_step) = self.shape[-2:], self.strides[-2:]
        if (columns == 1 or column_step == 1) and (rows == 1 or row_step >= columns):
            return "row"
        fits = (rows == 1 or row_step == 1) and (columns == 1 or column_step >= rows)
        return "column" if fits else "strided"

    def step(self, axis: int) -> int:
        """Return the stride along an axis of the result, counted from the end; 0 if broadcast."""
        return self.strides[axis] if len(self.shape) >= -axis and self.shape[axis] != 1 else 0


def _arrays(text: str) -> dict[str, _Array]:
    arrays = {}
    for name, dtype, shape, strides in _ARRAY.findall(text[:8192]):
        lengths = [values.size(word, "a size") for word in shape.split("x") if shape]
        steps = [values.integer(word, "a stride") or 0 for word in strides.split(",") if strides]
        if len(lengths) == len(steps):
            arrays[name] = _Array(dtype, lengths, steps)
    if not all(name in arrays and arrays[name].shape for name in "ab") or "out" not in arrays:
        raise UnreadableError("an array is missing")
    for name, axis in (("b", -1), ("a", -2)):
        if len(arrays[name].shape) == 1:
            arrays[name], arrays["out"] = (arrays[x].with_axis(axis) for x in (name, "out"))
    if len(arrays["out"].shape) < 2:
        raise UnreadableError("the result has too few axes")
    return arrays


def _rows_and_batch(a: _Array, b: _Array, out: _Array) -> tuple[int, int]:
    """Return m and the batch count. As in the trace, a batch that shares b may fold into m."""
    rows, batch = out.shape[-2], math.prod(out.shape[:-2])
    row_steps = [a.strides[-2], out.strides[-2]]
    for axis in range(-3, -len(out.shape) - 1, -1):
        if (length := out.shape[axis]) <= 1:
            continue
        steps = [a.step(axis), out.step(axis)]
        if rows == 1 and steps[0] >= a.shape[-1] and steps[1] >= out.shape[-1]:
            row_steps = steps
        if b.step(axis) or steps != [step * rows for step in row_steps]:
            break
        rows, batch = rows * length, batch // length
    return rows, batch


def _replay(record: Record) -> Iterator[Item]:
    text = record.text
    if not (backend := re.search(rf"--backend ?({'|'.join(BACKEND_MEMORIES)})\b(?= ?--)", text)):
        return
    if record.is_cut and "--beta" not in text:
        raise UnreadableError("the log ends inside it")
    arrays = _arrays(text)
    a, b, out = arrays["a"], arrays["b"], arrays["out"]
    rows, batch = _rows_and_batch(a, b, out)
    if max(rows, batch) >= 10**19:
        raise UnreadableError("its result has too many elements")
    activation = re.search(r"--activation ?(relu|gelu)", text)
    if "--c-is-out" in text:
        arrays["c"] = out
    pairs = {
        "backend": backend[1],
        **{"m": str(rows), "n": str(out.shape[-1]), "k": str(a.shape[-1]), "batch": str(batch)},
        **{f"{name}_type": array.dtype for name, array in arrays.items()},
        **{f"{name}_order": arrays[name].order() for name in ("a", "b", "out")},
        "activation": activation[1] if activation else "none",
        "scale_out": str(int("scale-out" in arrays)),
        "allow_tf32": str(int("--allow-tf32" in text)),
    }
    for name in "ab":
        scale = arrays.get(f"scale-{name}")
        is_vector = scale and any(scale.step(-1 - axis) for axis in range(len(scale.shape)))
        kind = "vector" if is_vector else "tensor"
        pairs[f"scale_{name}"] = kind if scale else "none"
    yield from items("bench", pairs, "", 1)


REPLAY = Format(
    marker=r"gemm-core replay",
    end=re.compile(r"--alpha=[^=]{1,32}--beta="),
    continuation=values.lines_with(r"(?:^| )--?[a-z]|^[\w:,=.-]{1,200}$"),
    read=_replay,
)
TRACE_WITHOUT_START = Format(
    marker="",
    fragment=r"backend=\w{3,9} m=\d+ n=\d+ k=\d+ batch=",
    end=re.compile(r"skipped=\".{0,2000}\"$|method=|reason="),
    continuation=values.lines_with("="),
    read=lambda record: () if re.search("method=|reason=", record.text) else trace(record),
)
