"""NumPy's meaning of `@` for any shape, strides and mix of types."""

import ml_dtypes
import numpy as np
import pytest
from harness import ACTIVATIONS, DTYPES, poisoned

SHAPES = [
    ((5,), (5,)),
    ((5,), (5, 3)),
    ((4, 5), (5,)),
    ((5,), (2, 5, 3)),
    ((2, 4, 5), (5,)),
    ((2, 1, 4, 5), (3, 5, 6)),
    ((2, 1, 2, 1, 3, 2), (3, 1, 2, 2, 4)),
    ((0, 5), (5, 3)),
    ((4, 5), (5, 0)),
    ((4, 0), (0, 3)),
    ((0, 4, 5), (5, 3)),
    ((0,), (0,)),
]


@pytest.mark.parametrize(("a_shape", "b_shape"), SHAPES)
def test_shapes(any_problem, a_shape, b_shape):
    a, b = any_problem.random(a_shape), any_problem.random(b_shape)
    any_problem.check(a, b)
    shape = (a @ b).shape
    bias = any_problem.random(shape[-1]) if shape else None
    any_problem.check(a, b, c=any_problem.random(shape), beta=0.5, bias=bias)


@pytest.mark.parametrize("c_shape", [(), (6,), (4, 1), (3, 1, 6)])
def test_c_is_broadcast(any_problem, c_shape):
    random = any_problem.random
    any_problem.check(random((3, 4, 5)), random((5, 6)), c=random(c_shape), beta=-1)


def test_read_only_inputs_with_zero_strides(any_problem):
    a = np.broadcast_to(any_problem.random(5), (4, 5))
    any_problem.check(a, np.broadcast_to(any_problem.random((5, 1)), (5, 6)))


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize(("m", "n", "k"), [(17, 33, 25), (64, 1, 64), (64, 64, 1)])
def test_unaligned_16_bit_results_are_rounded_once(any_problem, dtype, m, n, k):
    a, b, c, bias = (any_problem.random(shape, dtype) for shape in [(m, k), (k, n), (m, n), n])
    any_problem.check(a, b, alpha=k**-0.5, activation="gelu")
    any_problem.check(a, b, c=c, beta=2, bias=bias, activation="relu")


def scattered(rng, make, shape, dtype):
    """A view of the given shape, with its axes in any order and any step along each."""
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 1, 1, 2, -1], len(shape))
    stored = make([shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)], dtype)
    return stored[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))


@pytest.mark.parametrize("seed", range(60))
def test_random_problems(any_problem, seed):
    rng = np.random.default_rng(seed)
    m, n, k = rng.choice([1, 2, 7, 16, 65], 3)
    batch = rng.integers(1, 4, rng.integers(0, 3))
    dtype = DTYPES[rng.integers(3)]

    def operand(shape, make=any_problem.random, mixed=True):
        other_type = mixed and rng.random() < 0.3
        return scattered(rng, make, shape, DTYPES[rng.integers(3)] if other_type else dtype)

    def broadcast_batch():
        return [length if rng.random() < 0.7 else 1 for length in batch]

    a = operand((*batch, m, k), mixed=False)
    b = operand((*broadcast_batch(), k, n), mixed=False)
    options = {"alpha": rng.normal(), "activation": rng.choice(list(ACTIVATIONS))}
    if rng.random() < 0.5:
        options["bias"] = operand((n,))
    if rng.random() < 0.5:
        options |= {"c": operand((*broadcast_batch(), m, n)), "beta": rng.normal()}
    any_problem.check(a, b, out=operand((*batch, m, n), poisoned), **options)


def converted(harness, values, dtype):
    out = np.full((values.size, 1), 123, dtype)
    harness.run(values.reshape(-1, 1), np.ones((1, 1), values.dtype), out)
    return out.ravel().astype(np.float32)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@np.errstate(all="ignore")
def test_our_conversions_are_exact(own_code, dtype):
    every_value = np.arange(2**16, dtype=np.uint16).view(dtype)
    exact = every_value.astype(np.float32)
    np.testing.assert_array_equal(converted(own_code, every_value, np.float32), exact)

    ties = exact[:-1] + (exact[1:] - exact[:-1]) / 2
    edges = np.float32([65519.996, 65520, np.finfo(np.float32).max, np.inf, -np.inf])
    values = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), edges])
    expected = values.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(converted(own_code, values, dtype), expected)


def test_more_problems_than_the_plan_cache_holds(any_problem):
    values = any_problem.random((1100, 2))
    for rows in [*range(1, 1100), 1]:
        any_problem.check(values[:rows], values[:2])
