"""Parses the Trace and Api lines of hipBLASLt and cuBLASLt, with their matrix descriptors."""

import re
from collections.abc import Iterator
from typing import Any

from gemm_core.logs.formats import own_log, values
from gemm_core.logs.records import (
    Activity,
    Call,
    Format,
    Hint,
    Item,
    Problem,
    Query,
    Record,
    UnreadableError,
)

_HEADER = re.compile(r"\[(Trace|Api)\]\[(\w{1,80})\]")
_DESCRIPTOR = re.compile(r"([ABCD]desc|computeDesc)=\[([^\[\]]*)\]")
# Keys begin in lower case, and values have none, but for pointers and one word.
_PAIR = re.compile(r"([a-z][A-Za-z_]{0,40})=(Invalid|0[xX](?:_|0|[1-9a-f])|-?[A-Z0-9_]*)")
# cuBLAS calls cuBLASLt through functions that are named for their types.
_FROM_CUBLAS = re.compile(r"cublasLt[A-Z]{3}Matmul")
# cuBLASLt prints the type of a bias as its number in cudaDataType.
_NUMBERED_TYPES = {"0": "float32", "1": "float64", "2": "float16", "10": "int32", "14": "bfloat16"}
_BIAS_GRADIENTS = ("BGRAD", "BGRADA", "BGRADB")
_FLIPPED = {"N": "T", "T": "N", "C": "N"}

_Pairs = dict[str, str]


def _descriptors(text: str) -> dict[str, _Pairs]:
    # The rest of a wrapped pointer must not be mistaken for the start of the next key.
    text = re.sub(r"(?<==0x)[_0-9a-f]*?(?=[a-d]Scale|bias|epilogue|amax|\])", _short_pointer, text)
    found = {name[0]: dict(_PAIR.findall(body)) for name, body in _DESCRIPTOR.findall(text)}
    for name in "ABDc":
        if name not in found:
            raise UnreadableError(f"{'computeDesc' if name == 'c' else name + 'desc'} is missing")
    return {"C": found["D"]} | found


def _short_pointer(pointer: re.Match[str]) -> str:
    return "_" if pointer[0].strip("0") else "0"


def _batch(layout: _Pairs) -> int:
    return values.size(layout.get("batch_count", layout.get("batchCount", "1")), "the batch count")


def _stride(layout: _Pairs) -> int | None:
    return values.integer(layout.get("batch_stride", layout.get("stridedBatchOffset")), "a stride")


def _scale(compute: _Pairs, operand: str) -> str:
    if compute.get(f"{operand}ScalePointer", "0") in ("0", "0x0", "0X0"):
        return "none"
    mode = compute.get(f"{operand}ScaleMode", "SCALAR")
    if "SCALAR" in mode:
        return "scalar"
    return "vector" if "OUTER" in mode else "block"


def _epilogue(compute: _Pairs) -> dict[str, Any]:
    # hipBLASLt prints BGRADA as DGELU_BGRADA, and BGRADB likewise, though they have no GELU.
    words = re.sub("DGELU_(?=BGRAD[AB])", "", compute.get("epilogue", "")).split("_")
    source = next((word[5:].lower() or "d" for word in words if word in _BIAS_GRADIENTS), "none")
    activation = next((word for word in words if re.fullmatch("D?[A-Z]+LU|SWISH|CLAMP", word)), "")
    return {
        "bias": "BIAS" in words,
        "activation": "sigmoid" if "SIGMOID" in words else activation.lower().lstrip("d") or "none",
        "aux": "AUX" in words or activation.startswith("D"),
        "gradient": any(word.startswith(("BGRAD", "DGELU", "DRELU")) for word in words),
        "bias_gradient": source,
    }


def _problem(library: str, found: dict[str, _Pairs], with_c: bool | None) -> Problem:
    compute = found["c"]
    fields = _epilogue(compute)
    fields["compute_type"] = values.compute_type(compute.get("computeType"))

    def element_type(name: str | None) -> str | None:
        if name == "Invalid":  # hipBLASLt has no name for int32
            return "int32" if fields["compute_type"] == "int32" else None
        return _NUMBERED_TYPES.get(name or "") or values.element_type(name)

    sizes, by_row = {}, {}
    for operand in "abcd":
        layout = found[operand.upper()]
        sizes[operand] = [values.size(layout.get(key), key) for key in ("rows", "cols")]
        by_row[operand] = layout.get("order") == "ORDER_ROW"
        stride = _stride(layout)
        fields[f"{operand}_type"] = element_type(layout.get("type"))
        fields[f"ld{operand}"] = values.integer(layout.get("ld"), "ld")
        fields[f"stride_{operand}"] = None if stride is None or stride < 0 else stride
    for operand in "ab":
        key = f"trans{operand.upper()}"
        op = values.transpose(compute.get(key, compute.get(key.lower(), "N")), key)
        if op != "N":
            sizes[operand].reverse()
        fields[f"trans_{operand}"] = _FLIPPED[op] if by_row[operand] != by_row["d"] else op
        fields[f"scale_{operand}"] = _scale(compute, operand) if library == "cublaslt" else None
    scales = {f"scale_{operand}": _scale(compute, operand) != "none" for operand in "cd"}
    scales["scale_alpha"] = "VECTOR" in compute.get("pointerMode", "")
    fields |= scales if library == "cublaslt" else dict.fromkeys(scales)
    (m, n), k = sizes["d"], sizes["a"][1]
    if (sizes["a"], sizes["b"]) != ([m, k], [k, n]):
        shapes = ("x".join(map(str, sizes[operand])) for operand in "abd")
        raise UnreadableError("the sizes do not fit: {} times {} is not {}".format(*shapes))
    problem = values.problem(
        **fields,
        **{"m": m, "n": n, "k": k, "batch": _batch(found["D"]), "with_c": with_c},
        bias_type=element_type(compute.get("biasType", compute.get("biasDataType"))),
    )
    return problem.exchanged() if by_row["d"] else problem


def _hints(library: str, found: dict[str, _Pairs], problem: Problem) -> Iterator[Hint]:
    counts = {name: _batch(found[name]) for name in "ABCD"}
    if len(set(counts.values())) > 1:
        yield Hint("batch-counts", ", ".join(f"{name} {count}" for name, count in counts.items()))
    if any((_stride(found[name]) or 0) < 0 for name in "ABCD"):
        yield Hint("wrapped-stride")
    if problem.is_fp8 and library == "cublaslt":
        for name in ("lda", "ldb"):
            if (getattr(problem, name) or 0) % 16:
                yield Hint("fp8-alignment", f"{name} is {getattr(problem, name)}")


def _call(library: str, function: str, text: str) -> Iterator[Item]:
    if text.count("Ddesc=[") > 1:
        raise UnreadableError("it is mixed with another call")
    found = _descriptors(text)
    beta = re.search(r"beta=([-+.0-9e]{1,32})(?=stream|outOf)", text)
    workspace = re.search(r"workSpaceSizeInBytes=(\d{1,19})[ab]", text)
    algorithm = re.search(r"algoId=(\d{1,9})", text)
    problem = _problem(library, found, values.is_nonzero(beta and beta[1]))
    yield Call(
        *(library, "trace", problem),
        workspace=int(workspace[1]) if workspace else None,
        solution=algorithm[1] if algorithm else None,
        caller="cublas" if _FROM_CUBLAS.fullmatch(function) else None,
    )
    yield from _hints(library, found, problem)


def _setup(library: str, function: str, text: str) -> Iterator[Item]:
    """Parse an [Api] log line, such as a heuristic query, for advice. It counts as no GEMM."""
    if function in ("cublasLtMatmulAlgoGetHeuristic", "rocblaslt_matmul_algo_get_heuristic"):
        yield Query(library)
        try:
            found = _descriptors(text)
            yield from _hints(library, found, _problem(library, found, None))
        except UnreadableError:
            return  # a query is not a call, and hipBLASLt's has no descriptors
    elif function.lower().endswith("matmul"):
        yield Hint("api-log-only", library)
    elif re.search(r"STRIDED_BATCH_OFFSETbuf=\w{1,20}sizeInBytes=4(?!\d)", text):
        yield Hint("stride-size")


def _read(record: Record) -> Iterator[Item]:
    text = record.without_spaces
    if not (header := _HEADER.match(text)):
        is_foreign = re.match(r"\[Api\]|\[Trace\](?!\[(?:rocblaslt|cublasLt))", text)
        if not is_foreign and "preference=" not in text:
            yield from _call("hipblaslt" if "transA=" in text else "cublaslt", "", text)
        return
    level, function = header.groups()
    if function == "matmul":
        yield from own_log.trace(record) if level == "Trace" else [Activity("gemm-core")]
    elif function.startswith(("cublasLt", "rocblaslt", "hipblasLt")):
        library = "cublaslt" if function.startswith("cublasLt") else "hipblaslt"
        yield Activity(library)
        if level == "Trace" and function.lower().endswith("matmul"):
            yield from _call(library, function, text)
        elif level == "Api":
            yield from _setup(library, function, text)


FORMAT = Format(
    marker=r"\[(?:Trace|Api)\](?=\[(?:rocblaslt|cublasLt))|\[(?<=\d\]\[)(?:Trace|Api)\]",
    fragment=r"Adesc=\[|\[type=R_|\[computeType=",
    end=re.compile(
        r"stream=|skipped=\".{0,2000}\"$"
        r"|^\[Api\]\[(?!cublasLt\w{0,3}MatmulAlgo)\w+\]"
        r"|^\[Api\].*computeDesc=\[[^\[\]]*\]$"
    ),
    continuation=values.lines_with(r"=|^\S{1,80}$"),
    read=_read,
)
