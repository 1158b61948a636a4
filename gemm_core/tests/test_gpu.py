"""The planner's order on a GPU, and the plain library's pass through its scratch buffer."""

import numpy as np
import pytest
from harness import poisoned

import gemm_core as gc


def test_each_back_end_steps_aside_with_a_reason(gpu, gpu_backends):
    fused, plain, own = gpu_backends
    a, b = gpu.random((16, 32)), gpu.random((32, 24))
    assert gpu.check(a, b, bias=gpu.random(24)) == (fused, {})

    choice = gpu.check(a, b, bias=gpu.random(24, np.float16))
    assert choice == (plain, {fused: "bias and out differ in type"})

    reason = "a is neither row-major nor column-major"
    assert gpu.check(a[:, ::2], b[:16]) == (own, {fused: reason, plain: reason})


def test_a_forced_back_end_never_falls_back(gpu, gpu_backends):
    gpu.backend = gpu_backends[1]
    with pytest.raises(gc.BackendError, match=f"{gpu.backend}: b is neither row-major"):
        gpu.check(gpu.random((4, 4)), gpu.random((4, 8))[:, ::2])


@pytest.mark.parametrize("shape", [(2, 4200, 4100), (5, 2100, 2000)])
def test_results_larger_than_the_scratch_buffer(gpu, gpu_backends, shape):
    gpu.backend = gpu_backends[1]
    batch, m, n = shape
    a, b, c = gpu.random((batch, m, 2)), gpu.random((batch, 2, n)), gpu.random((batch, m, 1))
    gpu.check(a, b, c=c, beta=1.0, bias=gpu.random(n), out=poisoned(shape, np.float32))


def test_data_never_moves_between_host_and_device(gpu):
    a = gpu.random((4, 4))
    with pytest.raises(ValueError, match=r"b is on the host, but must be with a on \w+ device 0"):
        gc.explain(gpu.place(a), a)
