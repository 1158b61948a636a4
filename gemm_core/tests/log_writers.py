"""Writes one GEMM in each library's formats, for the tests of the log reader."""

from typing import NamedTuple

from gemm_core.logs.summary import LogReader

LT_TYPES = {"float16": "R_16F", "bfloat16": "R_16BF", "float32": "R_32F"}
BENCH_TYPES = {"float16": "f16_r", "bfloat16": "bf16_r", "float32": "f32_r"}
TORCH_TYPES = {"float16": "Half", "bfloat16": "BFloat16", "float32": "float"}
STAMP = "[2026-03-04 05:06:07]"
POINTER = "0x7f3c2a400000"


class G(NamedTuple):
    m: int = 256
    n: int = 17
    k: int = 512
    batch: int = 1
    ta: str = "T"
    tb: str = "N"
    dtype: str = "float16"

    @property
    def stored(self):
        """The rows and columns of A, B, C and D."""
        a = (self.m, self.k) if self.ta == "N" else (self.k, self.m)
        b = (self.k, self.n) if self.tb == "N" else (self.n, self.k)
        return dict(zip("abcd", (a, b, (self.m, self.n), (self.m, self.n)), strict=True))


def descriptors(g, count, stride, pointer=None):
    batch = f" {count}={g.batch} {stride}={{}}" if g.batch > 1 else ""
    return " ".join(
        (f"{x.upper()}={pointer} " if pointer else "")
        + f"{x.upper()}desc=[type={LT_TYPES[g.dtype]} rows={r} cols={c} ld={r}"
        + f"{batch.format(r * c)}]"
        for x, (r, c) in g.stored.items()
    )


def hipblaslt_trace(g):
    return (
        f"{STAMP}[HIPBLASLT][41][Trace][rocblaslt_matmul] "
        f"{descriptors(g, 'batch_count', 'batch_stride', POINTER)} computeDesc=[computeType="
        f"COMPUTE_32F scaleType=R_32F transA=OP_{g.ta} transB=OP_{g.tb} epilogue=EPILOGUE_DEFAULT "
        f"biasPointer=0x0] workSpace={POINTER} workSpaceSizeInBytes=79691776 alpha=1 beta=0 "
        "stream=0 "
    )


def cublaslt_compute(g):
    ops = "".join(f" trans{x}=OP_T" for x, op in zip("ab", (g.ta, g.tb), strict=True) if op == "T")
    return f"computeDesc=[computeType=COMPUTE_32F scaleType=R_32F{ops}]"


def cublaslt_trace(g, function="cublasLtMatmul"):
    return (
        f"{STAMP}[cublasLt][41][Trace][{function}] "
        f"{descriptors(g, 'batchCount', 'stridedBatchOffset', POINTER.upper())} "
        f"{cublaslt_compute(g)} algo=[algoId=23 tile=MATMUL_TILE_64x64] workSpace=0X0 "
        "workSpaceSizeInBytes=33554432 beta=0 outOfPlace=0 stream=0X0"
    )


def cublaslt_query(g):
    return (
        f"{STAMP}[cublasLt][41][Api][cublasLtMatmulAlgoGetHeuristic] "
        f"{descriptors(g, 'batchCount', 'stridedBatchOffset')} "
        f"preference=[maxWorkspaceSizeinBytes=0] {cublaslt_compute(g)}"
    )


def named_arguments(g):
    values = {f"ld{x}": rows for x, (rows, _) in g.stored.items()}
    values |= {f"stride_{x}": r * c * (g.batch > 1) for x, (r, c) in g.stored.items()}
    values |= {"alpha": "1.000000", "beta": "0.000000", "batch_count": g.batch}
    return values | {f"{x}_type": BENCH_TYPES[g.dtype] for x in "abcd"}


def flags(g, transpose):
    pairs = " ".join(f"--{key} {value}" for key, value in named_arguments(g).items())
    return f"-m {g.m} -n {g.n} -k {g.k} --{transpose}A {g.ta} --{transpose}B {g.tb} {pairs}"


def hipblaslt_bench(g):
    return (
        f"hipblaslt-bench --api_method c {flags(g, 'trans')} --scaleA 0 --scaleB 0 --bias_type "
        "f32_r --compute_type f32_r --algo_method index --solution_index 77 --activation_type none"
    )


def rocblas_bench(g):
    return (
        f"./rocblas-bench -f gemm_strided_batched_ex {flags(g, 'transpose')} --compute_type f32_r "
        "--algo 0 --solution_index 0 --flags 0"
    )


def entries(g):
    pairs = ", ".join(f"{key}: {value}" for key, value in named_arguments(g).items())
    return f"transA: '{g.ta}', transB: '{g.tb}', M: {g.m}, N: {g.n}, K: {g.k}, {pairs}"


def hipblaslt_profile(g, calls=1, more=""):
    return (
        f"- {{ function: matmul, {entries(g)}, scaleA: 0, bias_vector: false, bias_type: f32_r, "
        f"compute_type: c_f32_r, activation_type: none{more}, call_count: {calls} }}"
    )


def hipblaslt_extended(g, calls=1):
    name = "Cijk_Alik_Bljk" + "_MT64x64x32" * 15
    return hipblaslt_profile(g, calls, f", solution_index: 77, solution_Name: {name}")


def rocblas_profile(g, calls=1):
    return (
        f'- {{ rocblas_function: "rocblas_gemm_strided_batched_ex", atomics_mode: atomics_allowed, '
        f'{entries(g)}, compute_type: "f32_r", call_count: {calls} }}'
    )


def rocblas_error(g):
    strides = ", ".join(f"col_stride_{x}: {rows}" for x, (rows, _) in g.stored.items())
    types = ", ".join(f'{x}_type: "{BENCH_TYPES[g.dtype]}"' for x in "abcd")
    return (
        f'rocBLAS error: No Tensile solution found for {{ {types}, compute_type: "f32_r", transA: '
        f"'{g.ta}', transB: '{g.tb}', M: {g.m}, N: {g.n}, K: {g.k}, {strides}, beta: 0, "
        f"batch_count: {g.batch} }}"
    )


def rocblas_trace(g):
    a, b, c, d = (f"{POINTER},{BENCH_TYPES[g.dtype]},{r},{r * c}" for r, c in g.stored.values())
    return (
        f"rocblas_gemm_strided_batched_ex,{g.ta},{g.tb},{g.m},{g.n},{g.k},1,{a},{b},0,{c},{d},"
        f"{g.batch},f32_r,0,0,none,atomics_not_allowed"
    )


def rocblas_internal(g, backend="tensile"):
    a, b, c, d = (f"{POINTER},{rows}" for rows, _ in g.stored.values())
    return (
        f"rocblas_internal,rocblas_gemm_{backend}_backend,{g.ta},{g.tb},{g.m},{g.n},{g.k},1,"
        f"{a},{b},0,{c},{d},atomics_not_allowed"
    )


def cublas_block(g):
    arguments = {"transa": f"CUBLAS_OP_{g.ta}(1)", "transb": f"CUBLAS_OP_{g.tb}(0)"}
    arguments |= {"m": g.m, "n": g.n, "k": g.k}
    for x, (rows, columns) in list(g.stored.items())[:3]:
        arguments[x.upper()] = f"POINTER (IN HEX:0x{POINTER})"
        arguments[f"{x.upper()}type"] = f"CUDA_{LT_TYPES[g.dtype]}(2)"
        arguments |= {f"ld{x}": rows, f"stride{x.upper()}": rows * columns}
    arguments |= {"batchCount": g.batch, "computeType": "CUBLAS_COMPUTE_32F(68)"}
    return "\n".join(
        [
            "I! cuBLAS (v12.4) function cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t, "
            "cublasOperation_t, cublasOperation_t, int, int, int) called:",
            *(f"i!  {name}: type=int; val={value}" for name, value in arguments.items()),
            "i! Time: 2026-03-04T05:06:07 elapsed from start 0.0 minutes or 0.0 seconds",
            "i!Process=41; GPU=0; MathMode=CUBLAS_DEFAULT_MATH",
            "i! COMPILED WITH: GCC",
        ]
    )


def tunableop_untuned(g):
    op, batch = ("GemmStridedBatched", f"_B_{g.batch}") if g.batch > 1 else ("Gemm", "")
    lds = "_".join(str(g.stored[x][0]) for x in "abc")
    return (
        f"{op}TunableOp_{TORCH_TYPES[g.dtype]}_{g.ta}{g.tb},{(g.ta + g.tb).lower()}_"
        f"{g.m}_{g.n}_{g.k}{batch}_ld_{lds}"
    )


def tunableop_result(g):
    return f"{tunableop_untuned(g)},Gemm_Rocblas_-123,0.0125"


def tunableop_verbose(g):
    return "ResultEntry found for {}({}) -> Default,inf".format(*tunableop_untuned(g).split(","))


WRITERS = {
    hipblaslt_trace: "hipblaslt",
    hipblaslt_bench: "hipblaslt",
    hipblaslt_profile: "hipblaslt",
    hipblaslt_extended: "hipblaslt",
    rocblas_trace: "rocblas",
    rocblas_bench: "rocblas",
    rocblas_profile: "rocblas",
    rocblas_error: "rocblas",
    cublaslt_trace: "cublaslt",
    cublas_block: "cublas",
    tunableop_untuned: "tunableop",
    tunableop_result: "tunableop",
    tunableop_verbose: "tunableop",
}


def summary_of(*lines, end="\n", block=1 << 18):
    data = ("\n".join(lines) + end).encode(errors="surrogateescape")
    reader = LogReader()
    reader.read("log", (data[start : start + block] for start in range(0, len(data), block)))
    return reader.summary()


def calls(summary):
    """Return the number of calls for each library and G."""
    found = {}
    for gemm in summary.gemms:
        key = gemm.library, G(*gemm.problem[:7])
        assert key not in found, f"two rows for {key}"
        found[key] = gemm.calls
    return found
