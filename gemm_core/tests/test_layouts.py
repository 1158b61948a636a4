"""NumPy's meaning of `@` for any shape, strides and mix of types."""

import numpy as np
import pytest
from gpu_support import needs_hardware
from harness import ACTIVATIONS, DTYPES, FLOAT8, FNUZ, INPUT_DTYPES, OCP, poisoned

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
def test_shapes_follow_numpys_rules(any_problem, a_shape, b_shape):
    a, b = any_problem.random(a_shape), any_problem.random(b_shape)
    any_problem.check(a, b)
    shape = (a @ b).shape
    bias = any_problem.random(shape[-1]) if shape else None
    any_problem.check(a, b, c=any_problem.random(shape), beta=0.5, bias=bias)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    any_problem.check(a, b, scale_a=any_problem.scales(rows), scale_b=any_problem.scales(columns))


@pytest.mark.parametrize("m", [1, 4])
@pytest.mark.parametrize("step", [1, 2, -1])
def test_a_batch_that_shares_b_is_correct(any_problem, m, step):
    random = any_problem.random
    a, b = random((2, 6, m, 8))[:, ::step], random((8, 5))
    any_problem.check(a, b, bias=random(5), scale_a=any_problem.scales((*a.shape[:-1], 1)))
    any_problem.check(a, b, c=random((m, 5)), beta=1, scale_a=any_problem.scales(m))


@pytest.mark.parametrize("order", "CF")
def test_a_matrix_times_its_own_transpose_is_correct(any_problem, order):
    a = any_problem.random((131, 9)).copy(order)
    any_problem.check(a, a.T, alpha=2)


@pytest.mark.parametrize("c_shape", [(), (6,), (4, 1), (3, 1, 6)])
def test_c_is_broadcast(any_problem, c_shape):
    random = any_problem.random
    any_problem.check(random((3, 4, 5)), random((5, 6)), c=random(c_shape), beta=-1)


def test_read_only_inputs_with_zero_strides_are_accepted(any_problem):
    a = np.broadcast_to(any_problem.random(5), (4, 5))
    any_problem.check(a, np.broadcast_to(any_problem.random((5, 1)), (5, 6)))


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize(("m", "n", "k"), [(17, 33, 25), (64, 1, 64), (64, 64, 1)])
def test_unaligned_16_bit_results_are_rounded_once(any_problem, dtype, m, n, k):
    a, b, c, bias = (any_problem.random(shape, dtype) for shape in [(m, k), (k, n), (m, n), n])
    any_problem.check(a, b, alpha=k**-0.5, activation="gelu")
    any_problem.check(a, b, c=c, beta=2, bias=bias, activation="relu")


def scattered(rng, make, shape, dtype):
    """Return a view of the given shape, with its axes in any order and any step along each."""
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 1, 1, 2, -1], len(shape))
    stored = make([shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)], dtype)
    return stored[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))


@pytest.mark.parametrize("seed", range(150))
def test_random_problems_are_correct(any_problem, seed):
    rng = np.random.default_rng(seed)
    m, n, k = rng.choice([1, 2, 7, 16, 65], 3)
    batch = rng.integers(1, 4, rng.integers(0, 3))

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def sometimes(chance=0.4):
        return rng.random() < chance

    def broadcast_batch():
        return [length if sometimes(0.7) else 1 for length in batch]

    a_dtype = pick([*INPUT_DTYPES, *DTYPES, np.int8])
    b_dtype = pick(next((pair for pair in (OCP, FNUZ) if a_dtype in pair), [a_dtype]))
    integers = a_dtype == np.int8 and sometimes(0.6)
    others = [np.int32] if integers else [*DTYPES * 3, *FLOAT8]
    if a_dtype == np.float64:
        others = [np.float64]
    usual = a_dtype if a_dtype in DTYPES else pick(others)

    def operand(shape, make=any_problem.random, dtype=None):
        return scattered(rng, make, shape, dtype or (pick(others) if sometimes(0.3) else usual))

    def factor():
        return rng.integers(-9, 9) if integers else rng.normal()

    def scales(per_line):
        shape = pick([(1,), per_line, (*broadcast_batch(), *per_line)])
        return operand(shape, any_problem.scales, np.float32)

    a = operand((*batch, m, k), dtype=a_dtype)
    b = operand((*broadcast_batch(), k, n), dtype=b_dtype)
    out = operand((*batch, m, n), poisoned)
    options = {"alpha": factor(), "activation": pick([*ACTIVATIONS][: 2 if integers else 3])}
    if a_dtype == np.int8 and not integers:
        options["alpha"] /= 2**12  # within the range of float16
    if sometimes():
        options["bias"] = operand((n,))
    if sometimes():
        options |= {"c": operand((*broadcast_batch(), m, n)), "beta": factor()}
    elif sometimes():
        out = operand(out.shape)
        options |= {"c": out, "beta": factor()}
    if not integers and sometimes(0.6):
        extras = {"scale_a": scales((m, 1)), "scale_b": scales((1, n))}
        extras |= {"scale_out": any_problem.scales(), "amax": poisoned(1, np.float32)}
        options |= {name: value for name, value in extras.items() if sometimes(0.6)}
    any_problem.check(a, b, out=out, **options)


@needs_hardware
def test_more_problems_than_the_plan_cache_holds_are_correct(any_problem):
    values = any_problem.random((1100, 2))
    for rows in [*range(1, 1100), 1]:
        any_problem.check(values[:rows], values[:2])
