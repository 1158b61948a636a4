"""Problems that every back end must take."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import ACTIVATIONS, DTYPES, poisoned

every_dtype = pytest.mark.parametrize("dtype", DTYPES)


@every_dtype
@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (64, 64, 64), (67, 130, 45), (5, 3, 700)])
def test_each_size_is_correct(each_backend, dtype, m, n, k):
    each_backend.check(each_backend.random((m, k), dtype), each_backend.random((k, n), dtype))


@every_dtype
@pytest.mark.parametrize("orders", ["CF", "FC", "FF"])
def test_transposes_are_correct(each_backend, dtype, orders):
    a = each_backend.random((24, 40), dtype).copy(orders[0])
    b = each_backend.random((40, 56), dtype).copy(orders[1])
    each_backend.check(a, b)


@every_dtype
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("with_bias", [False, True])
def test_bias_and_activation_are_applied(each_backend, dtype, activation, with_bias):
    random = each_backend.random
    bias = random(48, dtype) if with_bias else None
    a, b = random((48, 32), dtype), random((32, 48), dtype)  # square, so a wrong axis fits too
    each_backend.check(a, b, alpha=0.25, bias=bias, activation=activation)


@every_dtype
@pytest.mark.parametrize("in_place", [False, True])
def test_alpha_and_beta_are_applied(each_backend, dtype, in_place):
    a, b, c = (each_backend.random(shape, dtype) for shape in [(24, 16), (16, 40), (24, 40)])
    each_backend.check(a, b, c=c, alpha=-1.5, beta=0.75, out=c if in_place else None)


def test_c_is_not_read_when_beta_is_zero(each_backend):
    a, b = each_backend.random((8, 4)), each_backend.random((4, 12))
    each_backend.check(a, b, c=poisoned((8, 12), np.float32))


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_16_bit_inputs_can_give_a_float32_result(each_backend, dtype):
    a, b = each_backend.random((32, 256), dtype), each_backend.random((256, 16), dtype)
    each_backend.check(a, b, out_dtype=np.float32)


@every_dtype
@pytest.mark.parametrize(
    ("a_batch", "b_batch"), [((3,), (3,)), ((3,), ()), ((1,), (3,)), ((2, 3), (2, 3))]
)
def test_batches_are_correct(each_backend, dtype, a_batch, b_batch):
    random = each_backend.random
    a, b = random((*a_batch, 16, 24), dtype), random((*b_batch, 24, 8), dtype)
    each_backend.check(a, b, bias=random(8, dtype), activation="relu")


@every_dtype
@pytest.mark.parametrize("margin", [1, 8])
def test_slices_of_larger_arrays_are_correct(each_backend, dtype, margin):
    def window(rows, columns, make=each_backend.random):
        return make((rows + 1, columns + 16), dtype)[1:, margin : margin + columns]

    a, b, c = window(16, 24), window(24, 32), window(16, 32)
    each_backend.check(a, b, c=c, beta=2, out=window(16, 32, poisoned))

    if each_backend.backend == "cublaslt" and margin == 1 and dtype != np.float32:
        each_backend.backend = None  # it would round twice, so another back end must take this
    bias = each_backend.random(32 + margin, dtype)[margin:]
    each_backend.check(a, b, c=c, beta=2, bias=bias, out=window(16, 32, poisoned))


def test_a_cached_plan_takes_each_calls_own_data(each_backend):
    random = each_backend.random
    for alpha in (1.0, -2.0, 0.5):
        each_backend.check(random((8, 16)), random((16, 8)), alpha=alpha, bias=random(8))


def test_threads_may_call_at_once(each_backend):
    random = each_backend.random
    jobs = [(random((32, 16 + i % 3)), random((16 + i % 3, 24)), random(24)) for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda job: each_backend.check(job[0], job[1], bias=job[2]), jobs))
