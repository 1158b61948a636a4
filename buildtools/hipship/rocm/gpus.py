"""Which of this machine's AMD GPUs are ours to use. Needs no ROCm."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hipship.rocm.kfd import AmdGpu, find_amd_gpus, visible_gpus
from hipship.util import progress


@dataclass(frozen=True)
class DetectedGpu:
    """A GPU that the kernel shows, whether or not it is ours."""

    arch: str
    # Why its devices don't open.
    refusal: str
    is_usable: bool

    @property
    def why_not_usable(self) -> str | None:
        return None if self.is_usable else self.refusal or "hidden by a *_VISIBLE_DEVICES variable"


def amd_gpus(environment: Mapping[str, str], system: Path = Path("/")) -> list[AmdGpu]:
    """Those that are ours to use. The kernel names them, so no override can rename one."""
    found = find_amd_gpus(system)
    for gpu in found:
        if gpu.refusal:
            progress.note(f"a {gpu.arch} GPU is not ours to use: {gpu.refusal}")
    return visible_gpus(found, environment)


def all_gpus(environment: Mapping[str, str], system: Path = Path("/")) -> list[DetectedGpu]:
    found = find_amd_gpus(system)
    usable = visible_gpus(found, environment)
    return [DetectedGpu(gpu.arch, gpu.refusal, gpu in usable) for gpu in found]
