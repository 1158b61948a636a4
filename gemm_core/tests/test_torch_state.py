"""What PyTorch keeps beside a tensor's memory: versions, signs, tangents and modes.

Without PyTorch these run on a stand-in, except those that take the fixture `real_torch`.
"""

import importlib
import importlib.util
import sys

import pytest
import torch_stand_in

import gemm_core as gc

pytestmark = pytest.mark.filterwarnings("ignore:.*(prototype stage|deprecated)")

SHAPES = {"a": (2, 2), "b": (2, 2), "c": (2, 2), "out": (2, 2), "bias": (2,), "scale_a": (2,)}
SHAPES |= {"scale_b": (2,), "scale_out": (), "amax": ()}
every_operand = pytest.mark.parametrize("name", SHAPES)
every_output = pytest.mark.parametrize("name", ["out", "amax"])


@pytest.fixture(scope="module")
def torch():
    if importlib.util.find_spec("torch"):
        yield importlib.import_module("torch")
    else:
        sys.modules["torch"] = torch_stand_in
        yield torch_stand_in
        del sys.modules["torch"]


@pytest.fixture
def real_torch(torch):
    if torch is torch_stand_in:
        pytest.skip("PyTorch is not installed")
    return torch


@pytest.fixture(params=["exchange API", "__dlpack__"])
def convert(request, torch):
    """Plain tensors take the exchange API, and those of a subclass take `__dlpack__`."""
    if request.param == "exchange API":
        return lambda tensor: tensor
    subclass = type("Subclass", (torch.Tensor,), {})
    return lambda tensor: tensor.as_subclass(subclass)


def operands(torch, **changes):
    return {name: torch.ones(shape) for name, shape in SHAPES.items()} | {"beta": 1, **changes}


@pytest.mark.parametrize("planned", [False, True])
def test_only_what_is_written_gets_a_new_version(torch, convert, planned):
    tensors = {name: convert(torch.ones(shape)) for name, shape in SHAPES.items()}
    gc.explain(**tensors)
    function = gc.plan(**tensors, beta=1) if planned else gc.matmul
    with pytest.raises(ValueError, match=r"bias .*shape \(3,\)"):
        function(**{**tensors, "bias": torch.ones((3,))}, beta=1)
    function(**tensors, beta=1)
    versions = {name: tensor._version for name, tensor in tensors.items() if tensor._version}
    assert versions == {"out": 1, "amax": 1}
    assert (tensors["out"].numpy() == 4).all()


@every_output
@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_writing_a_view_of_a_parameter_gives_it_a_new_version(torch, convert, name, mode):
    base = torch.ones((2, *SHAPES[name])).requires_grad_()
    view = convert(base[1])
    with pytest.raises(ValueError, match=f"^{name} cannot .*gradient"):
        gc.matmul(**operands(torch, **{name: view}))
    with getattr(torch, mode)():
        gc.matmul(**operands(torch, **{name: view}))
    assert base._version == 1


@every_output
def test_an_inference_tensor_is_written_only_in_inference_mode(torch, convert, name):
    with torch.inference_mode():
        tensors = {name: convert(torch.ones(SHAPES[name])), "a": convert(torch.ones((2, 2)))}
    with pytest.raises(ValueError, match=f"{name} must be writable, but is an inference tensor"):
        gc.matmul(**operands(torch, **tensors))
    assert (tensors[name].numpy() == 1).all()
    gc.matmul(**operands(torch, a=tensors["a"]))
    with torch.inference_mode():
        gc.matmul(**operands(torch, **tensors))
    assert (tensors[name].numpy() == 4).all()


@every_operand
def test_a_negated_view_is_refused(torch, convert, name):
    negated = convert(torch.ones(SHAPES[name])._neg_view())
    with pytest.raises(ValueError, match=f"^{name} cannot .*negated view"):
        gc.matmul(**operands(torch, **{name: negated}))


@every_operand
@pytest.mark.parametrize("index", [0, 1])
def test_a_tensor_without_memory_is_refused(torch, name, index):
    zeros = torch._efficientzerotensor((2, *SHAPES[name]))[index]
    with pytest.raises(ValueError, match=f"^{name} cannot .*has no memory"):
        gc.matmul(**operands(torch, **{name: zeros}))


@pytest.mark.parametrize("name", [*SHAPES, "alpha", "beta"])
def test_a_tangent_is_not_dropped(torch, name):
    forward_ad, shape = torch.autograd.forward_ad, SHAPES.get(name, ())
    with forward_ad.dual_level():
        gc.matmul(**operands(torch))
        dual = forward_ad.make_dual(torch.ones(shape), torch.ones(shape))
        with pytest.raises(ValueError, match=f"^{name} cannot .*tangent"):
            gc.matmul(**operands(torch, **{name: dual}))


def test_a_tensor_as_a_number_keeps_its_sign_and_drops_no_gradient(torch):
    result = gc.matmul(**operands(torch, alpha=torch.ones(())._neg_view()))
    assert (result.numpy() == 0).all()
    with pytest.raises(ValueError, match=r"^alpha cannot .*gradient"):
        gc.matmul(**operands(torch, alpha=torch.ones(()).requires_grad_()))


@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_a_trace_that_would_miss_the_call_is_refused(torch):
    with pytest.raises(ValueError, match=r"torch\.jit\.trace would not record"):
        torch.jit.trace(lambda a: gc.matmul(**operands(torch, a=a)), torch.ones((2, 2)))


@every_operand
def test_a_subclass_with_its_own_operators_is_refused(torch, name):
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *arguments, **options):
            return NotImplemented

    wrapper = torch.ones(SHAPES[name]).as_subclass(Wrapper)
    with pytest.raises(ValueError, match=f"^{name} cannot .*Wrapper has arithmetic of its own"):
        gc.matmul(**operands(torch, **{name: wrapper}))


@every_output
def test_autograd_notices_that_a_saved_tensor_was_overwritten(real_torch, convert, name):
    tensors = operands(real_torch, **{name: convert(real_torch.ones(SHAPES[name]))})
    loss = (real_torch.ones((), requires_grad=True) * tensors[name]).sum()
    gc.matmul(**tensors)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_torchs_own_wrappers_are_refused(real_torch):
    torch, ones = real_torch, real_torch.ones(2, 2)
    freed = torch.ones(3, 2)[1:]
    freed.untyped_storage().resize_(0)

    def multiply(tensor):
        return gc.matmul(ones, tensor, out=torch.empty(2, 2))

    for attempt in (
        lambda: multiply(freed),
        lambda: multiply(torch.masked.masked_tensor(ones, ones > 0)),
        lambda: multiply(torch._subclasses.FakeTensorMode().from_tensor(ones)),
        lambda: multiply(torch.nested.nested_tensor([ones, ones])),
        lambda: torch.vmap(multiply)(torch.ones(3, 2, 2)),
        lambda: torch.func.jvp(multiply, (ones,), (ones,)),
        lambda: torch.func.grad(lambda tensor: multiply(tensor).sum())(ones),
        lambda: torch.func.functionalize(lambda tensor: multiply(tensor[1:]))(torch.ones(3, 2)),
    ):
        with pytest.raises(ValueError, match="b cannot be shared through DLPack"):
            attempt()
