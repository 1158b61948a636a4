"""The log's layers and file, and the replay of its bench lines."""

import json
import os
import re
import subprocess
import sys

import pytest

from gemm_core.cli import main

# Without NumPy, whose import would be most of these tests' time.
CALLS = """
import gemm_core as gc
from gemm_core._device import Buffer
from gemm_core._device import Device
a, out = (Buffer(Device(0, 0), "float32", [2, 2], [2, 1]) for _ in range(2))
for _ in range(3):
    gc.matmul(a, a, out=out, activation="relu")
try:
    gc.matmul(a, a, out=a)
except ValueError:
    pass
"""
PREFIX = re.compile(r"\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\]\[GEMM_CORE\]\[\d+\]\[(\w+)\]\[\w+\] ")


def log_of(*command, **settings):
    variables = {f"GEMM_CORE_LOG_{name.upper()}": str(value) for name, value in settings.items()}
    process = subprocess.run(
        [sys.executable, *(command or ["-c", CALLS])],
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        check=True,
    )
    return process.stderr.splitlines()


@pytest.mark.parametrize(
    ("settings", "layers"),
    [
        ({}, ""),
        ({"level": 1}, "Error"),
        ({"level": 2}, "Error Trace"),
        ({"level": 4}, "Error Trace Info"),
        ({"level": 5, "mask": 32}, "Error Trace Info Api"),
        ({"level": 0, "mask": 2}, ""),
        ({"mask": 18}, "Trace Api"),
    ],
)
def test_levels_and_masks_select_the_layers(settings, layers):
    assert {PREFIX.match(line)[1] for line in log_of(**settings)} == set(layers.split())


def test_each_call_and_each_error_gets_a_line():
    *traces, error = log_of(level=2)
    assert len(traces) == 3
    assert "] backend=cpu m=2 n=2 k=2 batch=1 a_type=float32" in traces[0]
    assert error.endswith("[Error][gemm_core_matmul] out must not overlap a")


@pytest.mark.parametrize(("mask", "end"), [(64, "device: 0"), (128, 'skipped: ""')])
def test_the_profile_is_written_at_exit(mask, end):
    (line,) = log_of(mask=mask)
    assert line.startswith("- { function: matmul, backend: cpu, m: 2, n: 2, k: 2, batch: 1, ")
    assert line.endswith(f"{end}, call_count: 3 }}")


def test_each_process_has_its_own_file_and_profile(tmp_path):
    fork = "import os\nprint(end='') if os.fork() and os.wait() else gc.matmul(a, a, out=out)"
    assert log_of("-W", "ignore", "-c", CALLS + fork, mask=64, file=tmp_path / "log.%i") == []
    counts = [re.findall(r"call_count: (\d+)", file.read_text()) for file in tmp_path.iterdir()]
    assert sorted(counts) == [["1"], ["3"]]
    assert all(file.suffix[1:].isdecimal() for file in tmp_path.iterdir())


def test_bad_settings_are_reported_and_stop_nothing(tmp_path):
    level, file, error = log_of(level="loud", mask=1, file=tmp_path / "absent/log")
    assert "GEMM_CORE_LOG_LEVEL=loud, which must be a whole number" in level
    assert "absent/log cannot be opened: No such file" in file
    assert error.endswith("out must not overlap a")


def test_a_bench_line_replays_its_own_call():
    program = """
import gemm_core as gc, ml_dtypes, numpy as np
a = np.ones((2, 4, 7), ml_dtypes.float8_e4m3fn)[:, ::-1, 1:]
out, one = np.ones((2, 4, 5), np.float16), np.ones((), np.float32)
gc.matmul(a, np.ones((5, 6), a.dtype).T, c=out, out=out, alpha=-1e-7, beta=0.1, bias=out[0, 0] + 1,
          activation="gelu", scale_a=np.ones(4, np.float32), scale_out=one, amax=one.copy())
"""
    (line,) = log_of("-c", program, mask=32)
    assert line.startswith(
        "gemm-core replay --backend cpu --device 0 --a float8_e4m3fn:2x4x6:28,-7"
    )
    assert set(log_of("-m", "gemm_core", *line.split()[1:], "--iters=1", mask=32)) == {line}


def test_replay_runs_on_each_back_end(each_backend, capsys):
    layouts = [f"--{name}=float32:16x16:16,1:256" for name in ("a", "b", "out")]
    assert main(["replay", "--backend", each_backend.backend, *layouts, "--iters=1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["gflops"] > 0


def test_replay_names_a_bad_layout(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["replay", "--backend", "cpu", "--a", "float32:2x2:2:8"])
    assert "--a: must be TYPE:SHAPE:STRIDES:ALIGNMENT" in capsys.readouterr().err
