"""The reusable plan object."""

import numpy as np
import pytest
from harness import assert_close, poisoned

import gemm_core as gc


def test_a_plan_keeps_its_options_and_takes_new_arrays(each_backend):
    def arrays():
        shapes = {"a": (16, 32), "b": (32, 24), "bias": 24}
        host = {name: each_backend.random(shape) for name, shape in shapes.items()}
        host["out"] = poisoned((16, 24), np.float32)
        return host, {name: each_backend.place(array) for name, array in host.items()}

    host, placed = arrays()
    plan = gc.plan(**placed, alpha=2, activation="relu", backend=each_backend.backend)
    assert plan.explanation == gc.Explanation(each_backend.backend, {})
    assert np.isnan(host["out"]).all()
    for changes in ({}, {"alpha": -1}, {}):
        host, placed = arrays()
        with gc.record() as calls:
            out = plan(**placed, **changes)
        assert [(call.backend, call.skipped) for call in calls] == [(each_backend.backend, {})]
        result = out if each_backend.memory == "host" else out.copy_back()
        options = {"alpha": 2, "activation": "relu", "bias": host["bias"], **changes}
        assert_close(result, host["a"], host["b"], **options)


def test_a_plan_allocates_its_type_and_takes_any_alignment(rng):
    values = rng.normal(size=17).astype(np.float16)
    a, shifted = values[:16].reshape(4, 4), values[1:].reshape(4, 4)
    result = gc.plan(a, a, out_dtype="float32", scale_a=3.0)(shifted, a)
    assert result.dtype == np.float32
    assert_close(result, shifted, a, alpha=3)


SQUARE = np.ones((4, 4), np.float32)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"a": SQUARE[:2]},
            r"a is float32 of shape \(2, 4\) .*, but in the plan it is .* \(4, 4\)",
        ),
        ({"b": SQUARE.T}, r"b is .* strides \(1, 4\) on the host, but in the plan"),
        ({"bias": None}, "bias is absent, but in the plan it is float32"),
        ({"out_dtype": "float16"}, "out is float16"),
        ({"activation": "relu"}, "activation must be that of the plan"),
        ({"allow_tf32": True}, "allow_tf32 must be that of the plan"),
        ({"backend": "cpu"}, "backend must be that of the plan"),
        ({"out": SQUARE}, "out must not overlap a"),
    ],
)
def test_a_plan_rejects_another_problem(changes, message):
    arguments = {"a": SQUARE, "b": SQUARE, "bias": SQUARE[0]}
    with pytest.raises(ValueError, match=message):
        gc.plan(**arguments)(**{**arguments, **changes})


@pytest.mark.parametrize("option", [{"activation": "relu"}, {"backend": "cpu"}])
def test_passing_none_does_not_select_the_plans_option(option):
    with pytest.raises(ValueError, match="must be that of the plan"):
        gc.plan(SQUARE, SQUARE, **option)(SQUARE, SQUARE, **dict.fromkeys(option))
