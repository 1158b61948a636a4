"""The benchmark's reports and checks. Nothing here depends on how fast anything is."""

import json

import numpy as np
import pytest

import gemm_core as gc
from gemm_core.bench import cpu
from gemm_core.bench.comparison import Comparison
from gemm_core.cli import main


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.setattr(cpu, "SPIN_SECONDS", 0)

    def run(*sections):

        flags = ["--json", "--rounds=1", "--shrink=32", *(f"--section={s}" for s in sections)]
        return main(["bench", *flags]), json.loads(capsys.readouterr().out)

    return run


def test_the_cpu_and_the_import_are_compared_with_their_peers(run):
    status, report = run("cpu", "startup")
    assert (status, report["skipped"], report["errors"]) == (0, {}, {})
    peers = {row["case"]: row["peer"] for row in report["results"]}
    assert peers["float64 64x64x64"] == "NumPy float64"
    assert peers["int8 8x128x128"] == "float32"
    assert peers["import gemm_core"] == "python alone"


def test_a_wrong_result_fails_the_run(run, monkeypatch):
    monkeypatch.setattr(gc, "matmul", lambda a, b, out: np.matmul(a[:-1], b, out=out[:-1]))
    status, report = run("cpu")
    assert (status, report["results"]) == (1, [])
    assert "float64 on the CPU has a relative error of nan" in report["errors"]["cpu"]


def test_the_gpu_sections_run_or_say_why_not(run):
    status, report = run("libraries", "kernel", "calls")
    assert status == 0
    measured = {row["section"] for row in report["results"]}
    assert measured | set(report["skipped"]) == {"libraries", "kernel", "calls"}
    assert all(report["skipped"].values())


@pytest.mark.parametrize(
    ("target", "verdict"),
    [
        ({}, "0.800x"),
        ({"least_ratio": 0.8}, "meets 0.8x"),
        ({"least_ratio": 0.98}, "MISSES 0.98x"),
        ({"most_extra_us": 2}, "meets +2 us"),
        ({"most_extra_us": 1}, "MISSES +1 us"),
    ],
)
def test_a_comparison_says_whether_it_meets_its_target(target, verdict):
    assert str(Comparison("case", "ours", 10.0, "peer", 8.0, **target)).endswith(verdict)
