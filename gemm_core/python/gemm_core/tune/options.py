"""The tuner's options, and their defaults that depend on the machine."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


def free_memory_bytes() -> int:
    """Return the available memory, or a container's limit if that is lower."""
    lines = Path("/proc/meminfo").read_text().splitlines()
    kibibytes = {line.split(":")[0]: int(line.split()[1]) for line in lines}
    limits = [kibibytes.get("MemAvailable", kibibytes["MemFree"]) << 10]
    groups = Path("/sys/fs/cgroup")
    files = [groups / "memory/memory.limit_in_bytes", groups / "memory.max"]
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
        files += [groups / directory / "memory.max" for directory in (own, *own.parents)]
    for file in files:
        with suppress(OSError, ValueError):  # there is no such group, or it says "max"
            limits.append(int(file.read_text()))
    return min(limits)


def user_directory(variable: str, default: str) -> Path:
    """Return gemm-core's directory under an XDG base directory."""
    base = os.environ.get(variable, "")
    return (Path(base) if base.startswith("/") else Path.home() / default) / "gemm-core"


@dataclass(frozen=True)
class Options:
    sources: tuple[str, ...] = ()
    """The back ends to try, which may include Triton. If it is empty, all are tried."""
    budget: float | None = None
    timeout: float = 30
    jobs: int | None = None
    memory_gibibytes: float | None = None
    rotated_bytes: int | None = None
    sample: int | None = None
    seed: int = 0
    exhaustive: bool = False

    def wants(self, source: str) -> bool:
        return not self.sources or source in self.sources

    @cached_property
    def memory_bytes(self) -> int:
        stated = self.memory_gibibytes
        return int(stated * 2**30) if stated else free_memory_bytes() // 2

    @property
    def search_options(self) -> list[object]:
        """The options that, when changed, make a finished shape be searched again."""
        limits = self.budget, float(self.timeout), self.memory_gibibytes
        return [sorted(self.sources), *limits, self.sample, self.seed, self.exhaustive]
