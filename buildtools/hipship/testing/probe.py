"""Runs a tiny probe kernel on a device. A cell counts as tested on a GPU only if that works."""

import re
import shutil
from pathlib import Path

from hipship.rocm.architectures import known_archs, processor_of, runs_on
from hipship.sdk.base import Sdk
from hipship.testing import probe_program
from hipship.testing.install import TestEnvironment
from hipship.util.errors import StepFailedError, failure
from hipship.util.files import digest_of

# An emulator takes a few seconds. A GPU that takes longer than this hangs.
_TIMEOUT_SECONDS = 120


def run_probe(compiler: Sdk | None, environment: TestEnvironment, arch: str) -> str:
    """Run a tiny kernel to check that a GPU works. Return its name, or raise StepFailedError.

    With no SDK to compile the kernel in, the GPU's runtime compiles it.
    """
    runtime, exchange = environment.runtime, environment.exchange.host
    shutil.copyfile(probe_program.__file__, exchange / "probe.py")
    command = ["python3", "-I", "-S", environment.inside("probe.py"), arch, _fitting_gpus(arch)]
    if compiler:
        shutil.copyfile(_compile_kernel(compiler, arch), exchange / "probe.co")
        command.append(environment.inside("probe.co"))
    result = runtime.capture([*environment.wrapper, *command], _TIMEOUT_SECONDS)
    if result.timed_out:
        raise StepFailedError("the probe kernel hung", log=runtime.log)
    ran = re.search(r"^the probe kernel ran on (.+)", result.stdout, re.MULTILINE)
    if not (result.ok and ran):
        raise failure("the probe kernel", result.output, runtime.log)
    return ran[1]


def _fitting_gpus(arch: str) -> str:
    """Return a regex for the GPU targets that can run `arch`, with its modes such as :xnack+."""
    processors = [gpu for gpu in known_archs() if runs_on(processor_of(arch), gpu)]
    modes = "".join(f"(?=.*:{re.escape(mode)})" for mode in arch.split(":")[1:])
    return f"{modes}({'|'.join(processors)})(:.*)?"


def _compile_kernel(sdk: Sdk, arch: str) -> Path:
    """Compile the tiny kernel that checks a GPU, and return the path of its cached code object."""

    def fill(entry: Path) -> None:
        (entry / "probe.hip").write_text(probe_program.KERNEL)
        flags = [f"--offload-arch={arch}", "--cuda-device-only", "-nogpuinc", "-O1"]
        mount = sdk.runtime.mount(entry, "/probe", writable=True)
        runtime = sdk.runtime.extended(mount, cwd=mount.inside)
        runtime.check("compiling the probe", [sdk.clang, *flags, "probe.hip", "-o", "probe.co"])

    key = digest_of([sdk.digest, probe_program.KERNEL, arch])
    return sdk.cache.entry("probes", key, fill) / "probe.co"
