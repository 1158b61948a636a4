"""PyTorch, CuPy and JAX on the GPU: their graphs, their FP8, and arrays too large for the host."""

import numpy as np
import pytest
from gpu_support import in_fresh_process, whole_numbers

import gemm_core as gc


@pytest.fixture
def torch(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    yield torch
    torch.cuda.empty_cache()


def whole_tensor(torch, *shape, dtype=None):
    return torch.randint(-3, 4, shape, device="cuda", dtype=torch.int8).to(dtype or torch.float16)


def capture_with_torch(backends):
    import torch

    a, b, bias = (whole_tensor(torch, *shape) for shape in [(64, 32), (32, 48), (48,)])
    for backend in backends:
        gc.matmul(a, b, bias=bias, backend=backend)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = gc.matmul(a, b, bias=bias, backend=backend)
        a.copy_(whole_tensor(torch, 64, 32))
        graph.replay()
        assert torch.equal(result.double(), a.double() @ b.double() + bias), backend


def test_torch_graphs_capture_matmul(torch, gpu_backends):
    in_fresh_process(capture_with_torch, gpu_backends)


def test_cupy_graphs_capture_matmul(gpu, gpu_backends, rng):
    cupy = pytest.importorskip("cupy")
    a, b = whole_numbers(rng, (64, 32)), whole_numbers(rng, (32, 48))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        operands = cupy.asarray(a), cupy.asarray(b)
        out = gc.matmul(*operands)
        stream.begin_capture()
        gc.matmul(*operands, alpha=2.0, out=out)
        graph = stream.end_capture()
        np.testing.assert_array_equal(out.get(), a @ b)
        graph.launch()
        np.testing.assert_array_equal(out.get(), 2 * a @ b)


def multiply_with_jax():
    import jax

    rng = np.random.default_rng(0)
    a, b = whole_numbers(rng, (512, 256)), whole_numbers(rng, (256, 384))
    if jax.default_backend() != "gpu":
        print("no GPU")
        return
    for dtype in ("float32", "bfloat16"):
        result = gc.matmul(2 * jax.numpy.asarray(a, dtype), jax.numpy.asarray(b, dtype))
        assert isinstance(result, jax.Array)
        assert result.devices() == {jax.devices()[0]}
        np.testing.assert_array_equal(np.asarray(-result), (-2 * a @ b).astype(result.dtype))


def test_jax_arrays_work_on_the_gpu(gpu):
    pytest.importorskip("jax")
    if (
        "no GPU"
        in in_fresh_process(multiply_with_jax, XLA_PYTHON_CLIENT_PREALLOCATE="false").stdout
    ):
        pytest.skip("JAX sees no GPU")


def test_torch_fp8_tensors_are_operands(torch):
    a, b = (whole_tensor(torch, size, 64).to(torch.float8_e4m3fn) for size in (32, 48))
    scale = torch.tensor(0.25, device="cuda")
    result = gc.matmul(a, b.T, scale_a=scale, out_dtype=torch.float32)
    assert torch.equal(result.double(), 0.25 * a.double() @ b.double().T)


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("axis", ["batch", "row"])
def test_offsets_past_2_to_the_31_are_correct(torch, gpu_backends, position, axis):
    step = 2**30 + 64
    strides = (step, 16, 1) if axis == "batch" else (16, step, 1)
    storage = torch.empty(2 * step + 256, dtype=torch.float16, device="cuda")
    shapes = [(3, 3, 3)] * 3
    operands = [whole_tensor(torch, *shape) for shape in shapes]
    operands[position] = storage.as_strided(shapes[position], strides).copy_(operands[position])
    a, b, out = operands
    bias = whole_tensor(torch, 3, dtype=torch.float32)
    for backend in gpu_backends:
        for options in ({}, {"bias": bias}):
            gc.matmul(a, b, out=out.fill_(np.nan), backend=backend, **options)
            assert torch.equal(out.double(), a.double() @ b.double() + options.get("bias", 0))


@pytest.mark.parametrize(
    ("batch", "m", "n", "k"),
    [(1, 9_000_001, 8, 8), (1, 8, 5_000_000, 8), (1, 8, 8, 3_000_000), (1_000_000, 2, 3, 4)],
)
def test_dimensions_in_the_millions_are_correct(torch, gpu_backends, batch, m, n, k):
    a, b = whole_tensor(torch, batch, m, k), whole_tensor(torch, batch, k, n)
    bias, expected = whole_tensor(torch, n), a.double() @ b.double()
    out = torch.empty_like(expected, dtype=torch.float32)
    for backend in (None, *gpu_backends[1:]):
        gc.matmul(a, b, out=out.fill_(np.nan), backend=backend)
        assert torch.equal(out.double(), expected), backend
        gc.matmul(a, b, bias=bias, out=out.fill_(np.nan), backend=backend)
        assert torch.equal(out.double(), expected + bias), backend


def test_a_result_of_more_than_2_to_the_31_elements_is_correct(torch, gpu_backends):
    if torch.cuda.mem_get_info()[0] < 12 << 30:
        pytest.skip("needs 12 GiB of GPU memory")
    a, b = whole_tensor(torch, 65544, 16), whole_tensor(torch, 16, 32768)
    out = torch.empty(65544, 32768, dtype=torch.float16, device="cuda")
    for backend in gpu_backends:
        gc.matmul(a, b, activation="relu", out=out.fill_(np.nan), backend=backend)
        for rows, result in zip(a.split(4096), out.split(4096), strict=True):
            assert torch.equal(result.float(), (rows.float() @ b.float()).relu_()), backend


def test_every_device_can_be_used_in_turn(torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    for index in range(torch.cuda.device_count()):
        a = whole_tensor(torch, 32, 32).to(index)
        assert torch.equal(gc.matmul(a, a).double(), a.double() @ a.double())
        assert torch.cuda.current_device() == 0
