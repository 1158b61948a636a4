"""Measures how the time to read a log or a list of shapes grows on awkward input.

Each input is the start of a record, followed by one piece of text many times. Run this with the
Python that has gemm-core installed. The exit status is 1 if a time grows faster than the length.
"""

import contextlib
import itertools
import tempfile
import time
from pathlib import Path

from gemm_core.shapes import read_shapes

BYTES, FACTOR = 6000, 8  # the longer input still fits one record
NOISE_SECONDS = 0.002
STARTS = [
    *("", "[1][Trace][rocblaslt_matmul] ", "[1][Api][cublasLtMatmulAlgoGetHeuristic] "),
    *("hipblaslt-bench -m 1 ", "hipblaslt-bench -m 1\n", "rocblas-bench -f gemm "),
    *("rocblas_sgemm,", "rocblas_sgemm,N\n", "{ function: matmul, ", "rocBLAS error: "),
    *("I! cuBLAS cublasStatus_t cublasSgemm(", "GemmTunableOp_Half_NN,nn_1_2_", "status 7 "),
    *("gemm-core replay --backend cpu --a ", "[1][Trace][matmul] "),
    *("1", "M,N,K\n", "- {M: 1, N: ", '{"m":'),
]
PIECES = [*' 1a,:-[("\n\\', ", ", "--a", "=0x", "Adesc=[", "_1", "a:", " -m 1", "--lda 1\n", "=\n"]


def seconds(path: Path, text: str) -> float:
    path.write_text(text)
    start = time.process_time()
    with contextlib.suppress(ValueError):
        read_shapes([path])
    return time.process_time() - start


def growth(path: Path, rounds: int, start: str, piece: str) -> float:
    """Return the time for the long input divided by the time for the short one."""
    short, long = (
        min(seconds(path, f"{start}{piece * (size // len(piece))}?\n") for _ in range(rounds))
        for size in (BYTES, BYTES * FACTOR)
    )
    return long / max(short, NOISE_SECONDS)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        path, inputs = Path(directory, "input"), list(itertools.product(STARTS, PIECES))
        suspects = sorted(inputs, key=lambda case: growth(path, 1, *case))[-10:]
        worst, start, piece = max((growth(path, 5, *case), *case) for case in suspects)
    print(
        f"{len(inputs)} inputs; {FACTOR} times the length takes at most {worst:.1f} times as long"
    )
    if worst > 2 * FACTOR:
        raise SystemExit(f"too slow: {start!r} and many of {piece!r}")


if __name__ == "__main__":
    main()
