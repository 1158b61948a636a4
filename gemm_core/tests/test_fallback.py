"""Fallback, and `gemm-core info`, with plugins that refuse, fail, exit or hang."""

import json
import os
import subprocess
import sys

import pytest
from scripted import TESTS


@pytest.fixture(scope="module")
def python(stand_ins):
    def run(*arguments, **variables):
        command, environment = (
            [sys.executable, "-B", *arguments],
            {**os.environ, **variables, **stand_ins},
        )
        process = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=120, check=False
        )
        assert process.returncode == 0, process.stderr
        return process

    return run


@pytest.mark.parametrize(
    "scenario",
    [
        "a_refusal_is_remembered_and_a_failure_is_not",
        "each_device_has_its_own_choice",
        "a_refused_launch_costs_one_call",
        "a_failed_launch_is_never_repeated",
        "the_error_lists_every_reason",
        "a_forced_back_end_is_the_only_one",
        "the_variable_restricts_every_path",
        "pytorchs_preference_changes_the_order",
        "the_cache_is_bounded_and_a_plan_outlives_it",
        "many_threads_plan_and_fall_back_at_once",
        "a_fork_loses_only_a_gpu_that_was_used",
    ],
)
def test_each_fallback_scenario_passes(python, scenario):
    assert python(TESTS / "fallback_scenarios.py", scenario).stdout == ""


def test_the_log_and_the_markers_show_a_fallback(python):
    variables = {"GEMM_CORE_LOG_LEVEL": "3", "GEMM_CORE_ENABLE_MARKER": "1"}
    process = python(TESTS / "fallback_scenarios.py", "fall_back_once", **variables)
    problem = "m=2 n=2 k=2 batch=1 a_type=float32 b_type=float32 out_type=float32"
    hint, trace = process.stderr.splitlines()
    assert hint.endswith(f'[Hints][skip] backend=hipblaslt {problem} reason="run refused"')
    assert f"[Trace][matmul] backend=rocblas {problem}" in trace
    assert trace.endswith('skipped="hipblaslt: run refused"')
    ranges = [f"push gemm_core {name} {problem}\npop\n" for name in ("hipblaslt", "rocblas")]
    assert process.stdout == "".join(ranges)


def probed(python, *options, **faults):
    variables = {f"SCRIPT_{backend}": fault for backend, fault in faults.items()}
    return json.loads(python("-m", "gemm_core", "info", "--json", *options, **variables).stdout)


def test_info_survives_aborts_and_exits(python):
    info = probed(python, hipblaslt="open:exit", rocblas="run:abort")
    rows = {row["name"]: row for row in info["backends"]}
    assert rows["hipblaslt"]["reason"] == "the probe exited with status 0: last words"
    assert rows["rocblas"]["reason"] == "the probe was killed by signal 6 (Aborted): last words"
    assert (rows["hipblaslt"]["loaded"], rows["rocblas"]["loaded"]) == (False, True)
    assert [name for name, row in rows.items() if row["available"]] == ["hip", "cpu"]
    assert [device["name"] for device in info["devices"]] == ["Scripted", "CPU"]


def test_info_tries_each_back_end(python):
    info = probed(python, hipblaslt="check:refuse", rocblas="run:fail", hip="run:miscount")
    assert [row["reason"] for row in info["backends"][:3]] == [
        "check refused",
        "a trial GEMM failed: rocblas: run failed",
        "a trial GEMM gave a wrong result",
    ]


def test_info_survives_a_hang(python):
    options = ["info", "--json", "--timeout", "0.5"]
    process = python("-m", "gemm_core", *options, SCRIPT_hip="open:hang", GEMM_CORE_BACKENDS="hip")
    assert [row["reason"] for row in json.loads(process.stdout)["backends"][1:3]] == [
        "not in GEMM_CORE_BACKENDS",
        "the probe gave no answer in 0.5 s",
    ]


def test_brief_info_survives_a_crash(python):
    line = probed(python, "--brief", "--arch=gfx90a", hipblaslt="arch:abort", rocblas="arch:refuse")
    assert line["backend"] == "hip"
    assert line["skipped"]["hipblaslt"].startswith("the probe was killed by signal 6")
    assert line["skipped"]["rocblas"] == "arch refused"


def test_brief_info_follows_pytorchs_preference(python):
    command = ["-m", "gemm_core", "info", "--brief", "--arch=gfx90a"]
    assert python(*command).stdout == "hipblaslt\n"
    assert python(*command, TORCH_BLAS_PREFER_HIPBLASLT="0").stdout == "rocblas\n"


def test_info_names_the_one_device_that_fails(python):
    info = probed(python, hip="devices:two,device1:miscount")
    assert info["backends"][2]["reason"] == "on device 1, a trial GEMM gave a wrong result"
