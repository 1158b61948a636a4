"""Compares `gemm-core log` with `grep -c` on synthetic traces, and reports its peak memory.

Run this with the Python that has gemm-core installed.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

PROBLEMS = 200
PROCESSES = 8
DISTINCT_BYTES = 32 << 20  # a larger log repeats this much generated text


class Call:
    def __init__(self, generator: random.Random, index: int) -> None:
        problem = generator.randrange(PROBLEMS)
        self.m, self.n, self.k = 1024 * (1 + problem % 5), 1 + problem // 5 * 16, 4096
        self.a, self.b, self.c = (f"0x7f{generator.getrandbits(40):010x}" for _ in range(3))
        self.time = datetime(2026, 1, 1) + timedelta(milliseconds=index)
        self.process = 4000 + generator.randrange(PROCESSES)


def lt_trace(call: Call) -> str:
    def layout(rows: int, columns: int) -> str:
        return f"[type=R_16BF rows={rows} cols={columns} ld={rows}]"

    result = layout(call.m, call.n)
    return (
        f"[{call.time:%F %T}][HIPBLASLT][{call.process}][Trace][rocblaslt_matmul] A={call.a} "
        f"Adesc={layout(call.k, call.m)} B={call.b} Bdesc={layout(call.k, call.n)} C={call.c} "
        f"Cdesc={result} D={call.c} Ddesc={result} computeDesc=[computeType=COMPUTE_32F "
        "scaleType=R_32F transA=OP_T transB=OP_N epilogue=EPILOGUE_DEFAULT biasPointer=0x0] "
        f"workSpace={call.b} workSpaceSizeInBytes=79691776 alpha=1 beta=0 stream=0\n"
    )


def in_docker(call: Call) -> str:
    stamp = f"{call.time.isoformat(timespec='microseconds')}Z [rank{call.process % PROCESSES}]: "
    progress = f"{stamp}step {call.time.microsecond} took {call.process} ms, loss {call.a[-4:]}\n"
    return stamp + lt_trace(call) + (progress if call.process == 4000 else "")


def lt_bench(call: Call) -> str:
    return (
        f"hipblaslt-bench --api_method c -m {call.m} -n {call.n} -k {call.k} --lda {call.k} "
        f"--ldb {call.k} --ldc {call.m} --ldd {call.m} --alpha 1.000000 --beta 0.000000 --transA T "
        "--transB N --batch_count 1 --a_type bf16_r --b_type bf16_r --c_type bf16_r --d_type "
        "bf16_r --compute_type f32_r --algo_method index --solution_index 7 "
        "--activation_type none\n"
    )


def rocblas_trace(call: Call) -> str:
    return (
        f"rocblas_gemm_ex,T,N,{call.m},{call.n},{call.k},1,{call.a},bf16_r,{call.k},{call.b},"
        f"bf16_r,{call.k},0,{call.c},bf16_r,{call.m},{call.c},bf16_r,{call.m},f32_r,0,0,none,"
        "atomics_not_allowed\n"
    )


def cublas_block(call: Call) -> str:
    arguments = {"transa": "CUBLAS_OP_T(1)", "transb": "CUBLAS_OP_N(0)", "m": call.m, "n": call.n}
    arguments |= {"k": call.k, "lda": call.k, "ldb": call.k, "ldc": call.m}
    for name, address in zip("ABC", (call.a, call.b, call.c), strict=True):
        arguments[name] = f"POINTER (IN HEX:0x{address})"
    return (
        "I! cuBLAS (v13.1.0) function cublasStatus_t cublasSgemm_v2(cublasHandle_t) called:\n"
        + "".join(f"i!  {name}: type=int; val={value}\n" for name, value in arguments.items())
        + f"i! Time: {call.time:%FT%T} elapsed from start 0 minutes or 0 seconds\n"
        + f"i!Process={call.process}; GPU=0; MathMode=CUBLAS_DEFAULT_MATH\ni! COMPILED WITH: GCC\n"
    )


def wrapped(call: Call) -> str:
    line = lt_trace(call).rstrip()
    return "".join(f"{line[at : at + 120]}\n" for at in range(0, len(line), 120))


def cublas_in_torchrun(call: Call) -> str:
    return "".join(f"[rank0]: {line}\n" for line in cublas_block(call).splitlines())


def rocblas_bench_and_output(call: Call) -> str:
    return (
        f"./rocblas-bench -f gemm -r f32_r --transposeA T --transposeB N -m {call.m} -n {call.n} "
        f"-k {call.k} --alpha 1 --lda {call.k} --ldb {call.k} --beta 0 --ldc {call.m}\n"
    ) + ("step done\n" if call.process == 4000 else "")


# These are read line by line, so they get a fiftieth of the size.
SLOW_TRACES = {
    "hipblaslt-trace-wrapped": (wrapped, "rocblaslt_matmul"),
    "cublas-in-torchrun": (cublas_in_torchrun, "cublasSgemm"),
    "rocblas-bench-and-output": (rocblas_bench_and_output, "rocblas-bench"),
}
TRACES: dict[str, tuple[Callable[[Call], str], str]] = {
    "hipblaslt-trace": (lt_trace, "rocblaslt_matmul"),
    "hipblaslt-trace-in-docker": (in_docker, "rocblaslt_matmul"),
    "hipblaslt-bench": (lt_bench, "hipblaslt-bench"),
    "rocblas-trace": (rocblas_trace, "rocblas_gemm"),
    "cublas": (cublas_block, "cublasSgemm"),
    **SLOW_TRACES,
}


def blocks(record: Callable[[Call], str], size: int) -> Iterator[bytes]:
    generator, text = random.Random(0), bytearray()
    for index in range(size):
        text += record(Call(generator, index)).encode()
        if len(text) >= min(size, DISTINCT_BYTES):
            break
    return iter([bytes(text)] * max(round(size / len(text)), 1))


def timed(command: list[str | Path]) -> tuple[float, str]:
    """Return a command's CPU seconds, which other processes disturb least, and its output."""
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start, output


# The child reports its own peak: the kernel's figure includes the parent's size at the fork.
MEASURED = """
import re, sys
from gemm_core.cli import main
main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def compare(name: str, path: Path, size: int, rounds: int) -> None:
    record, needle = TRACES[name]
    with path.open("wb") as file:
        file.writelines(blocks(record, size // 50 if name in SLOW_TRACES else size))
    grep_seconds, matches = min(timed(["grep", "-c", needle, path]) for _ in range(rounds))
    command: list[str | Path] = [sys.executable, "-c", MEASURED, "log", "--json", path]
    seconds, output = min(timed(command) for _ in range(rounds))
    document, _, peak_kib = output.rstrip().rpartition("\n")
    calls = sum(gemm["calls"] for gemm in json.loads(document)["gemms"])
    if calls != int(matches):
        raise SystemExit(f"{name}: {calls} calls were read, and grep counts {matches}")
    megabytes = path.stat().st_size / 1e6
    print(
        f"{name:<26} {megabytes:6.0f} MB {megabytes / seconds:6.0f} MB/s  grep -c "
        f"{megabytes / grep_seconds:6.0f} MB/s  ratio {grep_seconds / seconds:.3f}  "
        f"peak {int(peak_kib) * 1024 / 1e6:.0f} MB",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--trace", action="append", choices=TRACES, help="repeatable (default: all)"
    )
    parser.add_argument("--megabytes", type=int, default=500, help="log size (default: 500)")
    parser.add_argument("--rounds", type=int, default=3, help="the fastest counts (default: 3)")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as directory:
        for name in arguments.trace or TRACES:
            compare(name, Path(directory, "log"), arguments.megabytes * 10**6, arguments.rounds)


if __name__ == "__main__":
    main()
