"""Arrays and streams of PyTorch, CuPy and JAX."""

import numpy as np
import pytest
from harness import INPUT_DTYPES, assert_close, result_type

import gemm_core as gc


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "cuda"])
def device(request, torch):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
        if not torch.cuda.is_available():
            pytest.skip("PyTorch sees no GPU")
    return request.param


def linear_layer(rng, dtype):
    x, weights = (4 * rng.normal(size=shape) for shape in [(3, 8, 16), (24, 16)])
    return x.astype(dtype), weights.astype(dtype), rng.normal(size=24).astype(result_type(dtype))


@pytest.mark.parametrize("dtype", INPUT_DTYPES)
@pytest.mark.parametrize("quick", [True, False])
def test_torch_tensors_are_operands(torch, device, rng, dtype, quick):
    class Subclass(torch.Tensor):
        """Goes through __dlpack__, where a plain tensor takes the exchange API."""

    def tensor(array):
        bits = torch.from_numpy(array.view(np.uint8)).to(device)
        return bits.view(getattr(torch, array.dtype.name)).as_subclass(
            torch.Tensor if quick else Subclass
        )

    arrays = linear_layer(rng, dtype)
    a, weights, bias = map(tensor, arrays)
    with gc.record() as calls:
        result = gc.matmul(a, weights.T, bias=bias)
    assert (result.device, result.dtype) == (a.device, bias.dtype)
    on_host = result.cpu().view(torch.uint8).numpy().view(arrays[2].dtype)
    assert_close(on_host, arrays[0], arrays[1].T, bias=arrays[2], backend=calls[0].backend)


def test_plain_tensors_need_no_python_export(torch, device, monkeypatch):
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("this PyTorch has no exchange API")
    monkeypatch.delattr(torch.Tensor, "__dlpack__")
    a, amax = torch.ones(4, device=device), torch.zeros((), device=device)
    assert gc.matmul(a, a, scale_out=0.5, amax=amax, out_dtype=torch.float16).item() == 2
    assert amax.item() == 4


def test_parameters_are_taken_only_without_gradients(torch):
    weights = torch.nn.Parameter(torch.ones(2))
    with pytest.raises(ValueError, match=r"b cannot be shared .*gradient"):
        gc.matmul(torch.ones(2), weights)
    with torch.no_grad():
        assert gc.matmul(torch.ones(2), weights) == 2


def test_tensors_whose_memory_is_not_their_values_are_refused(torch):
    ones = torch.ones(2, 2)
    for tensor in (ones.to_sparse(), ones.to("meta"), torch.complex(ones, ones).conj().imag):
        with pytest.raises(ValueError, match="b cannot be shared through DLPack"):
            gc.matmul(ones, tensor)


@pytest.fixture(params=["cpu", "gpu"])
def jax_put(request, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if request.param == "gpu":
        request.getfixturevalue("gpu")
        if jax.default_backend() != "gpu":
            pytest.skip("JAX sees no GPU")
    return lambda array: jax.device_put(array, jax.devices(request.param)[0])


@pytest.mark.parametrize("dtype", INPUT_DTYPES[1:7])
def test_jax_arrays_are_operands(jax_put, rng, dtype):
    x, weights, bias = linear_layer(rng, dtype)
    a = jax_put(x)
    with gc.record() as calls:
        result = gc.matmul(a, jax_put(weights.T), bias=jax_put(bias))
    assert (type(result), result.device) == (type(a), a.device)
    assert_close(np.asarray(result), x, weights.T, bias=bias, backend=calls[0].backend)


def test_jax_results_share_no_memory_and_are_immutable(jax_put):
    a = jax_put(np.ones(3, np.float32))
    results = [gc.matmul(a, a, scale_out=scale) for scale in (1, 2)]
    assert [result.item() for result in results] == [3, 6]
    with pytest.raises(ValueError, match=r"out must be writable, but .* is immutable"):
        gc.matmul(a, a, out=results[0])


def test_a_result_type_that_jax_would_narrow_is_refused(jax_put):
    a = jax_put(np.ones(3, np.float32))
    with pytest.raises(ValueError, match="float64"):
        gc.matmul(a, a, out_dtype="float64")


def test_concrete_jax_arrays_work_inside_jit(jax_put):
    a = jax_put(np.ones(3, np.float32))
    assert pytest.importorskip("jax").jit(lambda x: x * gc.matmul(a, a, scale_out=2))(5.0) == 30


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("explicit", [False, True])
def test_work_waits_for_its_inputs_on_torch_streams(torch, device, gpu_backends, explicit):
    producer, other = torch.cuda.Stream(), torch.cuda.Stream()
    for value, backend in enumerate(gpu_backends, start=1):
        options = {"backend": backend, "stream": other if explicit else None, "activation": "relu"}
        with torch.cuda.stream(producer):
            a = torch.zeros(64, 64, device=device)
            gc.matmul(a, a, **options)  # a first call may wait for the device, hiding a race
            torch.cuda.synchronize()
            torch.cuda._sleep(50_000_000)
            a.fill_(value)
            result = gc.matmul(a, a, **options)
        torch.cuda.synchronize()
        assert (result == 64 * value**2).all()


@pytest.mark.parametrize("explicit", [False, True])
def test_cupy_arrays_are_operands(gpu, explicit):
    cupy = pytest.importorskip("cupy")
    a, b = gpu.random((8, 16), np.float16), gpu.random((24, 16), np.float16)
    stream = cupy.cuda.Stream(non_blocking=True)
    with cupy.cuda.Stream(non_blocking=True):
        operands = cupy.asarray(a), cupy.asarray(b).T
        result = gc.matmul(*operands, stream=stream if explicit else None)
    cupy.cuda.Device().synchronize()
    assert isinstance(result, cupy.ndarray)
    assert_close(result.get(), a, b.T)
