"""Runs one kernel on the first GPU, and prints what that GPU is.

This program runs where the tests do, under any Python 3.8 or later, so it imports nothing of ours.

    probe_program.py list-nvidia
    probe_program.py ARCH GPUS [CODE_OBJECT]
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import sys
from ctypes import addressof, byref, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from typing import Callable  # noqa: UP035

KERNEL = 'extern "C" __attribute__((global)) void probe(unsigned* x) { *x = *x * 3 + 1; }'
PTX = """
.version 6.0
.target sm_60
.address_size 64
.visible .entry probe(.param .u64 x) {
  .reg .u64 at;
  .reg .u32 value;
  ld.param.u64 at, [x];
  ld.u32 value, [at];
  mad.lo.u32 value, value, 3, 1;
  st.u32 [at], value;
  ret;
}
"""
HIP = ("hipMalloc", "hipMemcpyHtoD", "hipMemcpyDtoH", "hipModuleLaunchKernel", "hipModule")
CUDA = ("cuMemAlloc_v2", "cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2", "cuLaunchKernel", "cuModule")
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76
Call = Callable[..., None]


def load_library(*stems: str) -> Call:
    """Load the first shared library found. Return `call(name, *args)`, which exits on errors."""
    suffixes = ("", *(f".{version}" for version in range(12, 0, -1)))
    for name in (f"{stem}.so{suffix}" for stem in stems for suffix in suffixes):
        try:
            loaded = ctypes.CDLL(name)
            break
        except OSError:
            continue
    else:
        sys.exit(f"error: {stems[0]}.so can't be loaded")

    def call(function: str, *arguments: object) -> None:
        status = getattr(loaded, function)(*arguments)
        if status:
            sys.exit(f"error: {function} returned {status}")

    return call


def run_kernel(call: Call, names: tuple[str, ...], code: bytes) -> None:
    """Run the kernel on a random number, through HIP's or CUDA's functions, and check it."""
    allocate, upload, download, launch, module_calls = names
    module, kernel, memory = c_void_p(), c_void_p(), c_void_p()
    value, size = c_uint32(int.from_bytes(os.urandom(3), "little")), c_size_t(4)
    expected = value.value * 3 + 1
    call(f"{module_calls}LoadData", byref(module), code)
    call(f"{module_calls}GetFunction", byref(kernel), module, b"probe")
    call(allocate, byref(memory), size)
    call(upload, memory, byref(value), size)
    call(launch, kernel, 1, 1, 1, 1, 1, 1, 0, None, (c_void_p * 1)(addressof(memory)), None)
    call(download, byref(value), memory, size)
    if value.value != expected:
        sys.exit(f"error: the kernel gave {value.value}, not {expected}")


def compile_here(arch: str) -> bytes:
    """Compile the kernel with hiprtc, which Debian's HIP 5.7 has inside libamdhip64."""
    call, program, size = load_library("libhiprtc", "libamdhip64"), c_void_p(), c_size_t()
    call("hiprtcCreateProgram", byref(program), KERNEL.encode(), b"probe.hip", 0, None, None)
    call("hiprtcCompileProgram", program, 1, (c_char_p * 1)(f"--offload-arch={arch}".encode()))
    call("hiprtcGetCodeSize", program, byref(size))
    code = ctypes.create_string_buffer(size.value)
    call("hiprtcGetCode", program, code)
    return code.raw


def require_gpu(found: str, gpus: str) -> None:
    """Exit unless `found` matches the regex `gpus`. HIP 7.2 would crash on another GPU's code."""
    if not re.fullmatch(gpus, found):
        sys.exit(f"error: the runtime says that the GPU is {found}")


def probe_amd(arch: str, gpus: str, code_file: str = "") -> str:
    if any(name.startswith("HSA_OVERRIDE_GFX_VERSION") for name in os.environ):
        sys.exit("error: HSA_OVERRIDE_GFX_VERSION is set, so the GPU may be any other")
    call, properties = load_library("libamdhip64"), ctypes.create_string_buffer(1 << 14)
    call("hipInit", 0)
    # The structure differs from version to version, but the target is its last text in each.
    call("hipGetDeviceProperties", properties, 0)
    targets = re.findall(rb"gfx[0-9a-f]+(?:-strict)?(?::[a-z]+[+-])*", properties.raw)
    found = targets[-1].decode() if targets else "of no known architecture"
    require_gpu(found, gpus)
    if code_file:
        with open(code_file, "rb") as stream:
            run_kernel(call, HIP, stream.read())
    else:
        run_kernel(call, HIP, compile_here(arch))
    name = properties.value.decode(errors="replace")
    return f"{name} ({found})" if name else found


def nvidia_gpus(call: Call) -> list[tuple[str, str]]:
    count, major, minor, name = c_int(), c_int(), c_int(), ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDeviceGetCount", byref(count))
    found = []
    for device in range(count.value):
        call("cuDeviceGetAttribute", byref(major), CAPABILITY_MAJOR, device)
        call("cuDeviceGetAttribute", byref(minor), CAPABILITY_MINOR, device)
        call("cuDeviceGetName", name, len(name), device)
        found.append((f"sm{major.value}{minor.value}", name.value.decode(errors="replace")))
    return found


def probe_nvidia(gpus: str) -> str:
    call, context = load_library("libcuda"), c_void_p()
    found, name = nvidia_gpus(call)[0]
    require_gpu(found, gpus)
    call("cuDevicePrimaryCtxRetain", byref(context), 0)
    call("cuCtxSetCurrent", context)
    run_kernel(call, CUDA, PTX.encode())
    return f"{name} ({found})"


def main(arch_or_command: str, *arguments: str) -> None:
    if arch_or_command == "list-nvidia":
        print(json.dumps([arch for arch, _ in nvidia_gpus(load_library("libcuda"))]))
    elif arch_or_command.startswith("sm"):
        print(f"\nthe probe kernel ran on {probe_nvidia(*arguments)}")
    else:
        print(f"\nthe probe kernel ran on {probe_amd(arch_or_command, *arguments)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
