"""Parses `hipblaslt-bench` and `rocblas-bench` commands, both logged and typed by hand."""

import re
from collections.abc import Iterator

from gemm_core.logs.formats import values
from gemm_core.logs.records import Activity, Call, Format, Item, Record, UnreadableError

_SWITCHES = (
    *("bias_vector", "scaleC", "scaleD", "scaleAlpha_vector", "gradient", "use_e", "grouped_gemm"),
)
_OPTIONS = (
    *("sizem", "sizen", "sizek", "batch_count", "transA", "transB", "transposeA", "transposeB"),
    *("lda", "ldb", "ldc", "ldd", "stride_a", "stride_b", "stride_c", "stride_d", "beta", "betai"),
    *("alpha", "alphai", "bias_source"),
    *("a_type", "b_type", "c_type", "d_type", "bias_type", "precision", "compute_type"),
    *("scaleA", "scaleB", "activation_type", "function", "api_method"),
    *("algo", "algo_method", "solution_index"),
)
_SYNONYMS = {
    **{"sizem": "m", "sizen": "n", "sizek": "k", "r": "precision", "f": "function"},
    **{"transposea": "transa", "transposeb": "transb"},
}
_LONG = "|".join(sorted([*_SWITCHES, *_OPTIONS], key=len, reverse=True))
# A line break may have replaced the space before a flag, or the one before its value.
_SHORT = r"(?<![-\w]-)[mnkrf]|(?<!--)(?:[mnk](?= ?\d)|f(?= ?gemm)|r(?= ?\w{2,12}_[rc]))"
_FLAG = re.compile(rf"(?:--({_LONG})|-({_SHORT}))[ =]*((?:-(?=\d))?[\w.+]*(?:(?<=\de)-\d+)?)")
_WITH_FLAGS = re.compile(r"(?:^|[ \d])--?[a-zA-Z]\w*[ =]|^--?\w|--[a-z]\w*$")
_HIPBLASLT_END = re.compile(r"--solution_index-?\d+--activation_type(?:none|relu|gelu|swish|clamp)")
_HIPBLASLT_START = re.compile(r"hipblaslt-bench(?:--api_method[a-z]+)?-m\d+-n\d+-k\d+--l")
_SHELL = re.compile(r" (?:\d?>|[|;&#<])")
_TWO_WORDS = re.compile(r" [^\s-]+ +[^\s-]")
# People append these to a logged command, to try other kernels.
_REPEATABLE = {"algo", "algo_method", "solution_index", "api_method"}


def _command(record: Record) -> str:
    """Return a logged bench command, without any shell syntax or other output that follows it."""
    text = _SHELL.split(record.text.replace('"', "").replace("'", ""), maxsplit=1)[0]
    first = _FLAG.search(text)
    if not first or not (words := _TWO_WORDS.search(text, first.start())):
        return text
    command = text[: words.end() - 1].rstrip()
    is_whole = any(kind.end.search(command.replace(" ", "")) for kind in (HIPBLASLT, ROCBLAS))
    if _FLAG.search(text, len(command)) and not is_whole:
        raise UnreadableError("it is mixed with other output")
    return command


def _flags(record: Record) -> dict[str, list[str]]:
    text = _command(record)
    _, dashes, last = text.rpartition("--")
    is_switch = last in (*_SWITCHES, "scaleA", "scaleB")  # the scales once took no value
    is_unfinished = not is_switch and any(x.startswith(last) for x in (*_SWITCHES, *_OPTIONS))
    if dashes and is_unfinished and not _HIPBLASLT_END.search(record.without_spaces):
        raise UnreadableError("it ends inside a flag")
    flags: dict[str, list[str]] = {}
    for long, short, value in _FLAG.findall(text):
        name = (long or short).lower()
        if long in _SWITCHES or (name in ("scalea", "scaleb") and not value.isdigit()):
            value = "1"
        flags.setdefault(_SYNONYMS.get(name, name), []).append(value)
    return flags


def _problems(flags: dict[str, list[str]], is_cut: bool, *needed: str) -> Iterator[dict[str, str]]:
    """Yield the flag values of each GEMM in a bench command. A grouped GEMM repeats its flags."""
    if is_cut and not flags.keys() & {"compute_type", "precision"}:
        raise UnreadableError("it is incomplete")
    if is_cut and not all(name in flags for name in needed):
        raise UnreadableError("the log ends inside it")
    differ = any(len(set(given)) > 1 for name, given in flags.items() if name not in _REPEATABLE)
    if (differ or len(flags.get("transa", ())) > 1) and "grouped_gemm" not in flags:
        raise UnreadableError("it is mixed with another call")
    count = len(flags.get("m", [""])) if "grouped_gemm" in flags else 1
    for index in range(count):
        chosen = {
            name: given[index if len(given) == count else -1] for name, given in flags.items()
        }
        yield {"transa": "N", "transb": "N", "beta": "0"} | chosen


def _hipblaslt(record: Record) -> Iterator[Item]:
    flags = _flags(record)
    if not flags.keys() & {"m", "n", "k", "api_method"}:
        return
    # A typed command may omit its types. One that starts like a logged one has been cut short.
    is_logged = "api_method" in flags and ("lda" in flags or "a_type" not in flags)
    is_logged |= bool(_HIPBLASLT_START.match(record.without_spaces))
    if is_logged and not flags.keys() & {"compute_type", "precision"}:
        raise UnreadableError("it is incomplete")
    needed = ["activation_type"] if "api_method" in flags else []
    for arguments in _problems(flags, record.is_cut, *needed):
        precision = values.element_type(arguments.get("precision", "f16_r"))
        problem = values.problem_of({"compute_type": "f32_r"} | arguments, precision)
        yield Call("hipblaslt", "bench", problem, solution=values.solution_of(arguments))


def _rocblas(record: Record) -> Iterator[Item]:
    flags = _flags(record)
    name = flags.get("function", [""])[-1]
    if not (function := values.ROCBLAS_GEMM.fullmatch(name)):
        if name.startswith("gemm" if record.is_cut else "gemm_"):
            raise UnreadableError("its function is cut or unknown")
        if name:
            yield Activity("rocblas")
        return
    needed = ["ldc", "batch_count"] if function["batched"] else ["ldc"]
    if function["ex"] and "precision" not in flags:
        needed.append("compute_type")
    # A typed command may omit all of these. One that has other details has been cut short.
    is_detailed = {"alpha", "lda"} <= flags.keys()
    lacks_types = function["ex"] and not flags.keys() & {"precision", "b_type"}
    lacks_batch = function["batched"] and "batch_count" not in flags
    if lacks_types or lacks_batch or (is_detailed and not all(name in flags for name in needed)):
        raise UnreadableError("it is incomplete")
    for arguments in _problems(flags, record.is_cut, *needed):
        precision = arguments.get("precision", "s")
        dtype = values.PRECISIONS.get(precision) or values.element_type(precision)
        problem = values.problem_of(arguments, dtype)
        yield Call("rocblas", "bench", problem, solution=values.solution_of(arguments))


def _without_start(record: Record) -> Iterator[Item]:
    raise UnreadableError("its start is missing")


def _continuation(text: str, line: str) -> str | None:
    if re.search(r"(?:--\w*| -[a-z]?)$", text[-40:]):
        return line
    if not _WITH_FLAGS.search(line):
        return None
    # A flag that this command already has marks another program's command, such as `mpirun -n 8`.
    old, new = ({flag[:2] for flag in _FLAG.findall(part[:2000])} for part in (text, line))
    is_cut_flag = line.rpartition("--")[2].isidentifier()  # --algo, of --algo_method
    return line if is_cut_flag or "--grouped" in text or not old & new else None


HIPBLASLT = Format(
    marker=r"hipblaslt-bench",
    fragment=r"--api_method",
    end=_HIPBLASLT_END,
    continuation=_continuation,
    read=_hipblaslt,
)
ROCBLAS = Format(
    marker=r"rocblas-bench",
    fragment=r"-f gemm\w* (?:-r |--transposeA)",
    end=re.compile(r"--solution_index-?\d+--flags\d|--atomics_(?:not_)?allowed$"),
    continuation=_continuation,
    read=_rocblas,
)
WITHOUT_START = HIPBLASLT._replace(
    marker="", fragment=r"--trans(?:pose)?B [NTC]|--a_type \w+_[rc]", read=_without_start
)
