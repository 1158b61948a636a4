"""Device memory, streams and timers through the GPU runtime, without an array library."""

import ctypes
import functools
import time
import weakref
from collections.abc import Callable, Sequence

from gemm_core import _native
from gemm_core._constants import CUDA, DTYPE_SIZES, HOST, MEMORY_NAMES, ROCM
from gemm_core._native import BackendError
from gemm_core._wheels import register_wheel_directories

_PREFIXES = {ROCM: "hip", CUDA: "cuda"}
_TO_DEVICE, _TO_HOST, _ON_DEVICE = 1, 2, 3
_ALIGNMENT = 256
_DLPACK_DEVICES = {HOST: 1, CUDA: 2, ROCM: 10}
_DLPACK_CODES = {
    **dict.fromkeys(["int8", "int32"], 0),
    **dict.fromkeys(["float16", "float32", "float64"], 2),
    "bfloat16": 4,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
}

_USLEEP = ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p)
_HOST_MICROSECONDS_PER_CALL = 30  # more than it takes to queue one


@functools.cache
def _runtime(memory: int) -> ctypes.CDLL:
    register_wheel_directories()
    for found, path, *_ in _native.runtimes():
        if found == memory:
            return ctypes.CDLL(path)
    raise BackendError(f"no {MEMORY_NAMES[memory]} runtime was found")


@functools.cache
def _cuda_driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call_cuda_driver(function: str, *arguments: object) -> None:
    if status := _cuda_driver()[function](*arguments):
        text = ctypes.c_char_p()
        _cuda_driver().cuGetErrorString(status, ctypes.byref(text))
        raise BackendError(f"{function} failed: {(text.value or b'unknown error').decode()}")


@functools.cache
def _primary_context(index: int) -> ctypes.c_void_p:
    context = ctypes.c_void_p()
    _call_cuda_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), index)
    return context


class Device:
    """A GPU or the CPU, on which memory is copied and HIP or CUDA functions are called."""

    def __init__(self, memory: int, index: int) -> None:
        self.memory, self.index = memory, index

    def _call(self, function: str, *arguments: object) -> None:
        runtime, prefix = _runtime(self.memory), _PREFIXES[self.memory]
        if status := runtime[prefix + function](*arguments):
            describe = runtime[prefix + "GetErrorString"]
            describe.restype = ctypes.c_char_p
            raise BackendError(f"{prefix}{function} failed: {describe(status).decode()}")

    def call(self, function: str, *arguments: object) -> None:
        """Call a HIP or CUDA function on this device. "Malloc" means hipMalloc or cudaMalloc."""
        previous = ctypes.c_int()
        self._call("GetDevice", ctypes.byref(previous))
        if self.memory == CUDA:
            # Switching back with cudaSetDevice would create a context on the previous GPU.
            _call_cuda_driver("cuCtxPushCurrent_v2", _primary_context(self.index))
        else:
            self._call("SetDevice", self.index)
        try:
            self._call(function, *arguments)
        finally:
            if self.memory == CUDA:
                _call_cuda_driver("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))
            else:
                self._call("SetDevice", previous)

    def make_current(self) -> None:
        self._call("SetDevice", self.index)

    def synchronize(self, stream: int = 0) -> None:
        if self.memory != HOST:
            self.call("StreamSynchronize", ctypes.c_void_p(stream))

    def copy(self, target: int, source: int, size: int, direction: int) -> None:
        if self.memory == HOST:
            ctypes.memmove(target, source, size)
        else:
            addresses = ctypes.c_void_p(target), ctypes.c_void_p(source)
            self.call("Memcpy", *addresses, ctypes.c_size_t(size), direction)


class _DLManagedTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code_and_bits", ctypes.c_uint8 * 2),
        ("type_lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset_owner_and_deleter", ctypes.c_uint64 * 3),
    )


_CAPSULE_NAME = b"dltensor"
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class Buffer:
    """A GPU or host array with given strides and alignment. It must outlive its DLPack capsules."""

    def __init__(
        self,
        device: Device,
        dtype: str,
        shape: Sequence[int],
        strides: Sequence[int],
        alignment: int = _ALIGNMENT,
    ) -> None:
        self.device, self.dtype, self.shape, self.strides = device, dtype, shape, strides
        item = DTYPE_SIZES[dtype]
        extents = [max(n - 1, 0) * step * item for n, step in zip(shape, strides, strict=True)]
        self.size = sum(map(abs, extents)) + item
        below = -sum(extent for extent in extents if extent < 0)
        first = self._allocate(self.size + _ALIGNMENT) + below
        first += (alignment - first) % _ALIGNMENT
        self.address, self._start = first, first - below
        axes = ctypes.c_int64 * len(shape)
        self._tensor = _DLManagedTensor(
            first,
            self.__dlpack_device__(),
            len(shape),
            (_DLPACK_CODES[dtype], 8 * item),
            1,
            axes(*shape),
            axes(*strides),
        )

    def _allocate(self, size: int) -> int:
        if self.device.memory == HOST:
            self._host_memory = ctypes.create_string_buffer(size)
            return ctypes.addressof(self._host_memory)
        address = ctypes.c_void_p()
        self.device.call("Malloc", ctypes.byref(address), ctypes.c_size_t(size))
        weakref.finalize(self, self.device.call, "Free", address).atexit = False
        return address.value or 0

    def fill(self, pattern: bytes) -> None:
        """Fill the memory with the repeated pattern, from the lowest element to the highest."""
        piece = pattern * (min(self.size, 1 << 24) // len(pattern) + 1)
        source = ctypes.create_string_buffer(piece)
        for offset in range(0, self.size, len(piece)):
            size = min(len(piece), self.size - offset)
            self.device.copy(self._start + offset, ctypes.addressof(source), size, _TO_DEVICE)

    def write_from(self, host_address: int) -> None:
        self.device.copy(self._start, host_address, self.size, _TO_DEVICE)

    def read_into(self, host_address: int) -> None:
        self.device.copy(host_address, self._start, self.size, _TO_HOST)

    def read(self) -> bytes:
        target = ctypes.create_string_buffer(self.size)
        self.read_into(ctypes.addressof(target))
        return target.raw

    def duplicate(self) -> "Buffer":
        copied = Buffer(
            self.device, self.dtype, self.shape, self.strides, self.address % _ALIGNMENT
        )
        self.device.copy(copied._start, self._start, self.size, _ON_DEVICE)
        return copied

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_DEVICES[self.device.memory], self.device.index

    def __dlpack__(self, **_: object) -> object:
        return _new_capsule(ctypes.addressof(self._tensor), _CAPSULE_NAME, None)


class Stopwatch:
    """Times calls, with events on a GPU and with the clock on the host."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._start, self._end = ctypes.c_void_p(), ctypes.c_void_p()
        if device.memory != HOST:
            device.call("EventCreate", ctypes.byref(self._start))
            device.call("EventCreate", ctypes.byref(self._end))

    def microseconds_per_call(self, run: Callable[[], None], calls: int) -> float:
        if self._device.memory == HOST:
            begin = time.perf_counter()
            for _ in range(calls):
                run()
            return (time.perf_counter() - begin) * 1e6 / calls
        # The stream sleeps while the calls are queued, or a short kernel would time the host.
        pause = ctypes.c_void_p((calls + 3) * _HOST_MICROSECONDS_PER_CALL)
        self._device.call("LaunchHostFunc", None, _USLEEP, pause)
        if calls > 1:
            run()  # the first after a pause is slower
        self._device.call("EventRecord", self._start, None)
        for _ in range(calls):
            run()
        self._device.call("EventRecord", self._end, None)
        self._device.call("EventSynchronize", self._end)
        milliseconds = ctypes.c_float()
        self._device.call("EventElapsedTime", ctypes.byref(milliseconds), self._start, self._end)
        return max(milliseconds.value * 1000 / calls, 0.001)
