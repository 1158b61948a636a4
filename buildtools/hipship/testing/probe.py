"""The probe kernel, without which no cell counts as run on a GPU."""

import re
import shutil
from pathlib import Path

from hipship.rocm.architectures import known_archs, processor_of, runs_on
from hipship.sdk.base import Sdk
from hipship.testing import probe_program
from hipship.testing.install import TestEnvironment
from hipship.util.cache import Cache
from hipship.util.errors import StepFailedError, failure
from hipship.util.files import digest_of

# An emulator takes a few seconds. A GPU that takes longer than this hangs.
_SECONDS = 120


def run_probe(cache: Cache, sdk: Sdk | None, view: TestEnvironment, arch: str) -> str:
    """Names the GPU that ran the kernel, or raises StepFailedError."""
    shutil.copyfile(probe_program.__file__, view.exchange / "probe.py")
    command = ["python3", "-I", "-S", view.inside("probe.py"), arch, _fitting_gpus(arch)]
    if sdk:
        shutil.copyfile(_code_object(cache, sdk, arch), view.exchange / "probe.co")
        command.append(view.inside("probe.co"))
    result = view.shell.capture([*view.wrapper, *command], _SECONDS)
    if result.timed_out:
        raise StepFailedError("the probe kernel hung", log=view.shell.log)
    ran = re.search(r"^the probe kernel ran on (.+)", result.stdout, re.MULTILINE)
    if not (result.ok and ran):
        raise failure("the probe kernel", result.output, view.shell.log)
    return ran[1]


def _fitting_gpus(arch: str) -> str:
    """A regular expression for the runtime's name of the GPU, with each mode that is asked for."""
    processors = [gpu for gpu in known_archs() if runs_on(processor_of(arch), gpu)]
    modes = "".join(f"(?=.*:{re.escape(mode)})" for mode in arch.split(":")[1:])
    return f"{modes}({'|'.join(processors)})(:.*)?"


def _code_object(cache: Cache, sdk: Sdk, arch: str) -> Path:
    def fill(entry: Path) -> None:
        (entry / "probe.hip").write_text(probe_program.KERNEL)
        flags = [f"--offload-arch={arch}", "--cuda-device-only", "-nogpuinc", "-O1"]
        mount = sdk.runtime.mount(entry, "/probe", writable=True)
        compiler = sdk.runtime.extended(mount, cwd=mount.inside)
        compiler.check("compiling the probe", [sdk.clang, *flags, "probe.hip", "-o", "probe.co"])

    key = digest_of([sdk.digest, probe_program.KERNEL, arch])
    return cache.entry("probes", key, fill) / "probe.co"
