"""The C API of the installed library."""

import ctypes
import shutil
import subprocess
import sys
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest
from harness import assert_close, poisoned

import gemm_core as gc

SOURCE = Path(__file__).parents[1]
OK, INVALID_ARGUMENT, FLOAT32, GELU = 0, 1, 1, 2

library = ctypes.CDLL("libgemm_core.so.0")  # the import above has loaded it
library.gemm_core_last_error.restype = c_char_p


class Tensor(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("data", c_void_p),
        *((name, c_int32) for name in ["dtype", "memory", "device", "ndim"]),
        *((name, POINTER(c_int64)) for name in ["shape", "strides"]),
    )


class Args(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, POINTER(Tensor)) for name in ["a", "b", "c", "bias", "out"]),
        *((name, c_double) for name in ["alpha", "beta"]),
        ("activation", c_int32),
        ("backend", c_char_p),
        ("stream", c_void_p),
        *((name, POINTER(Tensor)) for name in ["scale_a", "scale_b", "scale_out", "amax"]),
        ("allow_tf32", c_int64),
        *((name, c_void_p) for name in ["report", "report_context"]),
    )


class LaterArgs(Args):
    _fields_ = (("new_member", c_int64),)


class Choice(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("backend", c_char_p), ("reason", c_char_p))


def int64s(*values):
    return (c_int64 * len(values))(*values)


@pytest.fixture
def arrays(rng):
    a, b = (rng.standard_normal(shape, np.float32) for shape in [(2, 3), (3, 4)])
    return {"a": a, "b": b, "out": poisoned((2, 4), np.float32)}


@pytest.fixture
def args(arrays):
    args = LaterArgs(struct_size=ctypes.sizeof(Args), alpha=2.0, activation=GELU)
    for name, array in arrays.items():
        tensor = Tensor(ctypes.sizeof(Tensor), array.ctypes.data, FLOAT32, ndim=array.ndim)
        tensor.shape = int64s(*array.shape)
        setattr(args, name, ctypes.pointer(tensor))
    return args


def assert_rejected(args, message):
    assert library.gemm_core_matmul(ctypes.byref(args), None) == INVALID_ARGUMENT
    assert message in library.gemm_core_last_error().decode()


def test_matmul_computes_the_product(args, arrays):
    backend = c_char_p()
    assert library.gemm_core_matmul(ctypes.byref(args), ctypes.byref(backend)) == OK
    assert backend.value == b"cpu"
    assert_close(arrays["out"], arrays["a"], arrays["b"], alpha=2.0, activation="gelu")


def test_a_callers_struct_is_not_read_past_its_end(args):
    args.new_member = 1
    assert library.gemm_core_matmul(ctypes.byref(args), None) == OK


def test_a_plan_is_made_without_data_and_run_with_it(args, arrays):
    plan, address = c_void_p(), args.a.contents.data
    args.a.contents.data = None
    assert library.gemm_core_plan_create(ctypes.byref(args), ctypes.byref(plan)) == OK
    assert library.gemm_core_plan_run(plan, ctypes.byref(args), None) == INVALID_ARGUMENT
    args.a.contents.data, args.alpha = address, 3.0
    assert library.gemm_core_plan_run(plan, ctypes.byref(args), None) == OK
    assert_close(arrays["out"], arrays["a"], arrays["b"], alpha=3.0, activation="gelu")
    library.gemm_core_plan_destroy(plan)
    assert library.gemm_core_plan_run(None, ctypes.byref(args), None) == INVALID_ARGUMENT


def test_a_newer_struct_is_accepted_unless_it_uses_unknown_members(args):
    args.struct_size = ctypes.sizeof(LaterArgs)
    assert library.gemm_core_matmul(ctypes.byref(args), None) == OK
    args.new_member = 1
    assert_rejected(args, "args sets a member that only a later gemm-core knows")


@pytest.mark.parametrize(
    ("member", "value", "message"),
    [
        ("struct_size", 0, "args: struct_size must be set"),
        ("struct_size", ctypes.sizeof(Args) - 8, "args: struct_size must be set"),
        ("out", None, "out must not be NULL"),
        ("activation", 9, "activation must be"),
        ("stream", 8, "stream applies only"),
    ],
)
def test_bad_args_are_refused(args, member, value, message):
    setattr(args, member, value)
    assert_rejected(args, message)


@pytest.mark.parametrize(
    ("member", "value", "message"),
    [
        ("struct_size", 8, "b: struct_size must be set"),
        ("data", None, "b: data must not be NULL"),
        ("dtype", 99, "b must be float64, float32"),
        ("memory", 1, "b is on ROCm device 0, but must be with a on the host"),
        ("memory", 7, "memory must be"),
        ("ndim", 65, "b must have 0 to 64 dimensions"),
        ("shape", None, "b: shape must not be NULL"),
        ("shape", int64s(3, -4), "b has a negative length"),
        ("shape", int64s(3, 2**62), "b has too many elements"),
        ("strides", int64s(-(2**63), 1), "b has strides beyond"),
    ],
)
def test_bad_tensors_are_refused(args, member, value, message):
    setattr(args.b.contents, member, value)
    assert_rejected(args, message)


@pytest.mark.parametrize(
    ("memory", "names"), [(1, "hipblaslt rocblas hip"), (2, "cublaslt cublas cuda")]
)
def test_a_missing_gpu_is_a_reason_for_each_back_end(args, memory, names):
    for tensor in (args.a, args.b, args.out):
        tensor.contents.memory, tensor.contents.device = memory, 999
    reasons = {}
    visitor = ctypes.CFUNCTYPE(None, c_void_p, POINTER(Choice))
    visit = visitor(
        lambda _, choice: reasons.update({choice[0].backend.decode(): choice[0].reason})
    )
    assert library.gemm_core_explain(ctypes.byref(args), visit, None) == OK
    assert list(reasons) == names.split()
    assert all(reasons.values())


def compile_c(*arguments):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    subprocess.run(["cc", "-std=c11", "-Wall", "-Werror", "-pedantic", *arguments], check=True)


def test_the_example_builds_and_runs(tmp_path):
    cpu = next(backend for backend in gc.info()["backends"] if backend["name"] == "cpu")
    directory = Path(cpu["path"]).parents[2]
    example, program = SOURCE / "examples/linear_layer.c", tmp_path / "example"
    linking = [directory / "libgemm_core.so.0", f"-Wl,-rpath,{directory}"]
    compile_c(example, "-I", SOURCE / "include", "-o", program, *linking)
    assert subprocess.check_output([program], text=True) == "cpu: 7.5 2 16.5 0\n"


@pytest.mark.parametrize("header", ["/usr/include/dlpack/dlpack.h", "torch/include/ATen/dlpack.h"])
def test_our_dlpack_declarations_match_the_real_header(header):
    found = [path for directory in sys.path if (path := Path(directory, header)).exists()]
    if not found:
        pytest.skip(f"{header} is not installed")
    options = [f'-DDLPACK_HEADER="{found[0]}"', "-I", SOURCE / "python/binding"]
    compile_c("-fsyntax-only", *options, SOURCE / "tests/dlpack_check.c")
