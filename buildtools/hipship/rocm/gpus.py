"""Lists the AMD GPUs that this process can use. It needs no ROCm."""

from collections.abc import Mapping
from pathlib import Path

from hipship.rocm.kfd import AmdGpu, find_amd_gpus, visible_gpus
from hipship.util import progress


def amd_gpus(environment: Mapping[str, str], system: Path = Path("/")) -> list[AmdGpu]:
    """Return the usable GPUs. The kernel names them, so HSA_OVERRIDE_GFX_VERSION has no effect."""
    found = find_amd_gpus(system)
    for gpu in found:
        if gpu.refusal:
            progress.note(f"a {gpu.arch} GPU can't be used: {gpu.refusal}")
    return visible_gpus(found, environment)
