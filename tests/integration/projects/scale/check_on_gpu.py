"""Runs the installed kernel on one number."""

import ctypes
import importlib.resources

scale = ctypes.CDLL(str(importlib.resources.files("scale") / "libscale.so"))
memory, value, size = ctypes.c_void_p(), ctypes.c_float(2), ctypes.c_size_t(4)
assert scale.hipMalloc(ctypes.byref(memory), size) == 0
assert scale.hipMemcpyHtoD(memory, ctypes.byref(value), size) == 0
scale.scale_launch(memory, 1)
assert scale.hipMemcpyDtoH(ctypes.byref(value), memory, size) == 0
assert value.value == 6.5, value
