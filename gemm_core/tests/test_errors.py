"""The command line reports bad input with status 2, and lets a bug show its traceback."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from tuning_support import User, an_entry, once_is_enough, write_tunings

from gemm_core.cli import main
from gemm_core.tune.tuning_file import Best

pytestmark = once_is_enough
DIGITS = "9" * 5000  # more than Python converts
SIZES = "M: 8, N: 8, K: 8"
SQUARE = "float32:4x4:4,1:16"
REPLAY = f"replay --backend cpu --a {SQUARE} --b {SQUARE} --out"


@pytest.fixture
def error_of(capsys, tmp_path, monkeypatch):
    """Return a function that runs a command which must exit with 2, and returns its message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def run(command):
        with pytest.raises(SystemExit, match="2"):
            main(command.split())
        return capsys.readouterr().err.partition("error: ")[2]

    return run


@pytest.mark.parametrize(
    ("function", "command"),
    [
        ("json.dumps", "info --json"),
        ("json.dumps", "log --json sizes"),
        ("statistics.median", f"{REPLAY} {SQUARE}"),
        ("statistics.median", "bench sizes --device host --rounds 1"),
        ("decimal.Decimal", "bench sizes"),
        ("decimal.Decimal", "tune sizes"),
        ("json.dumps", "merge my.tuning -o new.tuning"),
    ],
)
def test_a_value_error_from_a_bug_shows_its_traceback(tmp_path, function, command):
    (tmp_path / "sizes").write_text("M,N,K\n8,8,8\n")
    write_tunings(tmp_path / "my.tuning", an_entry())
    program = (
        f"import statistics, sys, {function.partition('.')[0]}\n"
        "def bug(*_, **__): raise ValueError('a bug')\n"
        f"{function} = bug\n"
        "from gemm_core.cli import main\n"
        "main(sys.argv[1:])"
    )
    errors = User(tmp_path).python("-c", program, *command.split(), status=1).stderr
    assert "Traceback" in errors
    assert errors.endswith("ValueError: a bug\n")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{REPLAY} float32:4x5:5,1:16", "out has shape (4, 5)"),
        (f"{REPLAY} float32:4xfour:4,1:16", "must be TYPE:SHAPE:STRIDES:ALIGNMENT"),
        (f"{REPLAY} float32:4x4:{10**30},1:16", "not enough memory for out"),
        (f"{REPLAY} {SQUARE} --iters 0", "at least 1"),
        (f"log --top {DIGITS}", "argument --top"),
        (f"bench --rounds {DIGITS}", "argument --rounds"),
        ("tune -m 8 -n 8 -k 8 --budget nan", "must be a positive number"),
        ("tune -m 8 -n 8 -k 8 -dtype_a int8 -dtype_c int8", "no int8 results"),
        ("info --brief --arch \udcff", "can't encode"),
    ],
    ids=lambda text: text[-30:].encode("ascii", "replace").decode(),
)
def test_a_bad_flag_is_reported(error_of, command, message):
    assert message in error_of(command)


@pytest.mark.parametrize("command", ["info", "bench --section cpu", f"{REPLAY} {SQUARE}"])
def test_an_unknown_back_end_in_the_environment_is_reported(error_of, monkeypatch, command):
    monkeypatch.setenv("GEMM_CORE_BACKENDS", "cpu,rocbals")
    assert "GEMM_CORE_BACKENDS names 'rocbals'" in error_of(command)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f'[{{"m": {DIGITS}, "n": 8, "k": 8}}]', "sizes:1: a number has too many digits"),
        (f"- {{{SIZES}, calls: 0x{DIGITS}}}", "sizes:1: a number has too many digits"),
        (f"\n- {{{SIZES}, calls: {DIGITS}}}", "sizes:2: a number has too many digits"),
        ("- M: 8\n  N: 8\n  K: 8\n  day: 2026-13-01", "sizes:1: not valid YAML: month must be"),
        (f'- {{{SIZES}, remark: "\\U00110000"}}', "sizes:1: not valid YAML"),
        (f"M,N,K\n8,8,{DIGITS}", "sizes:2: K: must be a whole number"),
        (
            f"- {{{SIZES}, BLOCK_SIZE_M: '{DIGITS}', BLOCK_SIZE_N: 16, BLOCK_SIZE_K: 16}}",
            "BLOCK_SIZE_M must be from 16 to 1024",
        ),
    ],
    ids=range(7),
)
def test_a_value_that_python_cannot_convert_is_reported(error_of, tmp_path, content, message):
    (tmp_path / "sizes").write_text(content)
    assert message in error_of("export kernel sizes --arch gfx942 -o out")


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("hipblaslt", {"all_libraries": {"hipblaslt": "hipBLASLt new"}}, "hipBLASLt's version"),
        ("rocblas", {"all_libraries": {"rocblas": "rocBLAS 5.x"}}, "'x' for rocBLAS's version"),
        ("tunableop", {"libraries": "hipBLASLt 1"}, "HIP's version"),
        ("rocblas", {"best": {"rocblas": Best("epilogue=fused kernel=x", "", 1)}}, "a solution"),
        ("yaml", {"best": {"triton": Best("64,wide", "", 1)}}, "is not a Triton config"),
        ("kernel", {"best": {"triton": Best("16,16,16", "", 1)}, "code_name": "k"}, "for threads"),
    ],
)
def test_an_entry_from_another_tuner_is_reported(error_of, tmp_path, kind, change, message):
    write_tunings(tmp_path / "my.tuning", an_entry(**change), code={"k": b"code"})
    assert message in error_of(f"export {kind} my.tuning -o out")


def test_a_damaged_row_of_the_journal_is_reported(tmp_path):
    user, command = User(tmp_path), ["tune", "-m8", "-n8", "-k8", "--backend=cpu", "--journal=j"]
    user.command(*command)
    with closing(sqlite3.connect(tmp_path / "j", isolation_level=None)) as journal:
        journal.execute("UPDATE verdicts SET entry = '{'")
    assert "j is damaged; move it away" in user.command(*command, status=2).stderr


def test_a_logged_size_that_python_cannot_print_is_an_unreadable_record(tmp_path, capsys):
    huge = f"float32:{'x'.join(['9' * 19] * 300)}:{','.join('0' * 300)}:16"
    (tmp_path / "log").write_text(f"gemm-core {REPLAY} {huge} --alpha=1 --beta=0\n")
    assert main(["log", str(tmp_path / "log")]) == 0
    assert "its result has too many elements" in capsys.readouterr().out


def test_a_name_that_the_terminal_cannot_encode_is_escaped(tmp_path):
    write_tunings(tmp_path / "my.tuning", an_entry())
    command = [sys.executable, "-m", "gemm_core", "merge", "my.tuning", "-o", "größe"]
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    output = subprocess.check_output(command, cwd=tmp_path, env=environment)
    assert output == b"gr\\xf6\\xdfe has 1 entry\n"
