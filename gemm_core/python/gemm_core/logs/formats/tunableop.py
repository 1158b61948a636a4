"""Parses the signatures in PyTorch TunableOp's results, untuned lists and verbose output."""

import re
from collections.abc import Iterator

from gemm_core.logs.formats import values
from gemm_core.logs.records import Call, Format, Item, Record, UnreadableError

_SIGNATURE = re.compile(
    r"(?P<op>[A-Za-z]+)TunableOp_(?P<types>[\w:<>]{1,100}?)_[NTC]{2}[,;(]?"
    r"(?P<trans>[ntc]{2})_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_B_(?P<batch>\d+))?"
    r"(?:_ld_(?P<lda>\d+)_(?P<ldb>\d+)_(?P<ldc>\d+))?"
    r"(?:_rw_(?P<rowwise>[01])(?:_bias_(?P<bias>None|B?Float16|Half|[Ff]loat))?)?(?![_\d])"
    r"(?:(?:[,;]|\)->)?(?P<solution>Default|Gemm_[A-Za-z]+_(?:[NT]{2}_)?-?\d+|(?<=,)-?\d+(?=,)))?"
)
_TYPE = re.compile(r"Float[48]_e\dm\d(?:fn_x2|[fnuz]*)|c10::complex<\w+>|[A-Za-z]+\d*(?!\w*::)")


def _read(record: Record) -> Iterator[Item]:
    text = record.without_spaces.replace('"', "")
    if not (found := _SIGNATURE.match(text)):
        raise UnreadableError("it is not a TunableOp signature")
    is_scaled = found["op"] == "ScaledGemm"
    names = _TYPE.findall(found["types"]) or [""]
    types = [values.element_type("float" if name == "tf32" else name) for name in names]
    a_type, b_type, d_type = types if len(types) == 3 else [types[0]] * 3
    has_bias = found["bias"] not in (None, "None")
    scale = {"0": "scalar", "1": "vector"}.get(found["rowwise"]) if is_scaled else "none"
    if ("Batched" in found["op"]) != bool(found["batch"]):
        raise UnreadableError("its batch count is missing")
    problem = values.problem(
        **{key: values.size(found[key], key) for key in "mnk"},
        **{key: values.integer(found[key], key) for key in ("lda", "ldb", "ldc")},
        **{"trans_a": found["trans"][0].upper(), "trans_b": found["trans"][1].upper()},
        **{"a_type": a_type, "b_type": b_type, "scale_a": scale, "scale_b": scale},
        c_type=None if is_scaled and len(types) != 3 else d_type,
        batch=values.size(found["batch"] or "1", "the batch count"),
        compute_type="tf32" if names == ["tf32"] else None,
        bias=has_bias or found["op"] == "GemmAndBias",
        bias_type=values.element_type(found["bias"]) if has_bias else None,
    )
    ends_here = found.end() == len(text) and not found["solution"]
    if ends_here and (record.is_cut or found["ldc"]) and (problem.ldc or 0) < problem.m:
        raise UnreadableError("it is incomplete")
    # Verbose output also names each candidate that it tries, with no arrow before it.
    yield Call("tunableop", "signature", problem, solution=found["solution"])


FORMAT = Format(
    marker=r"Gemm(?:AndBias|StridedBatched)?TunableOp_|ScaledGemmTunableOp_",
    fragment=r"_ld_\d+_\d+_\d",
    end=re.compile(r"\d\)|,(?:Default|Gemm_[\w-]+|-?\d+),"),
    continuation=values.lines_with(
        r"^[\w,(]*(?:_ld_|_rw_|_bias_|[nt]{2}_\d|\d_\d|,Default|,Gemm_|\d\))"
    ),
    read=_read,
)
