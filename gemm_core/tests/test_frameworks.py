"""Arrays and streams of PyTorch and CuPy."""

import numpy as np
import pytest
from harness import assert_close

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


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_torch_tensors(torch, device, rng, dtype):
    arrays = [rng.normal(size=shape).astype(dtype) for shape in [(3, 8, 16), (24, 16), 24]]
    a, weights, bias = (
        torch.tensor(array.astype(np.float32)).to(device, getattr(torch, dtype)) for array in arrays
    )
    result = gc.matmul(a, weights.T, bias=bias, out_dtype=a.dtype)
    assert (result.device, result.dtype) == (a.device, a.dtype)
    on_host = result.float().cpu().numpy().astype(dtype)
    assert_close(on_host, arrays[0], arrays[1].T, bias=arrays[2])


def test_a_tensor_that_needs_gradients_is_refused(torch):
    with pytest.raises(ValueError, match=r"b cannot be shared .*gradient"):
        gc.matmul(torch.ones(2), torch.ones(2, requires_grad=True))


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
def test_cupy_arrays(gpu, explicit):
    cupy = pytest.importorskip("cupy")
    a, b = gpu.random((8, 16), np.float16), gpu.random((24, 16), np.float16)
    stream = cupy.cuda.Stream(non_blocking=True)
    with cupy.cuda.Stream(non_blocking=True):
        operands = cupy.asarray(a), cupy.asarray(b).T
        result = gc.matmul(*operands, stream=stream if explicit else None)
    cupy.cuda.Device().synchronize()
    assert isinstance(result, cupy.ndarray)
    assert_close(result.get(), a, b.T)
