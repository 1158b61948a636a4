"""The worker process that compiles Triton kernels. It needs no GPU, ROCm or CUDA."""

import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import fields
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import ASTSource, make_backend

from gemm_core.tune.triton_config import Config, Kernel, Specialization, Target
from gemm_core.tune.triton_kernel import gemm

_SIMDS_PER_UNIT = 4

os.nice(3)  # measuring has priority, but compiling must not starve on a busy machine


def _number_after(label: str, text: str) -> int:
    if not (found := re.search(rf"{label}\s*(\d+)", text)):
        raise RuntimeError(f"the compiler did not report {label}")
    return int(found[1])


def _registers_and_spills(compiled: Any, target: Target) -> tuple[int, int]:
    if target.is_amd:
        text = compiled.asm["amdgcn"]
        return _number_after(r"\.vgpr_count:", text), _number_after("ScratchSize:", text)
    with tempfile.NamedTemporaryFile(suffix=".cubin", dir=triton.knobs.cache.dir) as file:
        file.write(compiled.kernel)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return _number_after("REG:", text), _number_after("STACK:", text)


def _compile(specialization: Specialization, config: Config, target: Target) -> Any:
    signature, constants, divisors = specialization
    arch = target.arch if target.is_amd else int(target.arch.removeprefix("sm_"))
    gpu = GPUTarget("hip" if target.is_amd else "cuda", arch, target.lanes)
    attributes = {}
    for name, divisor in divisors.items():
        facts = [["tt.divisibility", divisor]]
        if target.is_amd and signature[name].startswith("*"):
            facts.append(["tt.pointer_range", 32])  # allows buffer instructions
        attributes[gemm.arg_names.index(name),] = facts
    known = {option.name for option in fields(make_backend(gpu).parse_options({}))}
    options = {name: value for name, value in config._asdict().items() if name in known}
    if target.is_amd and not target.has_mfma:
        options["matrix_instr_nonkdim"] = 0
    source = ASTSource(
        gemm, signature | dict.fromkeys(constants, "constexpr"), constants, attributes
    )
    return triton.compile(source, gpu, options)


def compile_kernel(specialization: Specialization, config: Config, target: Target) -> Kernel:
    """Compile the kernel, and report its use of registers and shared memory."""
    # The journal stores the result, so Triton's own cache would only waste space.
    triton.knobs.cache.dir = tempfile.mkdtemp(dir=os.environ["TMPDIR"])
    try:
        compiled = _compile(specialization, config, target)
        registers, spilled = _registers_and_spills(compiled, target)
    except triton.errors.TritonError as error:
        return Kernel("refused", str(error).strip().splitlines()[-1])
    finally:
        shutil.rmtree(triton.knobs.cache.dir)
    threads, shared = compiled.metadata.num_warps * target.lanes, compiled.metadata.shared
    blocks = min(
        target.shared_bytes // max(shared, 1),
        target.registers_per_unit // (threads * -(-registers // 8) * 8),
        target.threads_per_unit // threads,
    )
    occupancy = -(-blocks * threads // (target.lanes * _SIMDS_PER_UNIT))
    facts = threads, shared, registers, spilled, occupancy
    if shared > target.shared_bytes:
        return Kernel("refused", f"needs {shared} bytes of shared memory", *facts)
    if getattr(compiled.metadata, "global_scratch_size", 0):  # Triton 3.6 has none for AMD
        return Kernel("refused", "needs Triton's own scratch memory", *facts)
    return Kernel("ok", "", *facts, compiled.kernel)
