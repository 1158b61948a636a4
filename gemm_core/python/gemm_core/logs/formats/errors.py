"""Parses errors and warnings, from the libraries and from the programs that call them."""

import re
from collections.abc import Iterator

from gemm_core.logs.records import Activity, Failure, Format, Hint, Item, Record

_LIBRARIES = {
    "cublaslt": "cublaslt",
    "cublas": "cublas",
    "rocblaslt": "hipblaslt",
    "hipblaslt": "hipblaslt",
    "hipblas": "hipblas",
    "rocblas": "rocblas",
    "gemm_core": "gemm-core",
    "validator": "tunableop",
    "on entry to": "cublas",
}
_NAMED = re.compile("|".join(_LIBRARIES), re.IGNORECASE)
_HEADER = re.compile(r"\[(\w+)\]\[\d+\]\[(\w+)\]\[(\w{0,80})\] ?")
_NEXT_STAMP = re.compile(r"\[\d{4}-\d\d-\d\d [\d:]{8}\](?:\[\w{1,12}\]){0,2}$")
# What launchers put before a line: brackets, a time, a process in parentheses, a journal's host.
_PREFIX = re.compile(
    r"(?:\w{3} [ \d]\d [\d:]{8} \S+ \S+: |\[[^\[\]]{0,60}\]:? ?|\([^()]{0,60}pid=[^()]{0,60}\) "
    r"|\d[-\d:.,TZ+ ]{8,40}|[\w.-]{1,40} +\| |[>\s`*])*"
)
_STATUS = re.compile(r"(?i)blas_status_|status(?: code)?[ :=(]{1,3}[1-9]")
_OTHER_STATUS = re.compile(r"(?i)(?:exit(?:ed with)?|http) status|_status_success")
_MAX_LENGTH = 600


def _library(text: str) -> str | None:
    named = [_LIBRARIES[name.lower()] for name in _NAMED.findall(text)]
    # "HIPBLAS_STATUS_... when calling hipblasLtMatmul" is about hipBLASLt.
    return next((name for name in named if name.endswith("lt")), named[0] if named else None)


def _message(text: str) -> str:
    text = _NEXT_STAMP.sub("", text[:_MAX_LENGTH].strip()).strip(" `")
    return re.sub(r"(?<=0[xX])_", "...", text)


def _read_library_message(record: Record) -> Iterator[Item]:
    text = _message(record.raw)
    if header := _HEADER.match(text):
        library = _LIBRARIES[header[1].lower()]
        yield Activity(library)
        if header[2] == "Error":
            yield Failure(library, f"{header[3]}: {text[header.end() :]}")
        elif reason := re.search(r'backend=(\w+) .* reason="(.*)"', text):
            yield Hint("backend-skipped", f"{reason[1]}: {reason[2]}")
    elif text.startswith("Validator"):
        yield Activity("tunableop")
    elif text.startswith("Attempting"):
        yield Hint("unsupported-architecture")
    elif text.startswith("rocBLAS warning"):
        if "falling back to tensile" in text.lower():
            yield Hint("rocblas-fallback")
    else:
        yield Failure(_library(text.partition(":")[0]), text.removesuffix(" for"))


def _read_program_message(record: Record) -> Iterator[Item]:
    prefix = _PREFIX.match(record.raw)
    text = _message(record.raw[prefix.end() if prefix else 0 :])
    if "divisible by 16" in text:
        if re.search(r"mat[12]|scaled_mm|(?i:fp8|float8)", text):
            yield Failure(None, text)
    elif not _STATUS.search(_OTHER_STATUS.sub("", text)):
        return
    elif re.search("blas|gemm|matmul", text, re.IGNORECASE):
        yield Failure(_library(text), text)
    elif re.fullmatch(r"(?i)(?:error|failed|fatal)?[: ]*(?:with )?status[ :=]+\d+\.?", text):
        yield Failure(None, text)


LIBRARY = Format(
    marker=(
        r"\[(?:HIPBLASLT|cublasLt|GEMM_CORE)\]\[\d{1,20}\]\[(?:Error|Hints|Info)\]"
        r"|rocblaslt error|rocBLAS (?:error|warning)|hipBLASL[tT] error|Failed validator"
        r"|Attempting to use hipBLASLt on an? un|On entry to \w{0,6}G[Ee][Mm][Mm]"
        r"|Validator[, ][A-Z]{2}"
    ),
    read=_read_library_message,
)
PROGRAM = Format(
    marker="",
    fragment=(
        r"_STATUS_(?<=BLAS_STATUS_)(?!SUCCESS)|rocblas_status_(?!success)|visible by 16"
        r"|us(?<=[Ss]tatus)(?: code)?[ :=(]{1,3}[1-9]\d?\b"
    ),
    read=_read_program_message,
    reads_line=True,
)
# How Ray, syslog and the journal say that they left lines out.
DROPPED_LINES = Format(
    marker=r"repeated \d+(?:x across cluster| times: \[)|ressed (?<=Suppressed )\d+ messages",
    read=lambda record: [Hint("dropped-lines")],
)
