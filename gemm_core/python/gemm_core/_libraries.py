"""What DLPack leaves to each array library: its current stream, and making a new array."""

import functools
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from gemm_core._constants import DTYPES

Operand = tuple[object, int]
"""A DLPack capsule, and the element type if the capsule cannot state it, else 0."""


def _numpy_dtype(name: str) -> object:
    if name != "bfloat16":
        return name
    try:
        return import_module("ml_dtypes").bfloat16
    except ImportError as error:
        raise ValueError("out_dtype bfloat16 needs the ml_dtypes package") from error


class Library:
    """Any producer of DLPack arrays."""

    writable = True

    def current_stream(self, array: Any) -> int:
        return 0

    def export(self, array: Any, stream: int | None) -> Operand:
        try:
            return array.__dlpack__(stream=stream, max_version=(1, 0)), 0
        except TypeError:  # a producer from before DLPack 1.0
            return array.__dlpack__(stream=stream), 0

    def empty(self, like: Any, shape: Sequence[int], dtype: str, stream: int) -> Any:
        raise TypeError(
            f"out is required when a is a {type(like).__name__}: "
            "results can be allocated only through NumPy, PyTorch and CuPy"
        )


class _Jax(Library):
    writable = False


class _NumPy(Library):
    def export(self, array: Any, stream: int | None) -> Operand:
        # NumPy exports no ml_dtypes array, so the bits travel as integers.
        if array.dtype.type.__name__ == "bfloat16" and array.dtype.isnative:
            return super().export(array.view("uint16"), stream)[0], DTYPES["bfloat16"]
        return super().export(array, stream)

    def empty(self, like: Any, shape: Sequence[int], dtype: str, stream: int) -> Any:
        return import_module("numpy").empty(shape, _numpy_dtype(dtype))


class _Torch(Library):
    def current_stream(self, array: Any) -> int:
        return int(import_module("torch").cuda.current_stream(array.device).cuda_stream)

    def export(self, array: Any, stream: int | None) -> Operand:
        with import_module("torch").cuda.device_of(array):
            return super().export(array, stream)

    def empty(self, like: Any, shape: Sequence[int], dtype: str, stream: int) -> Any:
        torch = import_module("torch")
        scope = nullcontext()
        if like.is_cuda and stream != self.current_stream(like):
            scope = torch.cuda.stream(
                torch.cuda.ExternalStream(stream, like.device)
                if stream
                else torch.cuda.default_stream(like.device)
            )
        with scope:
            return torch.empty(shape, dtype=getattr(torch, dtype), device=like.device)


class _CuPy(Library):
    def current_stream(self, array: Any) -> int:
        return int(import_module("cupy").cuda.get_current_stream(array.device.id).ptr)

    def empty(self, like: Any, shape: Sequence[int], dtype: str, stream: int) -> Any:
        cupy = import_module("cupy")
        with like.device:
            if stream == self.current_stream(like):
                scope = nullcontext()
            elif hasattr(cupy.cuda.Stream, "from_external"):  # CuPy 14 deprecates the other way
                scope = cupy.cuda.Stream.from_external(
                    SimpleNamespace(__cuda_stream__=lambda: (0, stream))
                )
            else:
                scope = cupy.cuda.ExternalStream(stream)
            with scope:
                return cupy.empty(shape, _numpy_dtype(dtype))


_BY_PACKAGE = {
    "numpy": _NumPy(),
    "torch": _Torch(),
    "cupy": _CuPy(),
    "jax": _Jax(),
    "jaxlib": _Jax(),
}


@functools.lru_cache(maxsize=64)
def _library_of_type(array_type: type) -> Library:
    packages = (base.__module__.partition(".")[0] for base in array_type.__mro__)
    return next((_BY_PACKAGE[name] for name in packages if name in _BY_PACKAGE), Library())


def library_of(array: object) -> Library:
    array_type: type = type(array)
    return _library_of_type(array_type)
