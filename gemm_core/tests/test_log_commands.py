"""`gemm-core log`, `trace`, and `bench` on a file, as their users run them."""

import csv
import gzip
import io
import json
import lzma
import shlex
import shutil
import subprocess
import sys

import log_writers as w
import numpy as np
import pytest
from log_writers import G

import gemm_core as gc
from gemm_core._constants import HOST
from gemm_core._device import Device
from gemm_core._terminal import ReadProgress
from gemm_core.bench.files import SpotCheck
from gemm_core.cli import main
from gemm_core.shapes import Shape, operands, read_shapes

BIASED = w.hipblaslt_trace(G()).replace("DEFAULT", "RELU_BIAS")
LOG = "\n".join([BIASED] * 3 + [w.rocblas_trace(G(8, 4, 16, 2, "N", "T", "float32")), ""]).encode()
ANSWER = "hipBLASLt ran 3 GEMMs and rocBLAS ran 1 GEMM."
SHAPES = [
    Shape(17, 256, 512, col_b=True, bias=True, activation="relu"),
    Shape(4, 8, 16, 2, "float32", "float32", "float32", col_a=True),
]


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, log=LOG, expect=0):
        (tmp_path / "run.log").write_bytes(log)
        try:
            status = main(words)
        except SystemExit as stop:
            status = stop.code
        printed = capfd.readouterr()
        assert status == expect, printed.err
        return printed

    return run


def test_the_answer_comes_first_and_then_the_table(run):
    lines = run("log", "run.log").out.splitlines()
    assert lines[0] == ANSWER
    assert "rocblaslt_matmul is hipBLASLt's internal name" in lines[1]
    assert " ".join(lines[4].split()) == (
        "100.0% 3 hipBLASLt TN 256 x 17 x 512 f16 [17,512] @ [256,512].T bias relu"
    )
    assert "[2,16,4].mT @ [2,16,8]" in lines[5]
    assert "and 1 more problem" in run("log", "--top=1", "run.log").out


def test_a_log_with_no_gemm_names_the_variable(run):
    lines = run("log", "run.log", log=b"rocblas_create_handle,atomics_allowed\n").out.splitlines()
    assert lines[0] == "The log shows no GEMM."
    assert lines[3].split() == ["rocBLAS", "ROCBLAS_LAYER=9"]


@pytest.mark.parametrize(
    "stored",
    [
        gzip.compress(LOG[:700]) + gzip.compress(LOG[700:]),
        lzma.compress(LOG),
        LOG.decode().encode("utf-16"),
        LOG.decode().encode("utf-16-be"),
        gzip.compress(LOG.decode().replace("\n", "\r\n").encode("utf-16")),
    ],
    ids=range(5),
)
def test_compressed_and_utf16_logs_give_the_same_summary(run, stored):
    assert run("log", "run.log", log=stored).out == run("log", "run.log").out


# One frame with one raw block, which needs no compressor.
ZSTD = b"\x28\xb5\x2f\xfd\x00\x50" + (len(LOG) << 3 | 1).to_bytes(3, "little") + LOG


@pytest.mark.parametrize("decoder", ["zstandard", "program", None])
def test_zstd_is_read_with_any_available_decoder(run, monkeypatch, decoder):
    monkeypatch.setitem(sys.modules, "compression.zstd", None)
    if decoder == "zstandard":
        pytest.importorskip(decoder)
    else:
        monkeypatch.setitem(sys.modules, "zstandard", None)
    if decoder is None:
        monkeypatch.setenv("PATH", "")
        assert "install zstandard or the zstd" in run("log", "run.log", log=ZSTD, expect=2).err
        return
    if decoder == "program" and not shutil.which("zstd"):
        pytest.skip("no zstd program")
    printed = run("log", "run.log", log=ZSTD + ZSTD[:20]).out
    assert printed.startswith(ANSWER)
    assert "ends early" in printed


def test_standard_input_and_directories_are_read(run, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(LOG))))
    assert run("log").out.startswith(ANSWER)
    for directory in ("rank1", ".hidden"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "stderr.log").write_bytes(LOG)
    assert run("log", ".", "run.log").out.startswith("hipBLASLt ran 6 GEMMs and rocBLAS ran 2")


def test_bad_arguments_are_refused(run, tmp_path):
    assert "absent: No such file" in run("log", "absent", expect=2).err
    assert "would overwrite" in run("log", "run.log", "-o", "./run.log", expect=2).err
    assert (tmp_path / "run.log").read_bytes() == LOG
    assert "give a command" in run("trace", "--", expect=2).err
    assert "needs an empty directory" in run("trace", "--keep=.", "true", expect=2).err
    assert "No such file" in run("trace", "--", "./absent", expect=127).err
    assert "found no GEMM" in run("bench", "run.log", log=b"hello\n", expect=2).err
    assert "the devices are" in run("bench", "run.log", "--device=tpu", expect=2).err


def test_progress_goes_to_standard_error(run, monkeypatch):
    monkeypatch.setattr(ReadProgress, "FIRST_SECONDS", 0)
    printed = run("log", "--json", "run.log")
    assert "(100%)" in printed.err
    assert json.loads(printed.out)["libraries"] == {"hipblaslt": 3, "rocblas": 1}


@pytest.mark.parametrize("flag", ["--json", "--csv", "--shapes", "--hipblaslt-bench"])
def test_each_export_reads_back_as_the_log_does(run, flag):
    run("log", "run.log", flag, "-o", "export")
    assert read_shapes(["export"]).shapes == read_shapes(["run.log"]).shapes == SHAPES


def test_a_rocblas_command_says_what_it_lacks(run):
    first, second = run("log", "run.log", "--rocblas-bench").out.splitlines()
    assert first.endswith("# 3 calls, without bias and relu")
    assert w.calls(w.summary_of(second)) == {("rocblas", G(8, 4, 16, 2, "N", "T", "float32")): 1}


def test_text_from_a_log_cannot_control_a_terminal_shell_or_spreadsheet(run):
    log = "\n".join(
        [
            "rocBLAS error: \x1b]0;title\x07 \x9b2J \u202eagain",
            w.hipblaslt_profile(G(), more=", solution_index: =1+1, kernel_name: @SUM(A1)"),
            w.hipblaslt_bench(G(k=8)).replace("--a_type f16_r", "--a_type $(reboot)"),
            "",
        ]
    ).encode()
    printed = run("log", "run.log", log=log).out
    assert printed.replace("\n", "").isprintable()
    assert r"\x1b]0;title\x07 \x9b2J \u202eagain" in printed
    (row,) = csv.DictReader(io.StringIO(run("log", "--csv", "run.log", log=log).out))
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in row.values())
    commands = run("log", "--hipblaslt-bench", "run.log", log=log)
    words = commands.out.partition("#")[0].split()
    assert list(map(shlex.quote, words)) == words
    assert "run.log:3: not read" in commands.err


PROGRAM = """
import gemm_core as gc
from gemm_core._device import Buffer
from gemm_core._device import Device
def array(shape, strides, dtype="float32"):
    return Buffer(Device(0, 0), dtype, shape, strides)
w, bias = array([8, 6], [1, 8]), array([6], [1])
for _ in range(2):
    gc.matmul(array([4, 8], [8, 1]), w, out=array([4, 6], [6, 1]), bias=bias, activation="gelu")
gc.matmul(array([2, 3, 5, 8], [120, 40, 8, 1]), w, out=array([2, 3, 5, 6], [90, 30, 6, 1]))
gc.matmul(array([3, 1, 8], [8, 8, 1]), w, out=array([3, 1, 6], [6, 6, 1]), scale_b=bias)
by_column = array([2, 7, 6], [42, 1, 7])
gc.matmul(array([2, 7, 8], [56, 8, 1]), array([2, 8, 6], [48, 6, 1]), out=by_column)
gc.matmul(array([9, 8], [8, 1]), array([8], [1]), out=array([9], [1]))
"""


def test_all_of_our_own_formats_agree(monkeypatch):
    monkeypatch.delenv("GEMM_CORE_LOG_LEVEL", raising=False)
    monkeypatch.setenv("GEMM_CORE_LOG_MASK", "255")
    log = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True).stderr
    summary = w.summary_of(log)
    assert {gemm.problem[:6]: (gemm.calls, sorted(gemm.formats)) for gemm in summary.gemms} == {
        problem: (calls, ["bench", "profile", "trace"])
        for problem, calls in {
            (6, 4, 8, 1, "T", "N"): 2,
            (6, 30, 8, 1, "T", "N"): 1,
            (6, 3, 8, 1, "T", "N"): 1,
            (7, 6, 8, 2, "T", "T"): 1,
            (1, 9, 8, 1, "N", "N"): 1,
        }.items()
    }


def test_trace_sets_the_variables_and_passes_output_and_status_on(run, monkeypatch, tmp_path):
    monkeypatch.setenv("GEMM_CORE_LOG_LEVEL", "0")
    (tmp_path / "program.py").write_text(PROGRAM)
    # Each rocBLAS process opens the one path as if it were alone.
    write = f'echo {w.rocblas_trace(G())} > "$ROCBLAS_LOG_TRACE_PATH"'
    script = f'"$0" program.py; {write}; {write}; echo out; echo cuBLAS status 15 >&2; exit 3'
    printed = run(
        "trace", "--json", "--keep=kept", "--", "sh", "-c", script, sys.executable, expect=3
    )
    report = json.loads(printed.out)
    assert report["libraries"] == {"gemm-core": 6, "rocblas": 2}
    assert [error["message"] for error in report["errors"]] == ["cuBLAS status 15"]
    assert {"out", "cuBLAS status 15"} <= set(printed.err.splitlines())
    assert json.loads(run("log", "--json", "kept").out)["gemms"] == report["gemms"]


def test_trace_summarizes_a_program_that_was_killed(run):
    script = f"echo {w.rocblas_trace(G())} > $ROCBLAS_LOG_TRACE_PATH; kill -KILL $$"
    assert run("trace", "sh", "-c", script, expect=137).out.startswith("rocBLAS ran 1 GEMM.")


def test_bench_times_the_problems_of_a_log(run):
    huge = w.rocblas_trace(G(10**7, 10**7, 8)).encode()
    report = json.loads(run("bench", "run.log", "--json", "--rounds=1", log=LOG + huge).out)
    too_large, *timed = report["results"]
    assert (too_large["us"], report["errors"]) == ({}, {})
    assert [row["case"] for row in timed] == list(map(str, SHAPES))
    total = sum(row["shape"]["calls"] * row["us"][row["chosen"]] for row in timed)
    assert report["total_us"] == pytest.approx(total)


def test_bench_leaves_out_a_problem_with_a_negative_stride(run):
    log = LOG + w.rocblas_trace(G(4, 4, 4, 2)).replace(",4,16,", ",4,-16,", 1).encode()
    printed = run("bench", "run.log", "--rounds=1", log=log)
    assert "4 x 4 x 4: a shape cannot have a negative batch stride" in printed.err


def test_bench_does_not_time_a_wrong_result(run, monkeypatch):
    plan = gc.plan
    monkeypatch.setattr(gc, "plan", lambda **call: plan(**call, alpha=1.5))
    printed = run("bench", "run.log", "--device=host", "--rounds=1", expect=1)
    assert printed.out.count("WRONG") == 2


@pytest.mark.parametrize(
    "types",
    [
        ("float64", "float64", "float64"),
        ("bfloat16", "bfloat16", "bfloat16"),
        ("int8", "int8", "int32"),
        ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fn"),
        ("float8_e4m3fnuz", "float8_e5m2fnuz", "float16"),
    ],
    ids=lambda types: types[0],
)
def test_the_spot_check_tells_right_from_wrong(types):
    scales = {"scale_a": "vector", "activation": "gelu"} if "float8" in types[0] else {}
    shape = Shape(5, 7, 33, 2, *types, col_a=True, bias=True, with_c=True, ld_d=9, **scales)
    call, check = operands(shape, Device(HOST, 0)), SpotCheck(shape)
    gc.matmul(**call)
    assert check.mismatch(call["out"].read()) is None
    assert check.mismatch(np.roll(np.frombuffer(call["out"].read(), np.uint8), 8).tobytes())
