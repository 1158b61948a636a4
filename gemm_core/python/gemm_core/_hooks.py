"""The Python functions that the native module calls by name. It imports them on first use."""

import numbers
import sys
from typing import Any

from gemm_core._array_libraries import FastPath, library_of, library_of_type
from gemm_core._constants import CUDA, DTYPE_NAMES, DTYPES, HOST, ROCM
from gemm_core._introspection import record_call as record_call
from gemm_core._introspection import to_explanation as to_explanation
from gemm_core._wheels import register_wheel_directories as register_wheel_directories

_GPU_MEMORY_OF_DLPACK_DEVICE = {2: CUDA, 10: ROCM, 13: CUDA}
_CUDA_DEFAULT_STREAM = 1  # DLPack forbids 0 for CUDA
_SHARING_ERRORS = (BufferError, RuntimeError, ValueError)


def is_number_type(value_type: type) -> bool:
    """Tell whether a type is a scalar, not an array. NumPy 2.6's scalars have `__dlpack__` too."""
    numpy = sys.modules.get("numpy")
    if issubclass(value_type, numbers.Number) or (numpy and issubclass(value_type, numpy.generic)):
        return True
    return hasattr(value_type, "__float__") and not hasattr(value_type, "__dlpack__")


def _memory_of(array: Any, name: str) -> int:
    has_dlpack = hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__")
    if not has_dlpack or is_number_type(type(array)):
        raise TypeError(f"{name} must be an array that supports DLPack, not {type(array).__name__}")
    try:
        library_of(array).check_memory(array)
        return _GPU_MEMORY_OF_DLPACK_DEVICE.get(array.__dlpack_device__()[0], HOST)
    except _SHARING_ERRORS as error:
        raise ValueError(f"{name} cannot be shared through DLPack: {error}") from error


def fast_path(array_type: type) -> FastPath:
    return library_of_type(array_type).fast_path(array_type)


def export(array: Any, name: str, stream: int, writes: int) -> tuple[object, int, bool, object]:
    """Borrow an array through DLPack, and make `stream` wait for the work that produces it.

    Returns the capsule, the element type if the capsule cannot express it, whether the call must
    wait for its own work, and None or a function to call with the array after writing to it.
    """
    memory = _memory_of(array, name)
    library = library_of(array)
    mark_written = library.prepare_write(array, name) if writes else None
    consumer = {HOST: None, ROCM: stream, CUDA: stream or _CUDA_DEFAULT_STREAM}[memory]
    try:
        library.check_value(array)
        return *library.export(array, consumer), library.hides_its_stream, mark_written
    except _SHARING_ERRORS as error:
        raise ValueError(f"{name} cannot be shared through DLPack: {error}") from error


def stream_handle(stream: Any, a: Any) -> int:
    """Return `matmul`'s `stream` as an integer handle. None means array `a`'s current stream."""
    memory = _memory_of(a, "a")
    if stream is None:
        return 0 if memory == HOST else library_of(a).current_stream(a)
    if memory == HOST:
        raise ValueError("stream applies only to arrays on a GPU")
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or isinstance(handle, bool) or not 0 <= handle < 2**64:
        raise ValueError(f"stream must be a PyTorch or CuPy stream or a raw handle, not {stream!r}")
    return handle


def allocate(like: Any, shape: tuple[int, ...], dtype: int, stream: int | None) -> Any:
    """Return a new array from the same library, and on the same device, as `like`."""
    return library_of(like).empty(like, shape, DTYPE_NAMES[dtype], stream)


def scalar_like(like: Any, value: float, stream: int | None) -> Any:
    return library_of(like).scalar(like, real(value, "scale_out"), stream)


def wait(memory: int, device: int, stream: int) -> None:
    from gemm_core._device import Device

    Device(memory, device).synchronize(stream)


def dtype_code(dtype: object) -> int:
    """Return the C API's code for a type name, a NumPy or JAX type, or a PyTorch dtype."""
    name = getattr(dtype, "__name__", None) or getattr(dtype, "name", None) or str(dtype)
    name = name.removeprefix("torch.")
    if name not in DTYPES:
        raise ValueError(f"out_dtype must be one of {', '.join(DTYPES)}, not {name}")
    return DTYPES[name]


def numpy_dtype_code(dtype: Any) -> int | None:
    return DTYPES.get(dtype.name) if dtype.isnative else None


def real(value: Any, name: str) -> float:
    """Convert the argument `name` to a float, refusing whatever is not a plain real number."""
    # NumPy's float() would drop an imaginary part, and parse a string.
    is_real = getattr(getattr(value, "dtype", None), "kind", "f") not in "cSU"
    if not (is_real and hasattr(value, "__float__") and getattr(value, "ndim", 0) == 0):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    if not is_number_type(type(value)):
        try:
            library_of(value).check_value(value)
        except BufferError as error:
            raise ValueError(f"{name} cannot be taken as a number: {error}") from error
    return float(value)
