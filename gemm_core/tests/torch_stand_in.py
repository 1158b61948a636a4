"""A fake of the parts of PyTorch that gemm-core uses, for machines that don't have it.

test_torch_state.py runs the same checks on this and on the real one.
"""

import contextlib
import ctypes
from types import SimpleNamespace

import numpy as np
from device_array import capsule_pointer

_modes = {"grad": True, "inference": False, "tracing": False}
_VERSIONED_HEAD_BYTES, _TENSOR_BYTES = 32, 48


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
def _describe(tensor, target):
    tensor.capsule = tensor.array.__dlpack__(max_version=(1, 0))
    source = capsule_pointer(tensor.capsule, b"dltensor_versioned") + _VERSIONED_HEAD_BYTES
    ctypes.memmove(target, source, _TENSOR_BYTES)
    ctypes.c_void_p.from_address(target).value = tensor.data_ptr()
    return 0


_DESCRIBE = ctypes.cast(_describe, ctypes.c_void_p).value
# Version 1, and two functions. The second, for streams, is never called for the host.
_EXCHANGE = (ctypes.c_uint64 * 7)(1, 0, 0, 0, 0, _DESCRIBE, _DESCRIBE)
_EXCHANGE_NAME = b"dlpack_exchange_api"
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class Tensor:
    __module__ = "torch"
    __dlpack_c_exchange_api__ = _new_capsule(ctypes.addressof(_EXCHANGE), _EXCHANGE_NAME, None)
    dtype = "torch.float32"
    requires_grad = negated = False
    tangent = None
    has_memory = True
    offset = 0

    def __init__(self, array):
        self.array, self.counter, self.inference = array, [0], _modes["inference"]
        self.ndim = array.ndim

    def _view(self, kind=None, **changes):
        view = object.__new__(kind or type(self))
        vars(view).update(vars(self), **changes)
        return view

    def as_subclass(self, kind):
        return self._view(kind)

    def _neg_view(self):
        return self._view(negated=True)

    def detach(self):
        return self._view(requires_grad=False)

    def requires_grad_(self):
        return self._view(requires_grad=True)

    def __getitem__(self, index):
        return self._view(array=self.array[index, ...], offset=index * self.array[0].size)

    @property
    def _version(self):
        return self.counter[0]

    def is_neg(self):
        return self.negated

    def is_inference(self):
        return self.inference

    def numel(self):
        return self.array.size

    def element_size(self):
        return self.array.itemsize

    def storage_offset(self):
        return self.offset

    def data_ptr(self):
        return self.array.ctypes.data if self.has_memory else self.offset * self.element_size()

    def numpy(self):
        return self.array

    def __float__(self):
        return -float(self.array) if self.negated else float(self.array)

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def ones(shape):
    return Tensor(np.ones(shape, np.float32))


def _efficientzerotensor(shape):
    return ones(shape)._view(has_memory=False)


@contextlib.contextmanager
def _changed(state, **changes):
    before = {name: state[name] for name in changes}
    state.update(changes)
    try:
        yield
    finally:
        state.update(before)


def no_grad():
    return _changed(_modes, grad=False)


def inference_mode():
    return _changed(_modes, grad=False, inference=True)


def is_grad_enabled():
    return _modes["grad"]


def is_inference_mode_enabled():
    return _modes["inference"]


def _increment_version(tensor):
    tensor.counter[0] += not tensor.inference


def _trace(function, example):
    with _changed(_modes, tracing=True):
        function(example)


_forward_ad = SimpleNamespace(
    _current_level=-1,
    dual_level=lambda: _changed(vars(_forward_ad), _current_level=0),
    make_dual=lambda tensor, tangent: tensor._view(tangent=tangent),
    unpack_dual=lambda tensor: tensor,
)
autograd = SimpleNamespace(
    forward_ad=_forward_ad, graph=SimpleNamespace(increment_version=_increment_version)
)
jit = SimpleNamespace(is_tracing=lambda: _modes["tracing"], trace=_trace)
_C = SimpleNamespace(_is_tracing=jit.is_tracing)
cuda = SimpleNamespace(device_of=contextlib.nullcontext)
nn = SimpleNamespace(Parameter=Tensor)
