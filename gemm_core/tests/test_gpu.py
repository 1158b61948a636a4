"""What the vendor libraries' back ends support, and the order in which they are skipped."""

import ctypes
import itertools
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from gpu_support import (
    LIBRARIES,
    ExactProblem,
    in_fresh_process,
    needs_hardware,
    require,
    whole_numbers,
)
from harness import FNUZ, OCP, Harness

import gemm_core as gc
from gemm_core._constants import CUDA
from gemm_core._device import Device

BFLOAT16 = ml_dtypes.bfloat16


@pytest.fixture(params=["fused", "plain"])
def library(request, gpu):
    gpu.backend = require(LIBRARIES[gpu.memory][request.param == "plain"])
    return gpu


@pytest.fixture
def fused(gpu):
    gpu.backend = require(LIBRARIES[gpu.memory][0])
    return gpu


def arch_of(gpu):
    return next(d["arch"] for d in gc.info()["devices"] if d["memory"] == gpu.memory).split(":")[0]


@pytest.fixture
def fp8(fused):
    """Return E4M3 and E5M2 in the encoding of this GPU."""
    arch = arch_of(fused)
    if arch.startswith("gfx94"):
        return FNUZ
    if arch.startswith(("gfx95", "gfx12")) or (arch.startswith("sm_") and int(arch[3:]) >= 89):
        return OCP
    return pytest.skip(f"{arch} has no FP8")


def check_exactly(gpu, a, b, out, amax=False, **options):
    """Check a product of whole numbers and powers of two, which is rounded only to out's type."""
    wide = {
        name: value.astype(np.float64) if isinstance(value, np.ndarray) else value
        for name, value in options.items()
    }
    value = a.astype(np.float64) @ b.astype(np.float64)
    value = value * wide.get("alpha", 1) * wide.get("scale_a", 1) * wide.get("scale_b", 1)
    value = value + wide.get("beta", 0) * wide.get("c", 0) + wide.get("bias", 0)
    value = np.maximum(value, 0) if options.get("activation") else value
    expected = value * wide.get("scale_out", 1)
    if out.itemsize == 1:
        largest = float(ml_dtypes.finfo(out.dtype).max)
        expected = np.clip(expected, -largest, largest)

    if amax:
        options["amax"] = np.full(1, 1e30, np.float32)
    placed = {name: gpu.place(value) for name, value in {"out": out, **options}.items()}
    if options.get("c") is out:
        placed["c"] = placed["out"]
    with gc.record() as calls:
        gc.matmul(gpu.place(a), gpu.place(b), backend=gpu.backend, **placed)
    result = placed["out"].copy_back()
    np.testing.assert_array_equal(result.astype(float), expected.astype(out.dtype).astype(float))
    if amax:
        np.testing.assert_array_equal(placed["amax"].copy_back(), [abs(value).max()])
    return calls[0].backend


def filled(shape, dtype, order="C"):
    return np.full(shape, 99, np.float32, order).astype(dtype)


def linear_layer(rng, dtype, b_dtype=None, batch=(), m=32, n=48, k=64):
    """Return a row-major a and a column-major b, the one layout that every type supports."""
    weights = whole_numbers(rng, (*batch, n, k), b_dtype or dtype)
    return whole_numbers(rng, (*batch, m, k), dtype), weights.swapaxes(-1, -2)


def powers_of_two(rng, shape):
    return (2.0 ** rng.integers(-2, 2, shape)).astype(np.float32)


def test_each_skipped_back_end_has_a_reason(gpu, gpu_backends):
    fused, plain, own = gpu_backends
    a, b = gpu.random((16, 32)), gpu.random((32, 24))
    assert gpu.check(a, b, bias=gpu.random(24)) == gc.Explanation(fused, {})
    reason = "a is neither row-major nor column-major"
    assert gpu.check(a[:, ::2], b[:16]) == gc.Explanation(own, {fused: reason, plain: reason})


def test_a_forced_back_end_never_falls_back(library):
    with pytest.raises(gc.BackendError, match=f"{library.backend}: b is neither row-major"):
        library.check(library.random((4, 4)), library.random((4, 8))[:, ::2])


def test_data_never_moves_between_host_and_device(gpu):
    a = gpu.random((4, 4))
    with pytest.raises(ValueError, match=r"b is on the host, but must be with a on \w+ device 0"):
        gc.explain(gpu.place(a), a)


@pytest.mark.parametrize("orders", ["".join(three) for three in itertools.product("CF", repeat=3)])
def test_every_order_of_a_b_and_out_is_correct(library, rng, orders):
    a, b = whole_numbers(rng, (24, 40), np.float16), whole_numbers(rng, (40, 16), np.float16)
    a, b, out = a.copy(orders[0]), b.copy(orders[1]), filled((24, 16), np.float16, orders[2])
    check_exactly(library, a, b, out, c=out, alpha=0.5, beta=2.0)
    check_exactly(library, a, b, out, bias=whole_numbers(rng, 16, np.float16), activation="relu")


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, BFLOAT16])
def test_the_whole_epilogue_is_correct(library, rng, dtype):
    a, b = linear_layer(rng, dtype, batch=(2,))
    out = filled((2, 32, 48), dtype)
    check_exactly(library, a, b, out)
    options = {"c": whole_numbers(rng, out.shape, dtype), "bias": whole_numbers(rng, 48, dtype)}
    check_exactly(library, a, b, out, alpha=-0.5, beta=2.0, activation="relu", **options)
    options |= {"scale_a": powers_of_two(rng, (2, 32, 1)), "scale_b": powers_of_two(rng, (1, 48))}
    check_exactly(
        library, a, b, out, beta=1.0, scale_out=powers_of_two(rng, 1), amax=True, **options
    )


def test_float64_keeps_all_its_bits(library, rng):
    a, b = linear_layer(rng, np.float64)
    check_exactly(library, a * (1 + 2.0**-35), b, filled((32, 48), np.float64), alpha=1 + 2.0**-5)


@pytest.mark.parametrize("alpha", [1, -3])
def test_int8_is_exact(library, rng, alpha):
    a, b = (rng.integers(100, 128, (size, 2048), np.int8) for size in (16, 32))  # sums above 2^24
    out = filled((16, 32), np.int32)
    check_exactly(library, a, b.T, out, alpha=alpha)
    bias = whole_numbers(rng, 32, np.int32)
    check_exactly(library, a, b.T, out, alpha=alpha, c=out, beta=2, bias=bias)


@pytest.mark.parametrize("out_dtype", [np.int32, np.float32])
def test_a_library_is_skipped_where_its_int32_sum_could_overflow(library, out_dtype):
    a, out = np.zeros((4, 131_072), np.int8), np.zeros((4, 4), out_dtype)
    with pytest.raises(gc.BackendError, match="int32 sum can overflow from k = 131072"):
        library.run(a, a.T, out)


def test_int8_with_scales_is_correct(library, rng):
    scales = {"scale_a": powers_of_two(rng, (32, 1)), "scale_b": powers_of_two(rng, (1, 48))}
    check_exactly(library, *linear_layer(rng, np.int8), filled((32, 48), BFLOAT16), **scales)


def test_tf32_is_off_by_default(library, rng):
    a, b = linear_layer(rng, np.float32, m=64, n=64)
    fine = a * np.float32(1 + 2.0**-13)  # lost in TF32's 10 bits
    check_exactly(library, fine, b, filled((64, 64), np.float32))
    check_exactly(library, a, b, filled((64, 64), np.float32), allow_tf32=True)
    check_exactly(library, fine, b, filled((64, 64), np.float32))


@needs_hardware
def test_tf32_is_used_on_request(library, rng):
    if library.memory != "cuda" or int(arch_of(library)[3:]) < 80:
        pytest.skip("the GPU may have no TF32")
    a, b = linear_layer(rng, np.float32, m=1024, n=1024, k=1024)
    out = library.place(filled((1024, 1024), np.float32))
    fine = library.place(a * np.float32(1 + 2.0**-13))
    gc.matmul(fine, library.place(b), out=out, allow_tf32=True, backend=library.backend)
    np.testing.assert_array_equal(out.copy_back(), a @ b)


@pytest.mark.parametrize("shape_a", [None, (1,), (32, 1)])
@pytest.mark.parametrize("shape_b", [(1,), (1, 48)])
@pytest.mark.parametrize("out_dtype", [BFLOAT16, np.float32])
def test_fp8_with_scales_is_correct(fused, fp8, rng, shape_a, shape_b, out_dtype):
    shapes = {"scale_a": shape_a, "scale_b": shape_b}
    scales = {name: powers_of_two(rng, shape) / 8 for name, shape in shapes.items() if shape}
    operands = *linear_layer(rng, fp8[0]), filled((32, 48), out_dtype)
    check_exactly(fused, *operands, **scales)
    check_exactly(fused, *operands, bias=whole_numbers(rng, 48, BFLOAT16), **scales)


def test_mixed_fp8_in_a_batch_is_correct(fused, fp8, rng):
    for pair in (fp8, fp8[::-1]):
        check_exactly(fused, *linear_layer(rng, *pair, batch=(2,)), filled((2, 32, 48), np.float16))


@pytest.mark.parametrize("amax", [False, True])
def test_fp8_results_are_scaled_and_saturate(fused, fp8, rng, amax):
    a, b = linear_layer(rng, fp8[0])
    scales = {name: np.float32([4]) for name in ("scale_a", "scale_b")}
    for scale_out in (2**-6, 2):
        out = filled((32, 48), fp8[0])
        check_exactly(fused, a, b, out, scale_out=np.float32([scale_out]), amax=amax, **scales)


def test_fp8_is_never_read_in_the_other_encoding(gpu, gpu_backends, rng):
    fused, plain, own = gpu_backends
    foreign, name = (OCP, "OCP") if arch_of(gpu).startswith("gfx94") else (FNUZ, "FNUZ")
    a, b = linear_layer(rng, foreign[0])
    assert gc.explain(gpu.place(a), gpu.place(b)).skipped == {
        fused: f"{arch_of(gpu)} has no {name} FP8",
        plain: "the library has no FP8",
    }
    assert check_exactly(gpu, a, b, filled((32, 48), np.float32)) == own
    # It is not written in the other encoding either.
    a, b = linear_layer(rng, np.float16)
    assert check_exactly(gpu, a, b, filled((32, 48), foreign[0])) == fused


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
@pytest.mark.parametrize(
    "shape", [(33, 47, 61), (32, 48, 61), (32, 47, 64), (1, 47, 64), (33, 48, 64)]
)
def test_a_16_bit_epilogue_rounds_once_at_any_alignment(fused, dtype, shape):
    m, n, k = shape
    a, b = fused.random((m, k), dtype), fused.random((n, k), dtype).T
    fused.check(a, b, bias=fused.random(n, dtype), activation="gelu")
    fused.check(a, b, bias=fused.random(n + 1, dtype)[1:])


@pytest.mark.parametrize(
    ("batch_a", "batch_b"), [((3,), ()), ((), (3,)), ((2, 1), (1, 3)), ((3, 1, 2), (2, 1))]
)
def test_broadcast_batches_are_correct(library, rng, batch_a, batch_b):
    a = linear_layer(rng, np.float16, batch=batch_a, m=8, n=16)[0]
    b = linear_layer(rng, np.float16, batch=batch_b, m=8, n=16)[1]
    out = filled((*np.broadcast_shapes(batch_a, batch_b), 8, 16), np.float16)
    check_exactly(library, a, b, out)
    options = {"scale_a": powers_of_two(rng, (*batch_a, 8, 1)), "bias": whole_numbers(rng, 16)}
    check_exactly(library, a, b, out, amax=True, **options)


def test_a_batch_of_many_small_groups_is_left_to_our_kernel(gpu, gpu_backends, rng):
    a, b = whole_numbers(rng, (33, 1, 2, 2)), whole_numbers(rng, (33, 2, 2))
    skipped = gc.explain(gpu.place(a), gpu.place(b)).skipped
    assert skipped == dict.fromkeys(gpu_backends[:2], "the batch would take 33 small calls")


@needs_hardware
@pytest.mark.parametrize("shape", [(2, 4200, 2101), (5, 2100, 1999)])
def test_results_larger_than_the_scratch_buffer_are_correct(library, rng, shape):
    batch, m, n = shape
    a, b = linear_layer(rng, np.float16, batch=(batch,), m=m, n=n, k=3)
    options = {"c": whole_numbers(rng, (batch, m, 1)), "scale_a": powers_of_two(rng, (batch, m, 1))}
    check_exactly(library, a, b, filled(shape, np.float16), beta=1.0, amax=True, **options)


@needs_hardware
def test_a_large_float32_gemm_with_bias_is_correct(fused, rng):
    a, b = linear_layer(rng, np.float32, m=267, n=1024, k=512)
    check_exactly(fused, a, b, filled((267, 1024), np.float32), bias=whole_numbers(rng, 1024))


def run_a_layer(memory, backend, dtype_name):
    gpu = Harness(memory, backend, np.random.default_rng(0))
    dtype = np.dtype(dtype_name)
    options = {"activation": "gelu", "bias": gpu.random(48, dtype)}
    if dtype.itemsize == 1:
        options = {
            "scale_a": gpu.scales(),
            "scale_b": gpu.scales(),
            "bias": gpu.random(48, BFLOAT16),
        }
    gpu.check(*linear_layer(gpu.rng, dtype), **options)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8"])
def test_the_fused_library_needs_no_epilogue_of_ours(fused, request, dtype):
    """Our epilogue would give the same result, and so hide a wrong call to the library."""
    if dtype == "float8":
        dtype = request.getfixturevalue("fp8")[0].__name__
    arguments = run_a_layer, fused.memory, fused.backend, dtype
    log = in_fresh_process(*arguments, GEMM_CORE_LOG_LEVEL="4").stderr
    (plan,) = [line for line in log.splitlines() if "[Info][plan]" in line]
    assert plan.endswith('KiB of workspace"')


@pytest.mark.parametrize("backend", ["cublaslt", "cublas", "cuda"])
def test_a_call_leaves_no_cuda_context_on_a_thread_that_had_none(backend):
    require(backend)
    problem, context = ExactProblem("cuda"), ctypes.c_void_p(1)

    def multiply():
        problem.run(backend=backend)
        Device(CUDA, 0).synchronize()
        assert ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context)) == 0

    with ThreadPoolExecutor(1) as pool:
        pool.submit(multiply).result()
    assert context.value is None
    problem.check()
