"""ctypes bindings for <gemm_core/tuning.h>. A prepared call costs less here than through DLPack."""

import ctypes
import weakref
from collections.abc import Mapping
from ctypes import POINTER, byref, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

from gemm_core import _native
from gemm_core._constants import DTYPES
from gemm_core._device import Buffer
from gemm_core._native import BackendError
from gemm_core.tune.candidates import Candidate, PlanInfo

_core = ctypes.CDLL(_native.__file__)  # the native module links the core library
_core.gemm_core_last_error.restype = c_char_p
_ACTIVATIONS = (None, "relu", "gelu")
_INVALID_ARGUMENT, _UNSUPPORTED = 1, 2


class RefusedError(BackendError):
    """A back end does not support the GEMM, or not with the requested kernel settings."""


class Tensor(ctypes.Structure):
    """The C API's struct gemm_core_tensor: an array's address, type, device and layout."""

    _fields_ = (
        ("struct_size", c_size_t),
        ("data", c_void_p),
        *((name, c_int32) for name in ("dtype", "memory", "device", "ndim")),
        *((name, POINTER(c_int64)) for name in ("shape", "strides")),
    )


class Arguments(ctypes.Structure):
    """The C API's struct gemm_core_matmul_args: the operands and options of one GEMM."""

    _fields_ = (
        ("struct_size", c_size_t),
        *((name, POINTER(Tensor)) for name in ("a", "b", "c", "bias", "out")),
        ("alpha", c_double),
        ("beta", c_double),
        ("activation", c_int32),
        ("backend", c_char_p),
        ("stream", c_void_p),
        *((name, POINTER(Tensor)) for name in ("scale_a", "scale_b", "scale_out", "amax")),
        ("allow_tf32", c_int64),
        ("report_and_context", c_void_p * 2),
    )


class _Solution(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("settings", c_char_p),
        ("code", c_char_p),
        ("code_size", c_size_t),
    )


class _CPlanInfo(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), *((name, c_char_p) for name in PlanInfo._fields))


def _check(status: int) -> None:
    if status:
        kinds = {_INVALID_ARGUMENT: ValueError, _UNSUPPORTED: RefusedError}
        raise kinds.get(status, BackendError)(_core.gemm_core_last_error().decode(errors="replace"))


def _tensor(buffer: Buffer) -> Tensor:
    axes = c_int64 * len(buffer.shape)
    place = buffer.device.memory, buffer.device.index
    layout = len(buffer.shape), axes(*buffer.shape), axes(*buffer.strides)
    return Tensor(ctypes.sizeof(Tensor), buffer.address, DTYPES[buffer.dtype], *place, *layout)


def arguments_for(call: Mapping[str, Any], backend: str | None) -> Arguments:
    """Convert the keywords of `matmul` to C arguments. Their buffers must outlive the result."""
    return Arguments(
        ctypes.sizeof(Arguments),
        alpha=1,
        beta=call["beta"],
        activation=_ACTIVATIONS.index(call["activation"]),
        allow_tf32=call["allow_tf32"],
        backend=backend and backend.encode(),
        **{
            name: ctypes.pointer(_tensor(value))
            for name, value in call.items()
            if isinstance(value, Buffer)
        },
    )


def list_solutions(arguments: Arguments) -> list[str]:
    found: list[str] = []
    visit = ctypes.CFUNCTYPE(None, c_void_p, POINTER(_Solution))(
        lambda _, solution: found.append(solution.contents.settings.decode())
    )
    _check(_core.gemm_core_list_solutions(byref(arguments), visit, None))
    return found


class CandidatePlan:
    """A GEMM prepared through the C API to run with one given back end and kernel."""

    def __init__(self, arguments: Arguments, candidate: Candidate) -> None:
        self._handle = c_void_p()
        if candidate.backend is None:
            _check(_core.gemm_core_plan_create(byref(arguments), byref(self._handle)))
        else:
            code = candidate.code or None, len(candidate.code)
            solution = _Solution(ctypes.sizeof(_Solution), candidate.settings.encode(), *code)
            pointers = map(byref, (arguments, solution, self._handle))
            _check(_core.gemm_core_plan_create_for(*pointers))
        weakref.finalize(self, _core.gemm_core_plan_destroy, self._handle).atexit = False

    def run(self, arguments: Arguments) -> None:
        _check(_core.gemm_core_plan_run(self._handle, byref(arguments), None))

    def describe(self) -> PlanInfo:
        texts: list[bytes] = []
        visit = ctypes.CFUNCTYPE(None, c_void_p, POINTER(_CPlanInfo))(
            lambda _, info: texts.extend(getattr(info.contents, name) for name in PlanInfo._fields)
        )
        _check(_core.gemm_core_plan_describe(self._handle, visit, None))
        return PlanInfo(*(text.decode(errors="replace") for text in texts))
