"""GPU arrays made with the runtime alone, so that GPU tests need no framework."""

import ctypes
import functools
import os
import weakref

import gemm_core as gc

DLPACK_DEVICES = {"cuda": 2, "rocm": 10}
DLPACK_CODES = {  # of the types that NumPy may not export
    "bfloat16": 4,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
}
TO_DEVICE, TO_HOST = 1, 2


class VersionedTensorHead(ctypes.Structure):
    _fields_ = (
        ("version_owner_and_flags", ctypes.c_uint64 * 4),
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def runtime(memory):
    if path := os.environ.get("GEMM_CORE_TEST_RUNTIME"):  # info() counts as our use of the GPU
        return ctypes.CDLL(path)
    return ctypes.CDLL(next(r["path"] for r in gc.info()["runtimes"] if r["memory"] == memory))


def call(memory, function, *arguments):
    name = {"cuda": "cuda", "rocm": "hip"}[memory] + function
    status = getattr(runtime(memory), name)(*arguments)
    assert status == 0, f"{name} returned {status}"


def owner_of(view):
    return view if view.base is None else view.base


class DeviceArray:
    """A copy of a NumPy view, with its strides and all of the buffer around it."""

    def __init__(self, view, memory):
        self.view, self.memory = view, memory
        self.host = ctypes.c_void_p(owner_of(view).ctypes.data)
        self.size = ctypes.c_size_t(owner_of(view).nbytes)
        self.device = ctypes.c_void_p()
        call(memory, "Malloc", ctypes.byref(self.device), ctypes.c_size_t(self.size.value + 1))
        weakref.finalize(self, call, memory, "Free", self.device)
        call(memory, "Memcpy", self.device, self.host, self.size, TO_DEVICE)
        call(memory, "DeviceSynchronize")  # the copy may not have finished

    def copy_back(self):
        call(self.memory, "DeviceSynchronize")
        call(self.memory, "Memcpy", self.host, self.device, self.size, TO_HOST)
        return self.view

    def __dlpack_device__(self):
        return DLPACK_DEVICES[self.memory], 0

    def __dlpack__(self, *, stream=None, max_version=(1, 0)):
        code = DLPACK_CODES.get(self.view.dtype.name)
        exportable = self.view.view(f"u{self.view.itemsize}") if code else self.view
        capsule = exportable.__dlpack__(max_version=max_version)
        head = VersionedTensorHead.from_address(capsule_pointer(capsule, b"dltensor_versioned"))
        head.data = self.device.value + self.view.ctypes.data - self.host.value
        head.device_type = DLPACK_DEVICES[self.memory]
        if code:
            head.type_code = code
        return capsule
