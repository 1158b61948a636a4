"""Checks the Python side of a call's arguments, and converts them for the binding."""

from typing import Any

from gemm_core._constants import ACTIVATIONS, CUDA, DTYPES, HOST, ROCM
from gemm_core._libraries import Operand, library_of

_GPU_MEMORY_OF_DLPACK_DEVICE = {2: CUDA, 10: ROCM, 13: CUDA}
_CUDA_DEFAULT_STREAM = 1  # DLPack forbids 0 for CUDA


def memory_of(array: Any, name: str) -> int:
    if not (hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__")):
        raise TypeError(f"{name} must be an array that supports DLPack, not {type(array).__name__}")
    return _GPU_MEMORY_OF_DLPACK_DEVICE.get(array.__dlpack_device__()[0], HOST)


def export(array: Any, name: str, stream: int) -> Operand:
    """Borrow an array. Its library makes `stream` wait for the work that produces it."""
    memory = memory_of(array, name)
    library = library_of(array)
    if name == "out" and not library.writable:
        raise ValueError(f"out must be writable, but {type(array).__name__} is immutable")
    consumer = {HOST: None, ROCM: stream, CUDA: stream or _CUDA_DEFAULT_STREAM}[memory]
    try:
        return library.export(array, consumer)
    except BufferError as error:
        raise ValueError(f"{name} cannot be shared through DLPack: {error}") from error


def export_optional(array: Any, name: str, stream: int) -> Operand | None:
    return None if array is None else export(array, name, stream)


def stream_handle(stream: Any, a: Any, memory: int) -> int:
    if stream is None:
        return 0 if memory == HOST else library_of(a).current_stream(a)
    if memory == HOST:
        raise ValueError("stream applies only to arrays on a GPU")
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or isinstance(handle, bool) or not 0 <= handle < 2**64:
        raise ValueError(f"stream must be a PyTorch or CuPy stream or a raw handle, not {stream!r}")
    return handle


def dtype_code(dtype: object) -> int:
    """Accept a name, a NumPy type or dtype, or a PyTorch dtype; None gives 0."""
    if dtype is None:
        return 0
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if name not in DTYPES:
        raise ValueError(f"out_dtype must be one of {', '.join(DTYPES)}, not {name}")
    return DTYPES[name]


def activation_code(activation: object) -> int:
    if not isinstance(activation, str | None) or activation not in ACTIVATIONS:
        raise ValueError(f"activation must be None, 'relu' or 'gelu', not {activation!r}")
    return ACTIVATIONS[activation]


def scalar(value: Any, name: str) -> float:
    if not hasattr(value, "__float__") or getattr(value, "ndim", 0) != 0:
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    return float(value)


def backend_name(backend: object) -> str | None:
    if not isinstance(backend, str | None):
        raise TypeError(f"backend must be a name or None, not {type(backend).__name__}")
    return backend
