"""What `gemm-core log` understands: formats, calls that are logged twice, errors and advice."""

import json
import os
from collections import Counter
from pathlib import Path

import log_writers as w
import pytest
from log_writers import G, calls, summary_of

from gemm_core.logs.output import hipblaslt_bench
from gemm_core.logs.scanner import MAX_LINE_BYTES
from gemm_core.logs.summary import read_logs
from gemm_core.shapes import Shape, read_shapes

SAMPLES = Path(
    os.environ.get("GEMM_CORE_SAMPLES", Path(__file__).parent / "../../../shared/samples")
)
HIP, CUDA, BENCH = w.hipblaslt_trace(G()), w.cublaslt_trace(G()), w.hipblaslt_bench(G())
API = f"{w.STAMP}[HIPBLASLT][41][Api][rocblaslt_matmul] A=0x1000 Adesc=0x2000 stream=0"


def only(*lines):
    summary = summary_of(*lines)
    assert (len(summary.gemms), summary.unreadable) == (1, [])
    return summary.gemms[0]


@pytest.mark.parametrize("directory", ["logs", "recorded"])
def test_real_logs_give_the_expected_problems(directory):
    if not (SAMPLES / directory).is_dir():
        pytest.skip("no samples of real logs; GEMM_CORE_SAMPLES names their directory")
    for name, answer in json.loads((SAMPLES / directory / "expected.json").read_text()).items():
        summary, found, expected = read_logs([SAMPLES / directory / name]), Counter(), Counter()
        # rocBLAS's internal log prints no batch count, though the program's is known.
        keys = ["m", "n", "k", "trans_a", "trans_b"]
        if name != "rocblas-layer8.log":
            keys.append("batch")
        for gemm in summary.gemms:
            found[gemm.library, *(getattr(gemm.problem, key) for key in keys)] += gemm.calls
        for gemm in answer["gemms"]:
            expected[answer["library"], *(gemm[key] for key in keys)] += gemm["calls"]
        assert (found, summary.unreadable) == (expected, []), name


@pytest.mark.parametrize(
    ("line", "stated"),
    [
        (
            HIP.replace("DEFAULT", "GELU_AUX_BIAS"),
            {"bias": True, "activation": "gelu", "aux": True},
        ),
        (HIP.replace("DEFAULT", "DGELU_BGRAD"), {"bias": False, "gradient": True}),
        (
            HIP.replace("R_16F", "R_8I", 2).replace("R_16F", "Invalid").replace("E_32F", "E_32I"),
            {"a_type": "int8", "d_type": "int32"},
        ),
        (
            HIP.replace("DEFAULT", "DGELU_BGRADA"),
            {"activation": "none", "aux": False, "gradient": True, "bias_gradient": "a"},
        ),
        (BENCH.replace("--transA", "\u2014transA").replace("-m ", "\u2013m "), {"trans_a": "T"}),
        (w.cublas_block(G()).replace("_t cublasG", "_t __cdecl cublasG"), {"k": 512}),
        (f"{BENCH} --algo_method all --solution_index 5", {"k": 512}),
        (HIP.replace("beta=0", "beta=0.5"), {"with_c": True}),
        (CUDA.replace("beta=0", "beta=?"), {"with_c": None}),
        (
            CUDA.replace(
                "OP_T", "OP_T epilogue=EPILOGUE_BIAS biasPointer=0x7f00aa biasDataType=14"
            ),
            {"bias_type": "bfloat16"},
        ),
        (CUDA.replace("E_32F", "E_32F_FAST_TF32"), {"compute_type": "tf32"}),
        (
            CUDA.replace(
                "OP_T",
                "OP_T aScalePointer=0x7f00aa bScalePointer=0x7f00bb aScaleMode=OUTER_VEC_32F",
            ),
            {"scale_a": "vector", "scale_b": "scalar"},
        ),
        (CUDA.replace("ld=512", "ld=256 order=ORDER_ROW", 1), {"m": 256, "trans_a": "N"}),
        (
            CUDA.replace("] ", " order=ORDER_ROW] ", 5).replace("l order=ORDER_ROW", "l"),
            {"m": 17, "n": 256, "trans_a": "N", "trans_b": "T"},
        ),
        (CUDA.partition("Matmul] ")[2], {"m": 256, "k": 512}),
        (BENCH, {"bias": False, "bias_type": None}),
        (
            BENCH.replace("--scaleA 0", "--scaleA 2 --bias_vector"),
            {"scale_a": "vector", "bias": True},
        ),
        ("hipblaslt-bench -m 1 -n 2 -k 3 --scaleA --scaleB -r f8_r", {"scale_b": "scalar"}),
        (
            "$ ./hipblaslt-bench -m 1 -n 2 -k 3 2>&1 | head -n 9",
            {"k": 3, "n": 2, "a_type": "float16"},
        ),
        (
            "rocblas-bench -f gemm -r d -m 1 -n 2 -k 3 --beta -1",
            {"a_type": "float64", "with_c": True},
        ),
        (w.hipblaslt_profile(G()).replace("M: ", ": M: : "), {"m": 256}),
        (
            "rocblas_zgemm_64,C,N,1,2,3,(1,0),0x10,3,0x20,3,(0,2),0x30,1",
            {"with_c": True, "flops": 48},
        ),
        (
            "rocblas_hgemm_batched,N,T,4,2,3,1,0x10,4,0x20,2,0,0x30,4,12,atomics_allowed",
            {"batch": 12},
        ),
        (w.rocblas_internal(G()), {"batch": None, "a_type": None, "backend": "tensile"}),
        (
            w.cublas_block(G(dtype="float32")).replace("DEFAULT_MATH", "TF32_TENSOR_OP_MATH"),
            {"compute_type": "tf32"},
        ),
        (
            "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e5m2fnuz_BFloat16_TN,"
            "tn_16_8_32_ld_32_32_16_rw_1_bias_Half,Default,inf",
            {"b_type": "float8_e5m2fnuz", "d_type": "bfloat16", "scale_a": "vector", "bias": True},
        ),
        ("GemmAndBiasTunableOp_Half_NT,nt_16_8_32,1219,0.5", {"bias": True, "k": 32}),
        ("GemmTunableOp_c10::complex<float>_NN,nn_1_2_3", {"a_type": "complex64"}),
        (
            "GemmTunableOp_tf32_NN,nn_1_2_3,BLAS_PARAMS: - { function: matmul, M: 1, N: 2, K: 3 }",
            {"a_type": "float32", "compute_type": "tf32"},
        ),
    ],
    ids=range(29),
)
def test_each_detail_of_a_record_is_read(line, stated):
    problem = only(line).problem
    assert {name: getattr(problem, name) for name in stated} == stated


def test_a_grouped_gemm_counts_as_each_of_its_problems():
    summary = summary_of("hipblaslt-bench --grouped_gemm -m 1 -m 4 -n 2 -n 5 -k 3 -k 6 -r f16_r")
    assert [gemm.problem[:3] for gemm in summary.gemms] == [(4, 5, 6), (1, 2, 3)]


def test_the_counts_of_uniq_are_calls():
    assert only(f"     12 {BENCH}", f"      3 {BENCH}").calls == 15
    assert only(f"12000000 {BENCH}", f"      3 {BENCH}").calls == 12_000_003


@pytest.mark.parametrize("prefix", ["{:6}  ", "123456{} "], ids=["cat -n", "process"])
def test_other_numbers_before_a_line_are_not_counts(prefix):
    assert only(*(prefix.format(number) + BENCH for number in (1, 2, 3))).calls == 3


def test_setup_and_other_functions_are_not_calls():
    summary = summary_of(
        w.cublaslt_query(G()),
        API,
        "rocblas_sgemv,N,1,2,1,0x10,1,0x20,1,0,0x30,1,atomics_allowed",
        "rocblas_sgemmt,U,N,N,1,2,1,0x10,1,0x20,1,0,0x30,1,atomics_allowed",
        "./rocblas-bench -f gemv -r f32_r --transposeA N -m 1 -n 2",
        '- { rocblas_function: "rocblas_saxpy", N: 5, call_count: 9 }',
        "bash: hipblaslt-bench: command not found",
        "hipblaslt-bench --yaml my-model.yaml",
        "rm -f gemm; { token_count: 5 } Function: matmul took 3 ms",
        "[server][12][Trace] started",
        "worker exited with status 1; HTTP status 404; CUBLAS_STATUS_SUCCESS",
    )
    assert (summary.gemms, summary.unreadable, summary.errors) == ([], [], [])
    assert summary.answer() == "The log shows no GEMM."


def test_a_type_a_bias_or_a_scale_keeps_problems_apart():
    lines = [BENCH, BENCH.replace("f16_r", "bf16_r"), BENCH.replace("--scaleA 0", "--scaleA 1")]
    lines += [BENCH.replace("--scaleA", "--bias_vector --scaleA")] * 2
    # The trace of the same five calls shows no scales.
    lines += [HIP, HIP, HIP.replace("R_16F", "R_16BF"), *[HIP.replace("DEFAULT", "BIAS")] * 2]
    assert [gemm.calls for gemm in summary_of(*lines).gemms] == [2, 1, 1, 1]


def test_every_scale_and_bias_gradient_keeps_problems_apart():
    flags = ["", "--scaleC", "--scaleD", "--scaleAlpha_vector", "--gradient"]
    flags += [f"--gradient --bias_vector --bias_source {source}" for source in "abd"]
    gemms = summary_of(*(BENCH.replace("--scaleA", f"{flag} --scaleA") for flag in flags)).gemms
    problems = [gemm.problem for gemm in gemms]
    assert len(problems) == len(flags)
    assert [only(hipblaslt_bench(problem)[0]).problem for problem in problems] == problems


def test_a_bias_gradient_in_two_formats_counts_once():
    bench = BENCH.replace("--scaleA", "--gradient --bias_vector --bias_source b --scaleA")
    assert only(HIP.replace("DEFAULT", "DGELU_BGRADB"), bench).calls == 1


def own_trace(backend):
    return (
        f"{w.STAMP}[GEMM_CORE][41][Trace][matmul] backend={backend} m=17 n=256 k=512 batch=1 "
        "a_type=float16 b_type=float16 out_type=float16 a_order=row b_order=column out_order=row "
        "c_type=none bias_type=none activation=none scale_a=none scale_b=none scale_out=0 amax=0 "
        'allow_tf32=0 memory=rocm device=0 alpha=1 beta=0 skipped="hipblaslt: no gfx942 kernels"'
    )


ROC, BLOCK = w.rocblas_trace(G()), w.cublas_block(G())
INNER, FORWARD = w.cublaslt_trace(G(), "cublasLtHSHMatmul"), w.rocblas_internal(G(), "hipblaslt")


@pytest.mark.parametrize(
    ("each_call", "at_exit", "answer"),
    [
        ([HIP, BENCH], [w.hipblaslt_profile, w.hipblaslt_extended], "hipBLASLt ran 3 GEMMs."),
        (
            [ROC, w.rocblas_bench(G()), w.rocblas_internal(G())],
            [w.rocblas_profile],
            "rocBLAS ran 3 GEMMs.",
        ),
        ([ROC, w.rocblas_error(G())], [], "rocBLAS failed on 3 GEMMs."),
        ([ROC, BENCH], [], "hipBLASLt ran 3 GEMMs (all through rocBLAS)."),
        ([ROC, FORWARD], [], "hipBLASLt ran 3 GEMMs (all through rocBLAS)."),
        ([ROC, BENCH, FORWARD, BENCH], [], "hipBLASLt ran 6 GEMMs (3 through rocBLAS)."),
        ([ROC, w.rocblas_internal(G()), HIP], [], "hipBLASLt ran 3 GEMMs and rocBLAS ran 3 GEMMs."),
        ([BLOCK, INNER], [], "cuBLASLt ran 3 GEMMs (all through cuBLAS)."),
        ([BLOCK, CUDA], [], "cuBLASLt ran 3 GEMMs and cuBLAS ran 3 GEMMs."),
        ([ROC, own_trace("rocblas")], [], "rocBLAS ran 3 GEMMs (all through gemm-core)."),
        (
            [BLOCK, INNER, own_trace("cublas")],
            [],
            "cuBLASLt ran 3 GEMMs (all through gemm-core, all through cuBLAS).",
        ),
        ([own_trace("hip")], [], "gemm-core ran 3 GEMMs (back end: hip)."),
        ([w.tunableop_verbose(G()), HIP], [], "hipBLASLt ran 3 GEMMs."),
    ],
    ids=range(13),
)
def test_a_call_counts_once(each_call, at_exit, answer):
    summary = summary_of(*each_call * 3, *(write(G(), 3) for write in at_exit))
    assert summary.answer() == answer
    assert {gemm for _, gemm in calls(summary)} == {G()}


def test_a_logged_linear_layer_becomes_a_shape_in_pytorchs_terms(tmp_path):
    line = BENCH.replace("--ldb 512", "--ldb 640").replace("--scaleA 0", "--scaleA 2 --bias_vector")
    (tmp_path / "log").write_text(line + "\n")
    assert read_shapes([tmp_path / "log"]).shapes == [
        Shape(17, 256, 512, col_b=True, bias=True, dtype_bias="float32", scale_b="vector", ld_a=640)
    ]


def test_what_cannot_be_read_is_shown_with_its_line():
    lines = [HIP, HIP.replace("rows=512", "rows=511", 1), "x" * (MAX_LINE_BYTES + 1) + HIP]
    lines += [ROC.replace(",17,", ",1?,"), HIP[300:], BENCH.partition(" --transA")[0], HIP]
    summary = summary_of(*lines)
    assert calls(summary) == {("hipblaslt", G()): 2}
    assert [(record.line, record.reason) for record in summary.unreadable] == [
        (2, "the sizes do not fit: 256x511 times 512x17 is not 256x17"),
        (3, "the line is longer than 1 MiB"),
        (4, "n is not a number"),
        (5, "Adesc is missing"),
        (6, "it is incomplete"),
    ]


def test_many_errors_are_all_counted_and_few_kept():
    summary = summary_of(*(f"rocBLAS error: case {i}\nrocblas_sgemm,N,N,{i}" for i in range(150)))
    assert (summary.error_count, len(summary.errors)) == (150, 100)
    assert (summary.unreadable_count, len(summary.unreadable)) == (150, 100)


@pytest.mark.parametrize(
    ("lines", "explanation"),
    [
        (["cuBLAS API failed with status 7"], "Status 7 is INVALID_VALUE in cuBLAS"),
        (["hipblasLtMatmul returned status: 7"], "Status 7 is NOT_SUPPORTED in hipBLAS"),
        (["rocblas_sgemm gave status=7"], "perf_degraded in rocBLAS. This is not a failure"),
        ([HIP, "cuBLAS API failed with status 7"], "NOT_SUPPORTED in hipBLAS"),
        ([CUDA, "[rank0]: Error: status 7"], "INVALID_VALUE in cuBLAS"),
        (["status 7"], "7 is INVALID_VALUE in cuBLAS, NOT_SUPPORTED in hipBLAS, perf_degraded"),
        (["RuntimeError: HIPBLAS_STATUS_ALLOC_FAILED when calling"], "out of memory"),
        ([f"{w.STAMP}[cublasLt][4][Error][f] Input batch counts mismatch"], "same count"),
        (
            ["[HIPBLASLT][4][Error][rocblaslt_matrix_layout_set_attribute] invalid buf size=4"],
            "int64_t",
        ),
        (["RuntimeError: mat2 shape (20x96) must be divisible by 16"], "FP8 needs"),
        (
            ["rocBLAS error: Cannot read /x/TensileLibrary.dat for GPU arch : gfx1031"],
            "for gfx1031",
        ),
        ([" ** On entry to SGEMM  parameter number 8 had an illegal value"], "leading dimension"),
    ],
    ids=range(12),
)
def test_errors_are_explained(lines, explanation):
    (error,) = summary_of(*lines).errors
    assert error.line == len(lines)
    assert explanation in error.explanation


QUERY, BATCH = w.cublaslt_query(G()), w.hipblaslt_trace(G(batch=2))
STRIDE = (
    f"{w.STAMP}[cublasLt][4][Api][cublasLtMatrixLayoutSetAttribute] "
    "attr=MATRIX_LAYOUT_STRIDED_BATCH_OFFSET buf=0X7FFE10 sizeInBytes="
)


@pytest.mark.parametrize(
    ("lines", "codes"),
    [
        ([QUERY, CUDA, CUDA, CUDA, HIP, BATCH, STRIDE + "8"], []),
        ([QUERY, CUDA] * 3, ["heuristic-every-call"]),
        ([HIP.replace("79691776", "1048576")], ["tiny-workspace"]),
        ([INNER.replace("33554432", "0")], []),
        (
            ["rocblaslt error: Could not load /x/TensileLibrary_lazy_gfx1201.dat"],
            ["missing-kernels"],
        ),
        ([BATCH.replace("batch_count=2", "batch_count=3", 1)], ["batch-counts"]),
        ([BATCH.replace("stride=131072", "stride=-2147483648")], ["wrapped-stride"]),
        ([STRIDE + "4"], ["stride-size"]),
        ([w.cublaslt_query(G(k=20)).replace("R_16F", "R_8F_E4M3", 2)], ["fp8-alignment"]),
        ([BENCH.replace("--lda 512", "--lda 256")], ["leading-dimension"]),
        ([own_trace("rocblas")], ["backend-skipped"]),
        ([API], ["api-log-only"]),
        ([API, HIP], []),
        ([ROC, w.rocblas_trace(G(k=8)), HIP], ["maybe-forwarded"]),
        ([HIP, BENCH] * 2, []),
        ([HIP, HIP, BENCH], ["formats-differ"]),
        ([f"(Worker pid=7) {ROC} [repeated 7x across cluster]"], ["dropped-lines"]),
        ([f"node7 server[3]: message repeated 9 times: [ {BENCH}]"], ["dropped-lines"]),
        ([HIP, "systemd-journald[4]: Suppressed 812 messages from a.service"], ["dropped-lines"]),
    ],
    ids=range(19),
)
def test_advice_is_given_only_with_evidence(lines, codes):
    assert [advice.code for advice in summary_of(*lines).advice] == codes
