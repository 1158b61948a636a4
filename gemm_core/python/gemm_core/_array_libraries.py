"""Support for NumPy, PyTorch, CuPy and JAX: streams, allocation, masks and autograd."""

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NamedTuple

from gemm_core._constants import DTYPE_SIZES, DTYPES

Capsule = tuple[object, int]
"""A DLPack capsule, and the element type if the capsule cannot express it, or else 0."""


class TorchFastPath(NamedTuple):
    """PyTorch functions that let C++ read tensors directly. operand.cpp relies on their order."""

    exchange_api: object
    is_neg: Callable[[Any], bool]
    is_inference: Callable[[Any], bool]
    gradients_are_on: Callable[[], bool]
    inference_is_on: Callable[[], bool]
    is_watched: Callable[[], bool]
    mark_written: Callable[[Any], None]


FastPath = tuple[bool] | tuple[bool, TorchFastPath]
"""Whether the native module may use the buffer protocol, and optionally PyTorch's exchange API."""

_ML_DTYPES = frozenset(name for name in DTYPES if name.startswith(("bfloat", "float8")))


@functools.cache
def _numpy_dtype(name: str) -> object:
    try:
        return getattr(import_module("ml_dtypes" if name in _ML_DTYPES else "numpy"), name)
    except ImportError as error:
        raise ValueError(f"a result of type {name} needs the ml_dtypes package") from error


def _redefines(array_type: type, base: type, *methods: str) -> bool:
    """Tell whether a subclass overrides one of `methods` but inherits `__dlpack__`."""

    def overrides(name: str) -> bool:
        return getattr(array_type, name, None) is not getattr(base, name, None)

    return any(map(overrides, methods)) and not overrides("__dlpack__")


class Library:
    """Adapter for an array library. This base class serves any array that supports DLPack.

    A `stream` of None means the current stream.
    """

    hides_its_stream = False

    def fast_path(self, array_type: type) -> FastPath:
        """Return the shortcuts, such as the buffer protocol, by which C++ may read this type."""
        return (False,)

    def check_value(self, array: Any) -> None:
        """Raise BufferError if the array has state beyond its numbers, such as a mask."""

    def check_memory(self, array: Any) -> None:
        """Raise BufferError if raw memory would give wrong values, as for a lazy negation."""

    def prepare_write(self, array: Any, name: str) -> Callable[[Any], None] | None:
        """Raise ValueError for a read-only array. Return a hook to mark it written, or None."""
        return None

    def current_stream(self, array: Any) -> int:
        return 0

    def export(self, array: Any, stream: int | None) -> Capsule:
        try:
            return array.__dlpack__(stream=stream, max_version=(1, 0)), 0
        except TypeError:  # a producer from before DLPack 1.0
            return array.__dlpack__(stream=stream), 0

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str, stream: int | None) -> Any:
        raise TypeError(
            f"out is required when a is a {type(like).__name__}: "
            "results can be allocated only through NumPy, PyTorch, CuPy and JAX"
        )

    def scalar(self, like: Any, value: float, stream: int | None) -> Any:
        raise TypeError(f"scale_out must be an array when a is a {type(like).__name__}")


class _NumPyLike(Library):
    def export(self, array: Any, stream: int | None) -> Capsule:
        # Not every release exports ml_dtypes arrays, so they are passed as integers.
        name = array.dtype.type.__name__
        if name in _ML_DTYPES and array.dtype.isnative:
            return super().export(array.view(f"u{DTYPE_SIZES[name]}"), stream)[0], DTYPES[name]
        return super().export(array, stream)


class _NumPy(_NumPyLike):
    @functools.cached_property
    def _numpy(self) -> Any:
        return import_module("numpy")

    def fast_path(self, array_type: type) -> FastPath:
        is_array = issubclass(array_type, self._numpy.ndarray)
        is_special = self._may_mask(array_type) or self._overrides_arithmetic(array_type)
        return (is_array and not is_special,)

    def _may_mask(self, array_type: type) -> bool:
        masked = sys.modules.get("numpy.ma")
        return masked is not None and issubclass(array_type, masked.MaskedArray)

    def _overrides_arithmetic(self, array_type: type) -> bool:
        methods = "__array_ufunc__", "__array_function__"
        return _redefines(array_type, self._numpy.ndarray, *methods)

    def check_value(self, array: Any) -> None:
        if self._may_mask(type(array)):
            if self._numpy.ma.is_masked(array):
                raise BufferError("it has masked elements; use array.filled()")
        elif self._overrides_arithmetic(type(array)):
            raise BufferError(
                f"{type(array).__name__} has arithmetic of its own; use numpy.asarray(array) "
                "for its bare numbers"
            )

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str, stream: int | None) -> Any:
        return self._numpy.empty(shape, _numpy_dtype(dtype))

    def scalar(self, like: Any, value: float, stream: int | None) -> Any:
        return self._numpy.array(value, "float32")


class _Torch(Library):
    @functools.cached_property
    def _torch(self) -> Any:
        return import_module("torch")

    def fast_path(self, array_type: type) -> FastPath:
        torch = self._torch
        exchange = getattr(array_type, "__dlpack_c_exchange_api__", None)
        # Other subclasses may keep their data elsewhere, so they take the slow path.
        if exchange is None or array_type not in (torch.Tensor, torch.nn.Parameter):
            return (False,)
        forward_ad, is_tracing = torch.autograd.forward_ad, torch._C._is_tracing
        return False, TorchFastPath(
            exchange_api=exchange,
            is_neg=torch.Tensor.is_neg,
            is_inference=torch.Tensor.is_inference,
            gradients_are_on=torch.is_grad_enabled,
            inference_is_on=torch.is_inference_mode_enabled,
            is_watched=lambda: forward_ad._current_level >= 0 or is_tracing(),
            mark_written=torch.autograd.graph.increment_version,
        )

    def check_value(self, array: Any) -> None:
        torch = self._torch
        if array.requires_grad and torch.is_grad_enabled():
            raise BufferError("it requires a gradient; use torch.no_grad() or tensor.detach()")
        if torch.autograd.forward_ad.unpack_dual(array).tangent is not None:
            raise BufferError("it has a forward-mode tangent; use tensor.detach()")
        if torch.jit.is_tracing():
            raise BufferError("torch.jit.trace would not record this call")

    def check_memory(self, array: Any) -> None:
        if _redefines(type(array), self._torch.Tensor, "__torch_dispatch__"):
            raise BufferError(f"{type(array).__name__} has arithmetic of its own")
        if array.is_neg():
            raise BufferError("it is a lazily negated view; use tensor.resolve_neg()")
        exports_itself = type(array).__dlpack__ is not self._torch.Tensor.__dlpack__
        if exports_itself or array.numel() == 0:
            return
        if array.data_ptr() == array.storage_offset() * array.element_size():
            raise BufferError("it has no memory")

    def prepare_write(self, array: Any, name: str) -> Callable[[Any], None] | None:
        if not array.is_inference():
            mark_written: Callable[[Any], None] = self._torch.autograd.graph.increment_version
            return mark_written
        if not self._torch.is_inference_mode_enabled():
            raise ValueError(
                f"{name} must be writable, but is an inference tensor outside its mode"
            )
        return None  # an inference tensor has no version counter

    def current_stream(self, array: Any) -> int:
        return int(self._torch.cuda.current_stream(array.device).cuda_stream)

    def export(self, array: Any, stream: int | None) -> Capsule:
        if array.requires_grad:
            array = array.detach()
        name = str(array.dtype).removeprefix("torch.")
        with self._torch.cuda.device_of(array):
            # PyTorch 2.8 and older cannot export FP8, so it is passed as integers.
            if name.startswith("float8") and name in DTYPES:
                return super().export(array.view(self._torch.uint8), stream)[0], DTYPES[name]
            return super().export(array, stream)

    def _using_stream(self, stream: int | None, like: Any) -> AbstractContextManager[object]:
        if stream is None or stream == self.current_stream(like):
            return nullcontext()
        cuda = self._torch.cuda
        scope: AbstractContextManager[object] = cuda.stream(
            cuda.ExternalStream(stream, like.device) if stream else cuda.default_stream(like.device)
        )
        return scope

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str, stream: int | None) -> Any:
        element = getattr(self._torch, dtype)
        if stream is None and shape:
            return like.new_empty(*shape, dtype=element)
        with self._using_stream(stream, like):
            return like.new_empty(shape, dtype=element)

    def scalar(self, like: Any, value: float, stream: int | None) -> Any:
        with self._using_stream(stream, like):
            return like.new_full((), value, dtype=self._torch.float32)


class _CuPy(_NumPyLike):
    @functools.cached_property
    def _cupy(self) -> Any:
        return import_module("cupy")

    def current_stream(self, array: Any) -> int:
        return int(self._cupy.cuda.get_current_stream(array.device.id).ptr)

    def _using_stream(self, stream: int | None, like: Any) -> Any:
        if stream is None or stream == self.current_stream(like):
            return nullcontext()
        cuda = self._cupy.cuda
        if hasattr(cuda.Stream, "from_external"):  # CuPy 14 deprecates ExternalStream
            return cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))
        return cuda.ExternalStream(stream)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str, stream: int | None) -> Any:
        with like.device, self._using_stream(stream, like):
            return self._cupy.empty(shape, _numpy_dtype(dtype))

    def scalar(self, like: Any, value: float, stream: int | None) -> Any:
        with like.device, self._using_stream(stream, like):
            return self._cupy.full((), value, "float32")


class _Jax(Library):
    hides_its_stream = True

    def prepare_write(self, array: Any, name: str) -> None:
        raise ValueError(f"{name} must be writable, but {type(array).__name__} is immutable")

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str, stream: int | None) -> Any:
        jax, element = import_module("jax"), _numpy_dtype(dtype)
        if jax.dtypes.canonicalize_dtype(element) != element:
            raise ValueError(f"JAX makes no result of type {dtype} without jax_enable_x64")
        with jax.ensure_compile_time_eval():  # concrete operands may be used inside jit
            # JAX may share the buffers of constants, so the result is a copy.
            return jax.numpy.zeros(shape, element, device=like.device).copy().block_until_ready()

    def scalar(self, like: Any, value: float, stream: int | None) -> Any:
        jax = import_module("jax")
        with jax.ensure_compile_time_eval():
            return jax.numpy.full((), value, "float32", device=like.device)


_BY_PACKAGE = {
    "numpy": _NumPy(),
    "torch": _Torch(),
    "cupy": _CuPy(),
    "jax": _Jax(),
    "jaxlib": _Jax(),
}


@functools.lru_cache(maxsize=64)
def library_of_type(array_type: type) -> Library:
    packages = (base.__module__.partition(".")[0] for base in array_type.__mro__)
    return next((_BY_PACKAGE[name] for name in packages if name in _BY_PACKAGE), Library())


def library_of(array: object) -> Library:
    array_type: type = type(array)
    return library_of_type(array_type)
