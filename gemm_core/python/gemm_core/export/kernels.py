"""Exports Triton kernels as code objects with C launchers and a CMake file."""

import math
import re
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import NamedTuple

from gemm_core._errors import InputError
from gemm_core._native import BackendError
from gemm_core.shapes import Shape
from gemm_core.tune import triton_config
from gemm_core.tune.journal import Journal
from gemm_core.tune.options import Options
from gemm_core.tune.triton_compiler import NEEDS_TRITON, Compilers
from gemm_core.tune.triton_config import SUMS_PER_THREAD, Config, Kernel, Target
from gemm_core.tune.tuning_file import TuningEntry, parse_settings, stored_number
from gemm_core.tune.workers import Deadline

_SECONDS_TO_COMPILE = 300


class ExportedKernel(NamedTuple):
    shape: Shape
    config: Config
    kernel: Kernel


_HIP = {
    "gpu": "hip",
    "suffix": "hsaco",
    "runtime_header": "hip/hip_runtime_api.h",
    "find_runtime": "find_package(hip REQUIRED CONFIG HINTS ENV ROCM_PATH "
    "PATHS /opt/rocm /opt/rocm/core)",
    "runtime": "hip::host",
    "module_type": "hipModule_t",
    "function_type": "hipFunction_t",
    "load": "hipModuleLoadData(&kernel->module, code)",
    "find": '  status = hipModuleGetFunction(&kernel->function, kernel->module, "gemm");',
    "unload": "hipModuleUnload",
    "launch": "  return hipModuleLaunchKernel(kernel->function, blocks, height, $batch,\n"
    "                               $threads, 1, 1, $shared, stream, arguments, NULL);",
}
_CUDA = {
    "gpu": "cuda",
    "suffix": "cubin",
    "runtime_header": "cuda_runtime_api.h",
    "find_runtime": "find_package(CUDAToolkit 12.8 REQUIRED)",
    "runtime": "CUDA::cudart",
    "module_type": "cudaLibrary_t",
    "function_type": "cudaKernel_t",
    "load": "cudaLibraryLoadData(&kernel->module, code, NULL, NULL, 0, NULL, NULL, 0)",
    "find": '  status = cudaLibraryGetKernel(&kernel->function, kernel->module, "gemm");\n'
    "  if (status == cudaSuccess) {\n"
    "    status = cudaFuncSetAttribute(kernel->function,\n"
    "                                  cudaFuncAttributeMaxDynamicSharedMemorySize, $shared);\n"
    "  }",
    "unload": "cudaLibraryUnload",
    "launch": "  const dim3 grid = {blocks, height, $batch}, block = {$threads, 1, 1};\n"
    "  return cudaLaunchKernel(kernel->function, grid, block, arguments, $shared, stream);",
}


def _render(template: str, values: dict[str, object]) -> bytes:
    text = (files(__package__) / "templates" / f"{template}.in").read_text()
    return Template(text).substitute(values).encode()


def _operands(shape: Shape) -> Iterator[tuple[str, str, str | None]]:
    """Yield each operand's name, C type, and layout in words (None if the GEMM does not use it)."""

    def matrix(operand: str, dtype: str) -> str:
        lengths, strides = shape.layout(operand)
        return f"{dtype} {lengths} with strides {strides}"

    yield "a", "const void*", matrix("a", shape.dtype_a)
    yield "b", "const void*", matrix("b", shape.dtype_b)
    yield "c", "const void*", matrix("d", shape.dtype_of("c")) if shape.with_c else None
    bias = f"{shape.dtype_of('bias')} [{shape.n}]"
    yield "bias", "const void*", bias if shape.bias else None
    for name, kind, length in (
        ("scale_a", shape.scale_a, shape.m),
        ("scale_b", shape.scale_b, shape.n),
    ):
        yield name, "const float*", kind and f"float32 [{length if kind == 'vector' else 1}]"
    yield "d", "void*", matrix("d", shape.dtype_d)


def _formula(shape: Shape) -> str:
    scales = [name for name in ("scale_a", "scale_b") if getattr(shape, name)]
    total = " * ".join(["alpha", *scales, "(a @ b)"])
    if shape.with_c:
        total += " + beta * c"
    if shape.bias:
        total += " + bias"
    return f"{shape.activation}({total})" if shape.activation else total


def _sources(name: str, export: ExportedKernel, target: Target) -> Iterator[tuple[str, bytes]]:
    shape, config, kernel = export
    operands, vendor = list(_operands(shape)), _HIP if target.is_amd else _CUDA
    parameters = [f"{kind} {operand}" for operand, kind, layout in operands if layout]
    parameters.append("float alpha")
    absent = [f"  {kind} {operand} = NULL;" for operand, kind, layout in operands if not layout]
    absent.append("  void* unused = NULL;")
    if shape.with_c:
        parameters.append("float beta")
    else:
        absent.append("  float beta = 0;")
    sizes = {"batch": shape.batch, "threads": kernel.threads, "shared": kernel.shared_bytes}
    outputs, parts = shape.m * shape.n, config.SPLIT_K
    values: dict[str, object] = {
        **{key: Template(text).substitute(sizes) for key, text in vendor.items()},
        **triton_config.launch_numbers(shape),
        "name": name,
        "NAME": name.upper(),
        "arch": target.arch,
        "config": " ".join(f"{key}={value}" for key, value in config._asdict().items()),
        "formula": _formula(shape),
        "operands": "\n".join(f" *   {key}: {layout}" for key, _, layout in operands if layout),
        "parameters": ", ".join(
            [*parameters, "void* workspace", f"{vendor['gpu']}Stream_t stream"]
        ),
        "absent": "\n".join(absent),
        "group": config.GROUP_SIZE_M,
        "parts": parts,
        "workspace_bytes": triton_config.workspace_bytes(shape, config),
        "tiles": -(-shape.m // config.BLOCK_SIZE_M) * -(-shape.n // config.BLOCK_SIZE_N),
        "adding_blocks": -(-outputs // (SUMS_PER_THREAD * kernel.threads)),
    }
    yield f"{name}.h", _render("header.h", values)
    yield f"{name}.c", _render("launcher.c", values)
    yield f"{name}.{vendor['suffix']}", kernel.code


def launcher_files(exports: list[ExportedKernel], target: Target) -> dict[str, bytes]:
    """Return the name and content of each file: code objects, C launchers and CMakeLists.txt."""
    names: list[str] = []
    contents: dict[str, bytes] = {}
    for export in exports:
        name = "gemm_" + re.sub(r"\W+", "_", str(export.shape))
        names.append(f"{name}_{len(names) + 1}" if name in names else name)
        contents.update(_sources(names[-1], export, target))
    listing = "\n".join(f"    {name}" for name in names)
    cmake = _render("CMakeLists.txt", {**(_HIP if target.is_amd else _CUDA), "names": listing})
    return contents | {"CMakeLists.txt": cmake}


def stored_kernel(entry: TuningEntry, code: dict[str, bytes], target: Target) -> Kernel | None:
    """Return the Triton binary that the tuning file holds for this result and GPU, or None."""
    if entry.code_name not in code or entry.arch.partition(":")[0] != target.arch:
        return None
    settings = parse_settings(entry.settings)
    threads, shared = (
        stored_number(settings.get(name, ""), name) for name in ("threads", "shared")
    )
    return Kernel("ok", threads=threads, shared_bytes=shared, code=code[entry.code_name])


def compiled(
    configs: dict[Shape, Config], target: Target, notes: list[str]
) -> list[ExportedKernel]:
    """Compile a Triton kernel for each GEMM shape, with its config, for the target GPU."""
    if not configs:
        return []
    deadline, options = Deadline(math.inf), Options(timeout=_SECONDS_TO_COMPILE)
    futures: dict[Shape, Future[Kernel]] = {}
    with closing(Compilers(options, Journal(Path(":memory:")), deadline)) as compilers:
        try:
            if not compilers.version:
                raise BackendError(f"compiling a kernel for {target.arch} {NEEDS_TRITON}")
            for shape, config in configs.items():
                if reason := triton_config.why_unsupported(shape):
                    raise InputError(f"{shape}: {reason}")
                if (
                    triton_config.workspace_bytes(shape, config) >= 2**31
                ):  # the kernel's offsets have 32 bits
                    raise InputError(f"{shape}: its partial sums would fill 2 GiB; lower SPLIT_K")
                futures[shape] = compilers.compile(shape, config, target)
            exports = [ExportedKernel(key, configs[key], futures[key].result()) for key in futures]
        finally:
            deadline.expire()
    for shape, _, kernel in exports:
        if kernel.status != "ok":
            raise BackendError(f"{shape}: its config cannot run on {target.arch}: {kernel.detail}")
        if kernel.spilled_bytes:
            notes.append(f"{shape}: the kernel spills {kernel.spilled_bytes} bytes per thread")
    return exports
