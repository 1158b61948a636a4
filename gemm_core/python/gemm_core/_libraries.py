"""What DLPack leaves to each array library: its current stream, and making a new array."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from gemm_core._constants import DTYPE_SIZES, DTYPES

Export = tuple[object, int]
"""A DLPack capsule, and the element type if the capsule cannot state it, else 0."""

QuickRoute = tuple[bool, object, Callable[[], bool] | None]
"""Whether to use the buffer protocol; else PyTorch's exchange API and its `is_grad_enabled`."""

_ML_DTYPES = frozenset(name for name in DTYPES if name.startswith(("bfloat", "float8")))


@functools.cache
def _numpy_dtype(name: str) -> object:
    try:
        return getattr(import_module("ml_dtypes" if name in _ML_DTYPES else "numpy"), name)
    except ImportError as error:
        raise ValueError(f"a result of type {name} needs the ml_dtypes package") from error


class Library:
    """Any producer of DLPack arrays. To allocate, a `stream` of None is the current one."""

    writable = True
    hides_its_stream = False

    def quick_route(self, array_type: type) -> QuickRoute:
        return False, None, None

    def current_stream(self, array: Any) -> int:
        return 0

    def export(self, array: Any, stream: int | None) -> Export:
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
    def export(self, array: Any, stream: int | None) -> Export:
        # Not every release exports ml_dtypes arrays, so their bits travel as integers.
        name = array.dtype.type.__name__
        if name in _ML_DTYPES and array.dtype.isnative:
            return super().export(array.view(f"u{DTYPE_SIZES[name]}"), stream)[0], DTYPES[name]
        return super().export(array, stream)


class _NumPy(_NumPyLike):
    @functools.cached_property
    def _numpy(self) -> Any:
        return import_module("numpy")

    def quick_route(self, array_type: type) -> QuickRoute:
        return issubclass(array_type, self._numpy.ndarray), None, None

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str, stream: int | None) -> Any:
        return self._numpy.empty(shape, _numpy_dtype(dtype))

    def scalar(self, like: Any, value: float, stream: int | None) -> Any:
        return self._numpy.array(value, "float32")


class _Torch(Library):
    @functools.cached_property
    def _torch(self) -> Any:
        return import_module("torch")

    def quick_route(self, array_type: type) -> QuickRoute:
        # Another subclass may keep its data elsewhere, and must get to see the call.
        plain = array_type in (self._torch.Tensor, self._torch.nn.Parameter)
        exchange = getattr(array_type, "__dlpack_c_exchange_api__", None) if plain else None
        return False, exchange, self._torch.is_grad_enabled

    def current_stream(self, array: Any) -> int:
        return int(self._torch.cuda.current_stream(array.device).cuda_stream)

    def export(self, array: Any, stream: int | None) -> Export:
        if array.is_neg():
            raise BufferError("it is a lazily negated view; use tensor.resolve_neg()")
        if array.requires_grad and not self._torch.is_grad_enabled():
            array = array.detach()
        name = str(array.dtype).removeprefix("torch.")
        with self._torch.cuda.device_of(array):
            # Up to 2.8 PyTorch exports no FP8, so its bits travel as integers.
            if name.startswith("float8") and name in DTYPES and not array.requires_grad:
                return super().export(array.view(self._torch.uint8), stream)[0], DTYPES[name]
            return super().export(array, stream)

    def _on(self, stream: int | None, like: Any) -> AbstractContextManager[object]:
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
        with self._on(stream, like):
            return like.new_empty(shape, dtype=element)

    def scalar(self, like: Any, value: float, stream: int | None) -> Any:
        with self._on(stream, like):
            return like.new_full((), value, dtype=self._torch.float32)


class _CuPy(_NumPyLike):
    @functools.cached_property
    def _cupy(self) -> Any:
        return import_module("cupy")

    def current_stream(self, array: Any) -> int:
        return int(self._cupy.cuda.get_current_stream(array.device.id).ptr)

    def _on(self, stream: int | None, like: Any) -> Any:
        if stream is None or stream == self.current_stream(like):
            return nullcontext()
        cuda = self._cupy.cuda
        if hasattr(cuda.Stream, "from_external"):  # CuPy 14 deprecates the other way
            return cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))
        return cuda.ExternalStream(stream)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str, stream: int | None) -> Any:
        with like.device, self._on(stream, like):
            return self._cupy.empty(shape, _numpy_dtype(dtype))

    def scalar(self, like: Any, value: float, stream: int | None) -> Any:
        with like.device, self._on(stream, like):
            return self._cupy.full((), value, "float32")


class _Jax(Library):
    writable = False
    hides_its_stream = True

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str, stream: int | None) -> Any:
        jax, element = import_module("jax"), _numpy_dtype(dtype)
        if jax.dtypes.canonicalize_dtype(element) != element:
            raise ValueError(f"JAX makes no result of type {dtype} without jax_enable_x64")
        with jax.ensure_compile_time_eval():  # concrete operands may be used inside jit
            # The copy is a buffer that no other array shares, whatever JAX does with constants.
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
