"""The tuner, the Triton kernel and its export, on a GPU."""

import ctypes
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from gpu_support import OWN_KERNEL, Graph, needs_hardware, new_stream
from tuning_support import User, float32

import gemm_core as gc
from gemm_core._constants import BACKEND_MEMORIES
from gemm_core._device import Buffer, Device
from gemm_core.shapes import Shape, operands
from gemm_core.tune import c_api
from gemm_core.tune.candidates import Candidate
from gemm_core.tune.reference import Reference
from gemm_core.tune.triton_compiler import triton_version
from gemm_core.tune.triton_config import Config
from gemm_core.tune.tuning_file import read_tunings

needs_triton = pytest.mark.skipif(not triton_version(), reason="Triton is not installed")
FP8 = {"dtype_a": "float8_e4m3fn", "dtype_b": "float8_e4m3fn", "dtype_d": "bfloat16", "col_b": True}
BF16 = dict.fromkeys(["dtype_a", "dtype_b", "dtype_d"], "bfloat16")
SHAPES = [
    Shape(17, 160, 512, col_b=True),
    Shape(131, 77, 203),
    Shape(144, 136, 264, batch=3, col_a=True, bias=True, activation="gelu", with_c=True),
    Shape(
        70,
        96,
        256,
        **BF16,
        col_a=True,
        col_b=True,
        ld_a=72,
        ld_d=104,
        dtype_bias="float32",
        bias=True,
    ),
    Shape(1, 96, 256, batch=5, col_a=True, stride_b=0, scale_a="vector"),
    Shape(33, 96, 256, batch=2, stride_b=0, dtype_d="float32"),
    float32(130, 144, 300, col_b=True, bias=True, activation="relu"),
    float32(64, 64, 256, col_b=True, allow_tf32=True),
    Shape(80, 96, 256, batch=2, **FP8, scale_a="scalar", scale_b="scalar"),
    Shape(80, 96, 256, **FP8, scale_a="vector", scale_b="vector", bias=True),
]


@pytest.fixture
def user(gpu, tmp_path):
    return User(tmp_path, BACKEND_MEMORIES[OWN_KERNEL[gpu.memory]])


def write_configs(user, shapes, config):
    lines = []
    for shape in shapes:
        facts = {name: value for name, value in vars(shape).items() if value and name != "config"}
        facts |= {"stride_b": 0} if shape.stride_b == 0 else {}
        lines.append(f"- {facts | config._asdict()}\n")
    (user.directory / "configs.yaml").write_text("".join(lines))
    return "configs.yaml"


@needs_triton
@pytest.mark.parametrize(
    "config", [Config(64, 32, 32, 2, 1), Config(32, 64, 64, 1, 3, 2, 3)], ids=str
)
def test_the_triton_kernel_is_right(user, config):
    process = user.command("tune", write_configs(user, SHAPES, config), "--compare_wo_tuning")
    assert process.stdout.count("correct in") == process.stdout.count("(Triton ") == len(SHAPES)


@needs_hardware
def test_a_library_is_tuned_and_matmul_follows(user, gpu_backends):
    shape = Shape(267, 1024, 2048, **BF16, col_b=True, bias=True, activation="gelu")
    flags = [word for name in gpu_backends for word in ("--backend", name)]
    (result,) = user.tune([shape], *flags, "--budget", "30")
    names = [name for _, source, name, _ in user.trials() if source == gpu_backends[0]]
    assert {name.partition(" ")[0] for name in names} == {"", "epilogue=fused", "epilogue=separate"}
    found = user.matmul(shape)
    assert (found["backend"], found["tuned"]) == (
        result["entry"]["backend"],
        result["entry"]["kernel"],
    )


def run_export(user, shape, source, memory):
    """Build the export with CMake alone, and check its launcher's result."""
    flags = [] if source == user.tuning_file else ["--arch", gc.info()["devices"][0]["arch"]]
    user.command("export", "kernel", source, "-o", "export", *flags)
    build, directory = user.directory / "build", user.directory / "export"
    subprocess.run(["cmake", "-S", directory, "-B", build, "-DBUILD_SHARED_LIBS=ON"], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    library, name = ctypes.CDLL(build / "libgemm_kernels.so"), next(directory.glob("*.h")).stem
    device, kernel = Device(memory, 0), (ctypes.c_void_p * 2)()
    call = operands(shape, device)
    reference, workspace = Reference(shape, call), Buffer(device, "float32", [1 << 22], [1])
    reference.poison_result()
    arrays = [
        ctypes.c_void_p(call[operand].address)
        for operand in ("a", "b", "c", "bias", "out")
        if operand in call
    ]
    factors = [ctypes.c_float(1)] * (1 + shape.with_c)
    assert library[f"{name}_load"](kernel) == 0
    launch = library[f"{name}_launch"]
    others = *factors, ctypes.c_void_p(workspace.address), None
    assert launch(kernel, ctypes.c_void_p(2), *arrays[1:], *others) != 0
    assert launch(kernel, *arrays, *others) == 0
    device.synchronize()
    assert reference.mismatch() is None

    call["a"].fill(b"\xff")  # NaN
    assert launch(kernel, *arrays, *others) == 0
    assert np.isnan(np.frombuffer(call["out"].read(), shape.dtype_d)).all()
    assert library[f"{name}_unload"](kernel) == 0


@needs_triton
@pytest.mark.skipif(not shutil.which("cmake"), reason="there is no CMake")
@pytest.mark.parametrize(("activation", "parts"), [("gelu", 3), ("relu", 3), ("relu", 1)])
def test_an_exported_config_runs_and_keeps_a_nan(user, activation, parts):
    shape = replace(SHAPES[2], activation=activation)
    run_export(user, shape, write_configs(user, [shape], Config(32, 64, 32, 2, parts)), user.memory)


@needs_hardware
@needs_triton
def test_a_triton_winner_is_used_captured_and_exported(user, gpu):
    # Without the vendor's libraries, the default is our fallback kernel, which Triton beats.
    own, shape = OWN_KERNEL[gpu.memory], Shape(983, 2048, 2048, col_b=True, bias=True)
    flags = "--backend", "triton", "--sample", "200", "--budget", "60"
    (result,) = user.tune([shape], *flags, GEMM_CORE_BACKENDS=own)
    assert (result["entry"]["source"], result["faults"]) == ("triton", [])
    assert user.matmul(shape)["text"].startswith(f"{own} (tuned: Triton ")
    assert user.matmul(replace(shape, m=984))["tuned"] is None

    tunings, device = read_tunings(user.tuning_file), Device(user.memory, 0)
    call, (entry,) = operands(shape, device), tunings.entries
    reference, arguments = Reference(shape, call), c_api.arguments_for(call, own)
    arguments.stream = stream = new_stream(gpu.memory)
    plan = c_api.CandidatePlan(
        arguments, Candidate(own, entry.settings, tunings.code[entry.code_name])
    )
    with Graph(gpu.memory).capturing(stream) as graph:
        plan.run(arguments)
    del plan
    reference.poison_result()
    graph.replay(stream)
    device.synchronize(stream)
    assert reference.mismatch() is None
    if shutil.which("cmake"):
        run_export(user, shape, user.tuning_file, user.memory)
